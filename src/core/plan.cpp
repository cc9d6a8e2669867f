#include "core/plan.h"

#include <cstdlib>

#include "core/layout.h"

namespace onepass {
namespace {

// Operands that disagree on the fastest axis are walked in squares of this side: 64 rows of two
// or more cache lines stay in the first cache of a CPU and of a GPU.
constexpr int64_t square_side = 64;

template <class Body>
void for_each_view(MapTask& task, Body&& body) {
  for (MapInput& input : task.inputs) {
    if (input.array.data != nullptr) body(input.array);
  }
  body(task.out);
}

// An axis along which an input moves less than along the last one, or -1.
int rival_axis(const MapTask& task) {
  const int last = task.out.rank() - 1;
  for (const MapInput& input : task.inputs) {
    const View& view = input.array;
    if (view.data == nullptr) continue;
    int best = last;
    for (int axis = 0; axis < last; ++axis) {
      const int64_t step = std::abs(view.byte_strides[axis]);
      if (view.shape[axis] > 1 && step != 0 && step < std::abs(view.byte_strides[best]))
        best = axis;
    }
    if (best != last) return best;
  }
  return -1;
}

// Along one axis: `count` pieces of `length`, from `start`.
struct Cut {
  int64_t start;
  int64_t count;
  int64_t length;
};

Cut cut_axis(int64_t extent, bool rest) {
  const int64_t whole = extent / square_side;
  return rest ? Cut{whole * square_side, 1, extent % square_side} : Cut{0, whole, square_side};
}

// Leaves the piece's number in the axis's place, and appends an axis that runs inside the piece.
void apply_cut(View& view, int axis, const Cut& cut) {
  const int64_t stride = view.byte_strides[axis];
  view.data += cut.start * stride;
  view.shape[axis] = cut.count;
  view.byte_strides[axis] = cut.length * stride;
  view.shape.push_back(cut.length);
  view.byte_strides.push_back(stride);
}

Dims concatenate(Dims first, const Dims& second) {
  for (const int64_t value : second) first.push_back(value);
  return first;
}

}  // namespace

std::optional<Dims> broadcast_shapes(const Dims& a, const Dims& b) {
  Dims result = a.size() >= b.size() ? a : b;
  const Dims& shorter = a.size() >= b.size() ? b : a;
  for (int axis = 0; axis < shorter.size(); ++axis) {
    int64_t& extent = result[result.size() - shorter.size() + axis];
    if (extent == 1) extent = shorter[axis];
    if (shorter[axis] != extent && shorter[axis] != 1) return std::nullopt;
  }
  return result;
}

View broadcast_to(const View& view, const Dims& shape) {
  View result(view.data, view.dtype, shape, view.device);
  for (int axis = 0; axis < shape.size(); ++axis) {
    const int source = axis - (shape.size() - view.rank());
    const bool repeated = source < 0 || view.shape[source] == 1;
    result.byte_strides[axis] = repeated ? 0 : view.byte_strides[source];
  }
  return result;
}

DType promote(const View& a, const View& b) {
  if ((a.rank() == 0) != (b.rank() == 0)) return a.rank() == 0 ? b.dtype : a.dtype;
  return a.dtype == b.dtype ? a.dtype : std::max({a.dtype, b.dtype, DType::float32});
}

void plan_map(MapTask& task, void (*run)(void* user, const MapTask& part), void* user) {
  const auto finish = [&](MapTask& part) {
    for_each_view(part, [](View& view) { view = merged(view); });
    run(user, part);
  };
  if (task.out.rank() <= 1 && (task.out.rank() == 0 || task.out.byte_strides[0] > 0)) {
    return finish(task);
  }

  Dims axes;
  for (int axis = 0; axis < task.out.rank(); ++axis) {
    if (task.out.shape[axis] > 1) axes.push_back(axis);
    if (task.out.byte_strides[axis] < 0) for_each_view(task, [&](View& v) { flip(v, axis); });
  }
  axes = by_falling_stride(task.out, axes);
  for_each_view(task, [&](View& view) { view = select_axes(view, axes); });

  const int rival = rival_axis(task);
  const bool fits_cache = task.out.size() <= 4 * square_side * square_side;
  if (rival < 0 || fits_cache || axes.size() + 2 > max_rank) return finish(task);
  const int last = axes.size() - 1;
  for (int corner = 0; corner < 4; ++corner) {
    const Cut down = cut_axis(task.out.shape[rival], (corner & 1) != 0);
    const Cut across = cut_axis(task.out.shape[last], (corner & 2) != 0);
    MapTask part = task;
    for_each_view(part, [&](View& view) {
      apply_cut(view, rival, down);
      apply_cut(view, last, across);
    });
    if (part.out.size() > 0) finish(part);
  }
}

LogsumexpTask plan_reduction(View x, uint32_t reduced, const View& out) {
  Dims summed;
  Dims kept;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (x.shape[axis] == 1) continue;
    const bool is_reduced = (reduced >> axis & 1) != 0;
    if (is_reduced && x.byte_strides[axis] < 0) flip(x, axis);
    (is_reduced ? summed : kept).push_back(axis);
  }
  summed = by_falling_stride(x, summed);

  // Kept axes that step less than every reduced one are walked innermost.
  const int64_t finest = summed.empty() ? 0 : x.byte_strides[static_cast<int>(summed.back())];
  Dims outer;
  Dims inner;
  for (const int64_t axis : by_falling_stride(x, kept)) {
    const int64_t step = std::abs(x.byte_strides[static_cast<int>(axis)]);
    (step != 0 && step < finest ? inner : outer).push_back(axis);
  }
  return {.x = merged(select_axes(x, concatenate(concatenate(outer, summed), inner))),
          .out = merged(select_axes(out, concatenate(outer, inner))),
          .outer = merged(select_axes(x, outer)),
          .reduced = merged(select_axes(x, summed)),
          .inner = merged(select_axes(x, inner))};
}

}  // namespace onepass
