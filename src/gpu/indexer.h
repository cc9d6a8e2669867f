// From row-major positions to byte offsets, without division instructions. An Index of 32 bits
// takes a third of the work, where the numbers fit it.
#pragma once

#include "core/layout.h"
#include "gpu/lanes.h"

namespace onepass::gpu {

// Divides numbers that are not negative by multiplying with the rounded-up reciprocal, which has
// one bit more than an Index.
template <class Index>
struct DivisorOf {
  using Bits = std::make_unsigned_t<Index>;

  Index value = 1;
  Bits reciprocal = 1;  // Without its top bit.
  int shift = 0;

  DivisorOf() = default;
  explicit DivisorOf(int64_t divisor)
      : value(static_cast<Index>(divisor)), shift(bits_of(divisor - 1)) {
    const auto excess = static_cast<__uint128_t>((int64_t{1} << shift) - divisor);
    reciprocal =
        static_cast<Bits>((excess << 8 * sizeof(Bits)) / static_cast<uint64_t>(divisor)) + 1;
  }

  // Returns the quotient.
  ONEPASS_DEVICE Index divide(Index number, Index& remainder) const {
    const auto n = static_cast<Bits>(number);
    const auto high = static_cast<Bits>(sizeof(Bits) == 8 ? multiply_high(n, reciprocal)
                                                          : uint64_t{n} * reciprocal >> 32);
    const auto quotient = static_cast<Index>((high + n) >> shift);
    remainder = number - quotient * value;
    return quotient;
  }
};

using Divisor = DivisorOf<int64_t>;

// The layout of a merged view.
template <class Index>
class IndexerOf {
 public:
  struct Axis {
    DivisorOf<Index> extent;
    Index stride;
  };

  IndexerOf() = default;
  IndexerOf(Call& call, const View& view);

  [[nodiscard]] constexpr bool is_one_row() const { return rank_ == 1; }
  [[nodiscard]] constexpr Index row_length() const { return axes_[0].extent.value; }
  [[nodiscard]] constexpr Index column_stride() const { return axes_[0].stride; }

  // Also gives the position along the last axis.
  ONEPASS_DEVICE Index offset(Index position, Index& column) const {
    column = position;
    Index bytes = 0;
    if (rank_ > 1) {
      position = axes_[0].extent.divide(position, column);
      bytes = column * axes_[0].stride;
      ONEPASS_ROLLED
      for (int i = 1; i + 1 < rank_; ++i) {
        const Axis axis = i >= inline_axes ? more_[i - inline_axes] : i == 1 ? axes_[1] : axes_[2];
        Index index;
        position = axis.extent.divide(position, index);
        bytes += index * axis.stride;
      }
    }
    return bytes + position * first_stride_;
  }

  ONEPASS_DEVICE Index offset(Index position) const {
    Index column;
    return offset(position, column);
  }

 private:
  // Large arguments make every launch slower, so the rare further axes lie in scratch.
  static constexpr int inline_axes = 3;

  int rank_ = 1;
  Index first_stride_;
  Axis axes_[inline_axes];  // From the last one back, without the first.
  const Axis* more_;
};

using Indexer = IndexerOf<int64_t>;

// Whether 32 bits hold all offsets, and all positions with room to spare.
inline bool is_narrow(const View& view) {
  if (view.data == nullptr) return true;
  const Extent extent = extent_of(view);
  return view.size() < 1 << 30 && extent.end - extent.begin < largest<int32_t>;
}

}  // namespace onepass::gpu
