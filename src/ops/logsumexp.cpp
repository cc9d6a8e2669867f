#include "onepass/logsumexp.hpp"

#include "core/plan.h"
#include "ops/operation.h"

namespace onepass {
namespace {

constexpr const char* function = "logsumexp";

uint32_t axis_bits(const Dims& shape, const Dims& axes) {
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

// `out` with the reduced axes in their places, whether or not it had them.
View with_reduced_axes(const View& out, const Dims& shape, uint32_t reduced) {
  if (out.rank() == shape.size()) return out;
  View result(out.data, out.dtype, reduce_shape(shape, reduced, true), out.device);
  for (int axis = 0, source = 0; axis < shape.size(); ++axis) {
    if ((reduced >> axis & 1) == 0) result.byte_strides[axis] = out.byte_strides[source++];
  }
  return result;
}

}  // namespace

Dims logsumexp_shape(const Dims& shape, const Dims& axes, bool keepdims) {
  return reduce_shape(shape, axis_bits(shape, axes), keepdims);
}

void logsumexp(const View& x, const Dims& axes, const View& out, const Context& context) {
  Arguments arguments(function);
  arguments.floats("x", x);
  arguments.floats("out", out);
  const uint32_t reduced = axis_bits(x.shape, axes);
  arguments.result(out, reduce_shape(x.shape, reduced, out.rank() == x.rank()));

  execute(arguments, context, [&](Operation& operation) {
    if (x.size() == 0) return fill(operation, -infinity<double>, out);
    write_result(operation, out, may_overlap(x, out), [&](const View& target) {
      operation.run(plan_reduction(x, reduced, with_reduced_axes(target, x.shape, reduced)));
    });
  });
}

}  // namespace onepass
