// softmax, log_softmax and their gradients.
#include "onepass/logsumexp.hpp"
#include "ops/rows.h"

namespace onepass {
namespace {

void softmax_rows(const char* function, bool logarithm, const View& x, const View* grad,
                  int64_t axis, const View& out, const Context& context) {
  Arguments arguments(function);
  arguments.floats(grad != nullptr ? "y" : "x", x);
  if (grad != nullptr) {
    arguments.floats("grad", *grad);
    arguments.shape("grad", *grad, x.shape);
  }
  arguments.floats("out", out);
  arguments.result(out, x.shape);
  const RowArguments arrays{axis_bits(function, x.shape, {axis}), &x, grad, &out};
  execute(arguments, context, [&](Operation& operation) {
    run_rows(operation, grad != nullptr ? RowFamily::project : RowFamily::normalize,
             {.logarithm = logarithm}, 1, arrays);
  });
}

}  // namespace

void softmax(const View& x, int64_t axis, const View& out, const Context& context) {
  softmax_rows("softmax", false, x, nullptr, axis, out, context);
}

void log_softmax(const View& x, int64_t axis, const View& out, const Context& context) {
  softmax_rows("log_softmax", true, x, nullptr, axis, out, context);
}

void softmax_backward(const View& y, const View& grad, int64_t axis, const View& out,
                      const Context& context) {
  softmax_rows("softmax_backward", false, y, &grad, axis, out, context);
}

void log_softmax_backward(const View& y, const View& grad, int64_t axis, const View& out,
                          const Context& context) {
  softmax_rows("log_softmax_backward", true, y, &grad, axis, out, context);
}

}  // namespace onepass
