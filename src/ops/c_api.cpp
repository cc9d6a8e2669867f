// The C API, but for chains and the sparse family.
#include "ops/c_call.h"

namespace {

using namespace onepass;

onepass_status unary(const char* name, decltype(&cast) function, const DLTensor* x,
                     const DLTensor* out, const onepass_context* context) {
  return guard(name, context, [&](const CArguments& c) {
    function(c.view(x, "x"), c.view(out, "out"), c.context);
  });
}

onepass_status binary(const char* name, decltype(&add) function, const DLTensor* a,
                      const DLTensor* b, const DLTensor* out, const onepass_context* context) {
  return guard(name, context, [&](const CArguments& c) {
    function(c.view(a, "a"), c.view(b, "b"), c.view(out, "out"), c.context);
  });
}

}  // namespace

const char* onepass_version() { return ONEPASS_VERSION; }
int onepass_num_threads() { return num_threads(); }

onepass_status onepass_set_num_threads(int threads) {
  return guard("set_num_threads", nullptr, [&](const CArguments&) { set_num_threads(threads); });
}

onepass_status onepass_logsumexp(const DLTensor* x, const int64_t* axes, int num_axes,
                                 const DLTensor* out, const onepass_context* context) {
  return guard("logsumexp", context, [&](const CArguments& c) {
    const View input = c.view(x, "x");
    logsumexp(input, c.axes(axes, num_axes, input), c.view(out, "out"), c.context);
  });
}

onepass_status onepass_logsumexp_backward(const DLTensor* x, const DLTensor* grad,
                                          const int64_t* axes, int num_axes, const DLTensor* out,
                                          const onepass_context* context) {
  return guard("logsumexp_backward", context, [&](const CArguments& c) {
    const View input = c.view(x, "x");
    logsumexp_backward(input, c.view(grad, "grad"), c.axes(axes, num_axes, input),
                       c.view(out, "out"), c.context);
  });
}

onepass_status onepass_weighted_logsumexp(const DLTensor* x, const DLTensor* b, const int64_t* axes,
                                          int num_axes, int is_signed, const DLTensor* out,
                                          const onepass_context* context) {
  return guard("weighted_logsumexp", context, [&](const CArguments& c) {
    const View input = c.view(x, "x");
    weighted_logsumexp(input, c.view(b, "b"), c.axes(axes, num_axes, input), is_signed != 0,
                       c.view(out, "out"), c.context);
  });
}

onepass_status onepass_softmax(const DLTensor* x, int64_t axis, const DLTensor* out,
                               const onepass_context* context) {
  return guard("softmax", context, [&](const CArguments& c) {
    softmax(c.view(x, "x"), axis, c.view(out, "out"), c.context);
  });
}

onepass_status onepass_softmax_backward(const DLTensor* y, const DLTensor* grad, int64_t axis,
                                        const DLTensor* out, const onepass_context* context) {
  return guard("softmax_backward", context, [&](const CArguments& c) {
    softmax_backward(c.view(y, "y"), c.view(grad, "grad"), axis, c.view(out, "out"), c.context);
  });
}

onepass_status onepass_log_softmax(const DLTensor* x, int64_t axis, const DLTensor* out,
                                   const onepass_context* context) {
  return guard("log_softmax", context, [&](const CArguments& c) {
    log_softmax(c.view(x, "x"), axis, c.view(out, "out"), c.context);
  });
}

onepass_status onepass_log_softmax_backward(const DLTensor* y, const DLTensor* grad, int64_t axis,
                                            const DLTensor* out, const onepass_context* context) {
  return guard("log_softmax_backward", context, [&](const CArguments& c) {
    log_softmax_backward(c.view(y, "y"), c.view(grad, "grad"), axis, c.view(out, "out"), c.context);
  });
}

onepass_status onepass_token_logprobs(const DLTensor* logits, const DLTensor* labels,
                                      const onepass_token_options* options, const DLTensor* out,
                                      const onepass_context* context) {
  return guard("token_logprobs", context, [&](const CArguments& c) {
    token_logprobs(c.view(logits, "logits"), c.view(labels, "labels"), c.options(options),
                   c.view(out, "out"), c.context);
  });
}

