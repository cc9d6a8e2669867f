// One bit for each element in row-major order: 1 unless x < 0. The first element is in the top
// bit of the first byte, and padding bits are 0.
#pragma once

#include "onepass/core.hpp"

namespace onepass {

// `out` is uint8, of shape (ceil(x.size() / 8),).
ONEPASS_API void pack_signs(const View& x, const View& out, const Context& context = {});

// Fills `out` with +scale or -scale from the first out.size() bits of the uint8 array `bits`.
ONEPASS_API void unpack_signs(const View& bits, double scale, const View& out,
                              const Context& context = {});

}  // namespace onepass
