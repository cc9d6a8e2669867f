#pragma once

#include "onepass/core.hpp"

namespace onepass {

// out = log(sum(exp(x))) over `axes`, which may be negative. `out` has any float dtype, and the
// shape of x with those axes either dropped or set to 1.
ONEPASS_API void logsumexp(const View& x, const Dims& axes, const View& out,
                           const Context& context = {});

// The shape of that result.
ONEPASS_API Dims logsumexp_shape(const Dims& shape, const Dims& axes, bool keepdims = false);

}  // namespace onepass
