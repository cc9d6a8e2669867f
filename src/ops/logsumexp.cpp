#include "onepass/logsumexp.hpp"

#include "core/plan.h"
#include "ops/rows.h"

namespace onepass {
namespace {

constexpr const char* function = "logsumexp";

}  // namespace

Dims logsumexp_shape(const Dims& shape, const Dims& axes, bool keepdims) {
  return reduce_shape(shape, axis_bits(function, shape, axes), keepdims);
}

void logsumexp(const View& x, const Dims& axes, const View& out, const Context& context) {
  Arguments arguments(function);
  arguments.floats("x", x);
  arguments.floats("out", out);
  const uint32_t reduced = axis_bits(function, x.shape, axes);
  arguments.result(out, reduce_shape(x.shape, reduced, out.rank() == x.rank()));

  execute(arguments, context, [&](Operation& operation) {
    if (x.size() == 0) return fill(operation, -infinity<double>, out);
    write_result(operation, out, may_overlap(x, out), [&](const View& target) {
      operation.run(plan_reduction(x, reduced, with_reduced_axes(target, x.shape, reduced)));
    });
  });
}

void logsumexp_backward(const View& x, const View& grad, const Dims& axes, const View& out,
                        const Context& context) {
  Arguments arguments("logsumexp_backward");
  arguments.floats("x", x);
  arguments.floats("grad", grad);
  arguments.floats("out", out);
  const uint32_t reduced = axis_bits(arguments.function, x.shape, axes);
  arguments.shape("grad", grad, reduce_shape(x.shape, reduced, grad.rank() == x.rank()));
  arguments.result(out, x.shape);
  const View given = as_one_plane(grad);
  execute(arguments, context, [&](Operation& operation) {
    run_rows(operation, RowFamily::normalize, {}, 1,
             {.reduced = reduced, .x = &x, .out = &out, .given = &given});
  });
}

void weighted_logsumexp(const View& x, const View& b, const Dims& axes, bool is_signed,
                        const View& out, const Context& context) {
  Arguments arguments(function);
  arguments.floats("x", x);
  arguments.floats("b", b);
  arguments.floats("out", out);
  if (broadcast_shapes(x.shape, b.shape) != x.shape) {
    arguments.reject("b has shape ", b.shape, ", which does not broadcast to that of x, ", x.shape);
  }
  const uint32_t reduced = axis_bits(function, x.shape, axes);
  arguments.result(out, with_planes(2, reduce_shape(x.shape, reduced, out.rank() > x.rank())));
  const View weights = broadcast_to(b, x.shape);
  execute(arguments, context, [&](Operation& operation) {
    run_rows(operation, RowFamily::weigh, {.sign = is_signed}, 1,
             {.reduced = reduced, .x = &x, .y = &weights, .numbers = &out});
  });
}

}  // namespace onepass
