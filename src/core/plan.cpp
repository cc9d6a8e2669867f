#include "core/plan.h"

#include <cstdlib>
#include <utility>

#include "core/layout.h"

namespace onepass {
namespace {

// Up to this many elements stay in a cache in whatever order they are read.
constexpr int64_t cached_elements = 1 << 14;
// Rectangles of narrower planes pay only where a line would leave the cache before its next use.
constexpr int64_t narrowest_plane = 16;

// Makes one axis of any two that follow each other in all views.
void merge_jointly(std::span<MapInput> inputs, std::span<View> outs) {
  const View& out = outs[0];
  Dims kept;
  for (int axis = 0; axis < out.rank(); ++axis) {
    bool joins = axis + 1 < out.rank();
    for_each_view(inputs, outs, [&](const View& view) {
      joins =
          joins && view.byte_strides[axis] == view.shape[axis + 1] * view.byte_strides[axis + 1];
    });
    if (!joins) kept.push_back(axis);
  }
  if (kept.size() == out.rank()) return;
  Dims shape;
  int64_t extent = 1;
  for (int axis = 0; axis < out.rank(); ++axis) {
    extent *= out.shape[axis];
    if (axis == kept[shape.size()]) shape.push_back(std::exchange(extent, 1));
  }
  for_each_view(inputs, outs, [&](View& view) {
    view = select_axes(view, kept);
    view.shape = shape;
  });
}

// An axis along which an input moves less than along the last one, or -1.
int rival_axis(std::span<const MapInput> inputs, int last) {
  for (const MapInput& input : inputs) {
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
  Promotion promotion;
  promotion.add(a);
  promotion.add(b);
  return promotion.dtype().value_or(a.dtype);
}

bool plan_map(std::span<MapInput> inputs, std::span<View> outs) {
  const View& out = outs[0];
  const auto change = [&](const auto& body) { for_each_view(inputs, outs, body); };
  if (out.rank() > 1 || (out.rank() == 1 && out.byte_strides[0] < 0)) {
    Dims axes;
    for (int axis = 0; axis < out.rank(); ++axis) {
      if (out.shape[axis] > 1) axes.push_back(axis);
      if (out.byte_strides[axis] < 0) change([&](View& view) { flip(view, axis); });
    }
    axes = by_falling_stride(out, axes);
    if (axes != all_axes(out.rank())) change([&](View& view) { view = select_axes(view, axes); });
  }
  const bool is_large = out.size() > cached_elements;
  if (is_large) merge_jointly(inputs, outs);
  const int rank = out.rank();
  const int rival = is_large ? rival_axis(inputs, rank - 1) : -1;
  if (rival < 0 || (std::min(out.shape[rival], out.shape.back()) < narrowest_plane &&
                    drop_axes(out, rival + 1).size() <= cached_elements)) {
    change([](View& view) { view = merged(view); });
    return false;
  }
  Dims axes = all_axes(rank);
  std::rotate(&axes[rival], &axes[rival + 1], &axes[rank - 1]);
  change([&](View& view) { view = select_axes(view, axes); });
  return true;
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

bool runs_across(const RowArray& array) {
  if (array.all.data == nullptr || array.rows.size() == 1) return false;
  return array.along.size() == 1 ||
         (!is_flat(array.along) &&
          std::abs(array.rows.byte_strides.back()) < std::abs(array.along.byte_strides.back()));
}

int64_t slab_width(const RowTask& task) {
  if (!runs_across(task.x)) return 1;
  for (const RowArray* array : {&task.x, &task.y, &task.out}) {
    if (array->rows.rank() + array->along.rank() >= max_rank) return 1;
  }
  const View& rows = task.x.rows;
  const int64_t step = std::abs(task.x.along.byte_strides.back());
  int64_t width = rows.shape.back();
  for (int axis = rows.rank() - 2; axis >= 0 && std::abs(rows.byte_strides[axis]) < step; --axis)
    width *= rows.shape[axis];
  return width;
}

View as_slabs(const RowArray& array, int64_t width) {
  if (width == 1 || array.all.data == nullptr) return array.all;
  // The columns are the last axes of the rows, the first of them perhaps only in part.
  int cut = array.rows.rank() - 1;
  for (; width > array.rows.shape[cut]; --cut) width /= array.rows.shape[cut];
  View outer = select_axes(array.rows, all_axes(cut + 1)), columns = drop_axes(array.rows, cut);
  outer.shape.back() /= width;
  outer.byte_strides.back() *= width;
  columns.shape[0] = width;
  return join_axes({{&outer, 0}, {&array.along, 0}, {&columns, 0}});
}

}  // namespace onepass
