// The rules for the arguments of adam_step.
#pragma once

#include "onepass/update.hpp"
#include "ops/operation.h"

namespace onepass {

// The axes as they lie in memory.
inline Dims order_of(const View& view) { return by_falling_stride(view, all_axes(view.rank())); }

// The device of the result is that of the weights.
Arguments check_parameters(std::span<const AdamParameter> parameters);

}  // namespace onepass
