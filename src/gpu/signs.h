// Between a thread's share of a tile and packed signs. A pack is half a byte of them, or a quarter
// in double precision.
#pragma once

#include "gpu/operand.h"

namespace onepass::gpu {

#include "math/signs-inl.h"

// Neighbours join their bits with a shuffle. address_of(byte) tells where each byte goes.
template <class Block, class F, class AddressOf>
ONEPASS_DEVICE void write_signs(const Block& block, const Share<F>& share, const Values<F>& values,
                                const AddressOf& address_of) {
  static_assert(packs_per_thread <= 4, "a word holds one byte for each pack");
  constexpr int pack = pack_size<F>;
  constexpr int lanes = 8 / pack;
  const int lane = block.thread() % lanes;
  uint32_t negative = 0;
  ONEPASS_UNROLL
  for (int p = 0; p < packs_per_thread; ++p) {
    ONEPASS_UNROLL
    for (int i = 0; i < pack; ++i) {
      if (values[p * pack + i] < 0) negative |= 0x80U >> i << 8 * p;
    }
  }
  negative >>= lane * pack;
  ONEPASS_UNROLL
  for (int distance = 1; distance < lanes; distance *= 2)
    negative |= block.shuffle_xor(negative, distance);

  ONEPASS_UNROLL
  for (int first = 0; first < packs_per_thread; first += lanes) {
    const int p = first + lane;
    const int64_t position = share.position(p) - lane * pack;
    if (position >= share.count) continue;
    const uint32_t present = 0xFF00U >> least(share.count - position, 8);
    *address_of(position >> 3) = static_cast<uint8_t>(~negative >> 8 * p & present);
  }
}

// The byte that has the signs of pack p. Past the end it is the last one.
template <class F>
ONEPASS_DEVICE int64_t byte_of(const Share<F>& share, int p) {
  return least(share.position(p), share.count - 1) >> 3;
}

struct PackOfSigns {
  uint32_t byte;  // Shifted so that its top bit is the pack's first.
  float scale;

  ONEPASS_DEVICE bool is_plus(int i) const { return (byte & 0x80U >> i) != 0; }
};

class RowsOfSigns : public SignRows {
 public:
  explicit RowsOfSigns(const SignRows& rows) : SignRows(rows), length_(rows.row_bytes) {}

  ONEPASS_DEVICE uint8_t* address_of(int64_t byte) const {
    const int64_t row = length_.divide(byte, byte);
    return bits_of(row) + byte;
  }

  // Pack p of the rows laid end to end.
  template <class F>
  ONEPASS_DEVICE PackOfSigns read(const Share<F>& share, int p) const {
    int64_t byte;
    const int64_t row = length_.divide(byte_of(share, p), byte);
    return {uint32_t{bits_of(row)[byte]} << (share.first & 7), load<float>(scale_of(row))};
  }

 private:
  Divisor length_;
};

}  // namespace onepass::gpu
