// Packed signs as words of 64, the first in the lowest bit, as masks have them.
#if defined(ONEPASS_CPU_SIGNS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ONEPASS_CPU_SIGNS_INL_H
#undef ONEPASS_CPU_SIGNS_INL_H
#else
#define ONEPASS_CPU_SIGNS_INL_H
#endif

#include <array>

#include "core/layout.h"
#include "cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace onepass::cpu::HWY_NAMESPACE {

#include "math/signs-inl.h"

// Masks have their first element in the lowest bit of each byte, packed signs in the highest.
HWY_INLINE uint64_t reverse_each_byte(uint64_t word) {
  constexpr uint64_t ones = ~uint64_t{0} / 0xFF;
  word = (word >> 1 & 0x55 * ones) | (word & 0x55 * ones) << 1;
  word = (word >> 2 & 0x33 * ones) | (word & 0x33 * ones) << 2;
  return (word >> 4 & 0x0F * ones) | (word & 0x0F * ones) << 4;
}

// Stores the first `count` signs of a word, with zeros to the end of their last byte.
HWY_INLINE void store_word(uint64_t word, int64_t count, uint8_t* bits) {
  if (count < 64) word &= (uint64_t{1} << count) - 1;
  word = little_endian(reverse_each_byte(word));
  std::memcpy(bits, &word, ceil_div(count, 8));
}

// The 64 signs from any position on, the first in the lowest bit.
HWY_INLINE uint64_t word_at(const uint8_t* bits, int64_t size, int64_t position) {
  uint8_t padded[9] = {};
  const int64_t first = position / 8;
  const uint8_t* bytes = bits + first;
  if (first + 9 > size) bytes = static_cast<uint8_t*>(std::memcpy(padded, bytes, size - first));
  const auto raw = load_unaligned<uint64_t>(reinterpret_cast<const std::byte*>(bytes));
  const uint64_t first_on_top = __builtin_bswap64(little_endian(raw));
  const int64_t skipped = position % 8;
  const uint64_t moved = first_on_top << skipped | uint64_t{bytes[8]} >> (8 - skipped);
  return reverse_each_byte(__builtin_bswap64(moved));
}

template <class D>
HWY_INLINE Mask<D> mask_of(D d, uint64_t word) {
  return LoadMaskBits(d, std::bit_cast<std::array<uint8_t, 8>>(little_endian(word)).data());
}

// Calls visit(row, begin, end) for the part of these positions that each row holds.
template <class Visit>
HWY_INLINE void for_each_row(const SignRows& signs, int64_t begin, int64_t end,
                             const Visit& visit) {
  const int64_t length = 8 * signs.row_bytes;
  for (int64_t row = begin / length; row * length < end; ++row)
    visit(row, std::max(begin, row * length), std::min(end, (row + 1) * length));
}

}  // namespace onepass::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
