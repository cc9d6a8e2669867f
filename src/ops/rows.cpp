#include "ops/rows.h"

namespace onepass {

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
  Dims kept, summed;
  for (const int64_t axis : by_falling_stride(x, all_axes(x.rank()))) {
    ((arrays.reduced >> axis & 1) != 0 ? summed : kept).push_back(axis);
  }
  const auto as_rows = [&](const View* view) {
    if (view == nullptr) return RowArray{};
    return RowArray{merged(select_axes(*view, concatenate(kept, summed))),
                    merged(select_axes(*view, kept)), merged(select_axes(*view, summed))};
  };
  const auto for_rows = [&](const View& view) {
    return merged(select_axes(with_reduced_axes(view, x.shape, arrays.reduced), kept));
  };
  const auto as_numbers = [&](const View* view) {
    return view == nullptr ? RowNumbers{}
                           : RowNumbers{for_rows(drop_axes(*view, 1)), view->byte_strides[0]};
  };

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
  write_result(operation, result, overlap, [&](const View& target) {
    RowTask task{family,
                 precision,
                 options,
                 scale,
                 0,
                 0,
                 as_rows(&x),
                 as_rows(arrays.y),
                 as_rows(writes(family) ? &target : nullptr),
                 arrays.labels != nullptr ? for_rows(*arrays.labels) : View(),
                 as_numbers(writes(family) ? arrays.numbers : &target),
                 as_numbers(arrays.given)};
    task.count = task.x.rows.size();
    task.length = task.x.along.size();
    if (task.length == 0) task.x.all = task.y.all = View();
    operation.run(task);
  });
}

}  // namespace onepass
