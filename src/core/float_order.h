// Floats as unsigned integers that rise with them, from 0 for -inf to the highest for any NaN.
#pragma once

#include <cstdint>

namespace onepass {

inline constexpr uint32_t sign_bit = 0x80000000;
inline constexpr uint32_t infinity_bits = 0x7F800000;
// The codes below that of -inf, which NaNs with a sign would have.
inline constexpr uint32_t unused_codes = 0x007FFFFF;

constexpr uint32_t order_of_float(uint32_t bits) {
  const uint32_t code = bits ^ ((0 - (bits >> 31)) | sign_bit);
  return ((bits & ~sign_bit) > infinity_bits ? ~uint32_t{0} : code) - unused_codes;
}

constexpr uint32_t float_of_order(uint32_t order) {
  const uint32_t code = order + unused_codes;
  return code ^ (((code >> 31) - 1) | sign_bit);
}

}  // namespace onepass
