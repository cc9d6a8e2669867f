// Conversions between float types, and AdamW with its state on the host. Both round to nearest
// even, keep subnormals and overflow to infinity.
#pragma once

#include "onepass/core.hpp"

namespace onepass {

// Converts x to the dtype of `out`, which has the same shape.
ONEPASS_API void cast(const View& x, const View& out, const Context& context = {});

// The same, with x broadcast to the shape of `out`. One of them may be on the host and the
// other on a GPU; the call then waits for the stream before and after.
ONEPASS_API void copy(const View& x, const View& out, const Context& context = {});

// Whether arrays on one device hold neither an infinity nor a NaN. Waits for the stream.
ONEPASS_API bool all_finite(std::span<const View> arrays, const Context& context = {});

struct AdamOptions {
  double lr = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  double weight_decay = 1e-2;
  double grad_scale = 1;       // Gradients are divided by it.
  bool coupled_decay = false;  // Adds the decay to the gradient, as Adam does.
  bool maximize = false;
};

// All arrays have one shape.
struct AdamParameter {
  // float16, bfloat16 or float32, in any layout. Those not laid out like the state take scratch.
  View weight;
  View grad;
  // float32 on the host, without gaps and with the same strides. All three may start as zeros: an
  // element of `master` that does not round to the weight is first replaced by it. A float32 weight
  // on the host needs no master.
  std::optional<View> master;
  View exp_avg;
  View exp_avg_sq;
  AdamOptions options = {};
  int64_t steps = 0;  // Taken so far. The call adds one.
  // The call notes here what it left in a weight on a GPU, so that the next one fetches the weight
  // only if it has changed. Set it to 0 after writing to `master`.
  uint64_t checksum = 0;
  const char* name = nullptr;  // For messages.
};

// One step, on the host's threads. All weights and gradients are on one device. For a GPU they are
// streamed, and the call waits for the stream before and after. It heeds the limits and the report
// of a Split, but calls no `progress`: it is never stopped halfway.
ONEPASS_API void adam_step(std::span<AdamParameter> parameters, const Context& context = {});

}  // namespace onepass
