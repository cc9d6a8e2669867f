#pragma once

#include <optional>

#include "onepass/core.hpp"

namespace onepass {

// out = log(sum(exp(x))) over `axes`, which may be negative. `out` has any float dtype, and the
// shape of x with those axes either dropped or set to 1.
ONEPASS_API void logsumexp(const View& x, const Dims& axes, const View& out,
                           const Context& context = {});

// The shape of that result.
ONEPASS_API Dims logsumexp_shape(const Dims& shape, const Dims& axes, bool keepdims = false);

// The gradient of x, from `grad`, that of the result. A row of -inf gets 0.
ONEPASS_API void logsumexp_backward(const View& x, const View& grad, const Dims& axes,
                                    const View& out, const Context& context = {});

// out[0] = log(sum(b * exp(x))) and out[1] its sign, with b broadcast to x. An element whose b is 0
// is left out, whatever its x. A negative sum gives NaN, or with `is_signed` that of its magnitude.
ONEPASS_API void weighted_logsumexp(const View& x, const View& b, const Dims& axes, bool is_signed,
                                    const View& out, const Context& context = {});

// `out` has the shape of x and any float dtype.
ONEPASS_API void softmax(const View& x, int64_t axis, const View& out, const Context& context = {});
ONEPASS_API void log_softmax(const View& x, int64_t axis, const View& out,
                             const Context& context = {});

// The gradient of x, from the result y and its gradient.
ONEPASS_API void softmax_backward(const View& y, const View& grad, int64_t axis, const View& out,
                                  const Context& context = {});
ONEPASS_API void log_softmax_backward(const View& y, const View& grad, int64_t axis,
                                      const View& out, const Context& context = {});

// For logits (..., classes) and labels (...), with logp = log_softmax(logits / temperature). A row
// whose label is `ignore_index` is not read, and gives 0. Another label out of range raises on the
// CPU; on a GPU, which is not waited for, that row gives NaN.
struct TokenOptions {
  double temperature = 1;
  int64_t ignore_index = -100;
  // For token_statistics; what is not asked for is 0.
  bool entropy = false;
  bool total = false;
  std::optional<View> weights = std::nullopt;  // Of the classes, for `total`; by default 1.
};

// The planes of token_statistics' result.
enum TokenStatistic : uint8_t {
  token_logprob,  // logp[label]
  token_entropy,
  token_total,    // sum(weights * logp), for label smoothing
  token_shift,    // The largest logit.
  token_log_sum,  // logp = (logits - shift) / temperature - log_sum
  token_weight,   // sum(weights)
  token_statistic_count
};

// `out` has the shape of `labels`.
ONEPASS_API void token_logprobs(const View& logits, const View& labels, const TokenOptions& options,
                                const View& out, const Context& context = {});

// `out` has shape (token_statistic_count, ...). The logits are read once.
ONEPASS_API void token_statistics(const View& logits, const View& labels,
                                  const TokenOptions& options, const View& out,
                                  const Context& context = {});

// The gradient of the logits, in one read and one write. `grad` has shape (1 to 3, ...), for the
// first planes of `statistics`. A label out of range is one whose class lies in another shard.
ONEPASS_API void token_statistics_backward(const View& logits, const View& labels,
                                           const TokenOptions& options, const View& statistics,
                                           const View& grad, const View& out,
                                           const Context& context = {});

}  // namespace onepass
