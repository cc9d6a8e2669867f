// The rules for the arguments of adam_step.
#pragma once

#include "onepass/update.hpp"
#include "ops/operation.h"

namespace onepass {

// The axes as they lie in memory.
inline Dims order_of(const View& view) { return by_falling_stride(view, all_axes(view.rank())); }

inline bool needs_master(const View& weight) {
  return weight.dtype != DType::float32 || weight.device != Device{};
}

// The device of the result is that of the weights.
Arguments check_parameters(std::span<const AdamParameter> parameters);

}  // namespace onepass
