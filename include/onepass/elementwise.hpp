// Operands are broadcast to the shape of `out`, which has any float dtype. The arithmetic is
// float32, or float64 if `out` or the operands' promoted type is.
#pragma once

#include <optional>

#include "onepass/core.hpp"

namespace onepass {

ONEPASS_API void add(const Operand& a, const Operand& b, const View& out,
                     const Context& context = {});
ONEPASS_API void subtract(const Operand& a, const Operand& b, const View& out,
                          const Context& context = {});
ONEPASS_API void multiply(const Operand& a, const Operand& b, const View& out,
                          const Context& context = {});
ONEPASS_API void divide(const Operand& a, const Operand& b, const View& out,
                        const Context& context = {});
ONEPASS_API void minimum(const Operand& a, const Operand& b, const View& out,
                         const Context& context = {});
ONEPASS_API void maximum(const Operand& a, const Operand& b, const View& out,
                         const Context& context = {});

ONEPASS_API void exp(const View& x, const View& out, const Context& context = {});
ONEPASS_API void log(const View& x, const View& out, const Context& context = {});
ONEPASS_API void tanh(const View& x, const View& out, const Context& context = {});
ONEPASS_API void sigmoid(const View& x, const View& out, const Context& context = {});

// min(max(x, 0), clip). A clip must be positive.
ONEPASS_API void relu(const View& x, std::optional<double> clip, const View& out,
                      const Context& context = {});

}  // namespace onepass