onepass_status onepass_token_statistics(const DLTensor* logits, const DLTensor* labels,
                                        const onepass_token_options* options, const DLTensor* out,
                                        const onepass_context* context) {
  return guard("token_statistics", context, [&](const CArguments& c) {
    token_statistics(c.view(logits, "logits"), c.view(labels, "labels"), c.options(options),
                     c.view(out, "out"), c.context);
  });
}

onepass_status onepass_token_statistics_backward(const DLTensor* logits, const DLTensor* labels,
                                                 const onepass_token_options* options,
                                                 const DLTensor* statistics, const DLTensor* grad,
                                                 const DLTensor* out,
                                                 const onepass_context* context) {
  return guard("token_statistics_backward", context, [&](const CArguments& c) {
    token_statistics_backward(c.view(logits, "logits"), c.view(labels, "labels"),
                              c.options(options), c.view(statistics, "statistics"),
                              c.view(grad, "grad"), c.view(out, "out"), c.context);
  });
}

onepass_status onepass_unpack_signs(const DLTensor* bits, double scale, const DLTensor* out,
                                    const onepass_context* context) {
  return guard("unpack_signs", context, [&](const CArguments& c) {
    unpack_signs(c.view(bits, "bits"), scale, c.view(out, "out"), c.context);
  });
}

onepass_status onepass_relu(const DLTensor* x, const double* clip, const DLTensor* out,
                            const onepass_context* context) {
  return guard("relu", context, [&](const CArguments& c) {
    const auto limit = clip != nullptr ? std::optional(*clip) : std::nullopt;
    relu(c.view(x, "x"), limit, c.view(out, "out"), c.context);
  });
}

onepass_status onepass_pack_signs(const DLTensor* x, const DLTensor* out,
                                  const onepass_context* context) {
  return unary("pack_signs", onepass::pack_signs, x, out, context);
}

onepass_status onepass_cast(const DLTensor* x, const DLTensor* out,
                            const onepass_context* context) {
  return unary("cast", onepass::cast, x, out, context);
}

onepass_status onepass_copy(const DLTensor* x, const DLTensor* out,
                            const onepass_context* context) {
  return unary("copy", onepass::copy, x, out, context);
}

onepass_status onepass_exp(const DLTensor* x, const DLTensor* out, const onepass_context* context) {
  return unary("exp", onepass::exp, x, out, context);
}

onepass_status onepass_log(const DLTensor* x, const DLTensor* out, const onepass_context* context) {
  return unary("log", onepass::log, x, out, context);
}

onepass_status onepass_tanh(const DLTensor* x, const DLTensor* out,
                            const onepass_context* context) {
  return unary("tanh", onepass::tanh, x, out, context);
}

onepass_status onepass_sigmoid(const DLTensor* x, const DLTensor* out,
                               const onepass_context* context) {
  return unary("sigmoid", onepass::sigmoid, x, out, context);
}

onepass_status onepass_add(const DLTensor* a, const DLTensor* b, const DLTensor* out,
                           const onepass_context* context) {
  return binary("add", onepass::add, a, b, out, context);
}

onepass_status onepass_subtract(const DLTensor* a, const DLTensor* b, const DLTensor* out,
                                const onepass_context* context) {
  return binary("subtract", onepass::subtract, a, b, out, context);
}

onepass_status onepass_multiply(const DLTensor* a, const DLTensor* b, const DLTensor* out,
                                const onepass_context* context) {
  return binary("multiply", onepass::multiply, a, b, out, context);
}

onepass_status onepass_divide(const DLTensor* a, const DLTensor* b, const DLTensor* out,
                              const onepass_context* context) {
  return binary("divide", onepass::divide, a, b, out, context);
}

onepass_status onepass_minimum(const DLTensor* a, const DLTensor* b, const DLTensor* out,
                               const onepass_context* context) {
  return binary("minimum", onepass::minimum, a, b, out, context);
}

onepass_status onepass_maximum(const DLTensor* a, const DLTensor* b, const DLTensor* out,
                               const onepass_context* context) {
  return binary("maximum", onepass::maximum, a, b, out, context);
}
