// The wording of dtypes, devices and shapes in messages.
#pragma once

#include <string_view>

#include "onepass/core.hpp"

namespace onepass {

std::string to_text(DType dtype);
std::string to_text(Device device);
std::string to_text(const Dims& dims);
std::string to_text(double number);
inline std::string to_text(std::string_view text) { return std::string(text); }
std::string to_text(std::integral auto number) { return std::to_string(number); }

template <class... Parts>
std::string text(const Parts&... parts) {
  return (to_text(parts) + ...);
}

// Every message starts with the name of the function that the user called.
template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(ErrorCode code, const char* function,
                                                 const Parts&... parts) {
  throw Error(code, text(function, ": ", parts...));
}

}  // namespace onepass
