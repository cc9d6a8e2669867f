// Conversions between float types: to nearest even, subnormals kept, overflow to infinity.
#pragma once

#include "onepass/core.hpp"

namespace onepass {

// Converts x to the dtype of `out`, which has the same shape.
ONEPASS_API void cast(const View& x, const View& out, const Context& context = {});

// The same, with x broadcast to the shape of `out`. One of them may be on the host and the
// other on a GPU; the call then waits for the stream before and after.
ONEPASS_API void copy(const View& x, const View& out, const Context& context = {});

}  // namespace onepass
