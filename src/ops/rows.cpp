#include "ops/rows.h"

#include "split/planner.h"

namespace onepass {
namespace {

// A tile of results earns back two launches or loops, and stays in the last cache.
constexpr int64_t most_tile_bytes = 24 << 20;
constexpr int64_t least_tile_bytes(bool on_host) { return on_host ? 64 << 10 : 2 << 20; }
constexpr int64_t usual_tile_bytes(bool on_host) { return on_host ? 4 << 20 : most_tile_bytes; }
constexpr int64_t least_run = 32;  // A tile's neighbouring elements, in x and in the result.

// Tiles of whole rows, if the result would be scattered element by element: its neighbours belong
// to different rows, which lie far apart in x. `order` is that of x.
std::optional<split::Tiling> crossed_tiles(const View& x, const Dims& order, const Dims& kept,
                                           const View& out) {
  const bool on_host = out.device.type == DeviceType::cpu;
  const int64_t size = size_of(out.dtype);
  if (out.size() * size < least_tile_bytes(on_host)) return std::nullopt;
  const auto place_in = [](const Dims& axes, int64_t axis) {
    return static_cast<int>(std::ranges::find(axes, axis) - axes.begin());
  };
  const auto is_kept = [&](int64_t axis) { return place_in(kept, axis) < kept.size(); };
  const Dims own = by_falling_stride(out, order);
  if (!is_kept(own.back()) ||
      drop_axes(select_axes(x, order), place_in(order, own.back()) + 1).size() < long_crossing) {
    return std::nullopt;
  }
  Dims least = reduce_shape(x.shape, ~0U, true);
  for (const Dims* axes : {&order, &own}) {
    for (int64_t i = axes->size() - 1, wanted = least_run; i >= 0; --i) {
      const auto axis = static_cast<int>((*axes)[static_cast<int>(i)]);
      if (is_kept(axis)) least[axis] = std::clamp(wanted, least[axis], x.shape[axis]);
      wanted = ceil_div(wanted, x.shape[axis]);
    }
  }
  const int64_t rows = View(nullptr, out.dtype, least).size();
  const int64_t row_bytes = out.size() / select_axes(out, kept).size() * size;
  if (rows * row_bytes > most_tile_bytes) return std::nullopt;
  return split::Tiling(x.shape, kept, least,
                       {.elements = std::max(rows, usual_tile_bytes(on_host) / row_bytes)});
}

}  // namespace

uint32_t axis_bits(const char* function, const Dims& shape, const Dims& axes) {
  uint32_t bits = 0;
  for (const int64_t axis : axes) {
    // As in NumPy and PyTorch, a single number has an axis 0 and an axis -1 to reduce.
    if (shape.empty() && axes.size() == 1 && (axis == 0 || axis == -1)) break;
    const uint32_t bit = 1U << normalize_axis(function, axis, shape);
    if ((bits & bit) != 0)
      fail(ErrorCode::value, function, "axis ", axis, " is repeated in ", axes);
    bits |= bit;
  }
  return bits;
}

Dims reduce_shape(const Dims& shape, uint32_t reduced, bool keepdims) {
  Dims result;
  for (int axis = 0; axis < shape.size(); ++axis) {
    const bool kept = (reduced >> axis & 1) == 0;
    if (kept || keepdims) result.push_back(kept ? shape[axis] : 1);
  }
  return result;
}

View with_reduced_axes(const View& view, const Dims& shape, uint32_t reduced) {
  if (view.rank() == shape.size()) return view;
  View result(view.data, view.dtype, reduce_shape(shape, reduced, true), view.device);
  for (int axis = 0, source = 0; axis < shape.size(); ++axis) {
    if ((reduced >> axis & 1) == 0) result.byte_strides[axis] = view.byte_strides[source++];
  }
  return result;
}

Dims with_planes(int64_t planes, const Dims& shape) { return concatenate({planes}, shape); }

View as_one_plane(const View& view) {
  View result = view;
  result.shape = with_planes(1, view.shape);
  result.byte_strides = with_planes(0, view.byte_strides);
  return result;
}

void run_rows(Operation& operation, RowFamily family, RowOptions options, double scale,
              const RowArguments& arrays) {
  const View& x = *arrays.x;
  const View& result = writes(family) ? *arrays.out : *arrays.numbers;
  if (result.size() == 0) return;
  Dims order, kept, summed;
  for (const int64_t axis : by_falling_stride(x, all_axes(x.rank()))) {
    if (x.shape[static_cast<int>(axis)] == 1) continue;
    order.push_back(axis);
    ((arrays.reduced >> axis & 1) != 0 ? summed : kept).push_back(axis);
  }

  DType precision = DType::float32;
  bool overlap = false;
  for (const View* view :
       {arrays.x, arrays.y, arrays.out, arrays.labels, arrays.numbers, arrays.given}) {
    if (view == nullptr) continue;
    if (is_float(view->dtype)) precision = std::max(precision, view->dtype);
    const bool in_place =
        writes(family) && (view == arrays.x || view == arrays.y) && coincide(*view, result);
    overlap |= view != &result && !in_place && may_overlap(*view, result);
  }
  options.planes = arrays.numbers != nullptr ? static_cast<int>(arrays.numbers->shape[0]) : 0;
  options.given_planes = arrays.given != nullptr ? static_cast<int>(arrays.given->shape[0]) : 0;
  // cut(view) is the part to work on, of a view with the axes of x. The result is such a part.
  const auto run = [&](const auto& cut, const View& target) {
    const auto as_rows = [&](const View& view) {
      return RowArray{merged(select_axes(view, concatenate(kept, summed))),
                      merged(select_axes(view, kept)), merged(select_axes(view, summed))};
    };
    const auto for_rows = [&](const View& view) {
      return merged(select_axes(cut(with_reduced_axes(view, x.shape, arrays.reduced)), kept));
    };
    const auto as_numbers = [&](const View* view) {
      return view == nullptr ? RowNumbers{}
                             : RowNumbers{for_rows(drop_axes(*view, 1)), view->byte_strides[0]};
    };
    RowTask task{family,
                 precision,
                 options,
                 scale,
                 0,
                 0,
                 as_rows(cut(x)),
                 arrays.y != nullptr ? as_rows(cut(*arrays.y)) : RowArray{},
                 writes(family) ? as_rows(target) : RowArray{},
                 arrays.labels != nullptr ? for_rows(*arrays.labels) : View(),
                 as_numbers(writes(family) ? arrays.numbers : &target),
                 as_numbers(arrays.given)};
    task.count = task.x.rows.size();
    task.length = task.x.along.size();
    if (task.length == 0) task.x.all = task.y.all = View();
    operation.run(task);
  };
  write_result(operation, result, overlap, [&](const View& target) {
    const auto tiles = writes(family) ? crossed_tiles(x, order, kept, target) : std::nullopt;
    if (!tiles) return run(std::identity(), target);
    // A tile is written in the order of x, which keeps a row's bits, and transposed from there.
    const View first = tiles->cut({target}, 0);
    auto* const scratch = operation.take<std::byte>(first.size() * size_of(first.dtype));
    operation.repeat(tiles->count(), [&](int64_t index) {
      const auto cut = [&](const View& view) { return tiles->cut({view}, index); };
      const View part = cut(target), dense = split::packed_like(part, order, part.dtype, scratch);
      run(cut, dense);
      convert(operation, dense, part);
    });
  });
}

}  // namespace onepass
