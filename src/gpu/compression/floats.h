// A thread's share of a tile of the float32 state that compression keeps.
#pragma once

#include "gpu/operand.h"

namespace onepass::gpu::compression {

using Tile = Share<float>;
using Floats = Values<float>;
inline constexpr int pack = pack_size<float>;
inline constexpr int held = packs_per_thread * pack;

// The distance from a thread's first element to its element i, and to the array's end.
ONEPASS_DEVICE int step_to(int i) { return i / pack * Tile::pack_step + i % pack; }
ONEPASS_DEVICE int left_from(const Tile& share) {
  return static_cast<int>(least(share.count - share.first, Tile::tile));
}

// Flat float32, without the general loader's code for other dtypes. Past the end it reads 0.
class FlatFloats {
 public:
  explicit FlatFloats(const View& view)
      : data_(array_of<float>(view)), aligned_(is_aligned(view.data, 16)) {}

  ONEPASS_DEVICE void read(const Tile& share, Floats& values) const {
    for_each(
        share,
        [&](std::byte* run, int p) {
          const auto words = load<Words<16>>(run);
          ONEPASS_UNROLL
          for (int i = 0; i < pack; ++i) values[p * pack + i] = element<float>(words.at, i);
        },
        [&](float* value, int i, bool exists) { values[i] = exists ? *value : 0; });
  }

  ONEPASS_DEVICE void write(const Tile& share, const Floats& values) const {
    for_each(
        share, [&](std::byte* run, int p) { store(run, to_words<float, pack>(values + p * pack)); },
        [&](float* value, int i, bool exists) {
          if (exists) *value = values[i];
        });
  }

 private:
  template <class Packed, class Single>
  ONEPASS_DEVICE void for_each(const Tile& share, const Packed& packed,
                               const Single& single) const {
    float* const first = data_ + share.first;
    if (aligned_ && share.whole) {
      ONEPASS_UNROLL
      for (int p = 0; p < packs_per_thread; ++p)
        packed(reinterpret_cast<std::byte*>(first + p * Tile::pack_step), p);
      return;
    }
    const int left = left_from(share);
    ONEPASS_UNROLL
    for (int i = 0; i < held; ++i) single(first + step_to(i), i, step_to(i) < left);
  }

  float* data_;
  bool aligned_;
};

}  // namespace onepass::gpu::compression
