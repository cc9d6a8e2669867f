// From row-major positions to byte offsets, without division instructions.
#pragma once

#include "core/layout.h"
#include "gpu/lanes.h"

namespace onepass::gpu {

// Divides numbers below 2^63 by multiplying with the rounded-up reciprocal, of 65 bits.
struct Divisor {
  int64_t value = 1;
  uint64_t reciprocal = 1;  // Without its top bit.
  int shift = 0;

  Divisor() = default;
  explicit Divisor(int64_t divisor) : value(divisor), shift(bits_of(divisor - 1)) {
    const auto excess = static_cast<__uint128_t>((int64_t{1} << shift) - divisor);
    reciprocal = static_cast<uint64_t>((excess << 64) / static_cast<uint64_t>(divisor)) + 1;
  }

  // Returns the quotient.
  ONEPASS_DEVICE int64_t divide(int64_t number, int64_t& remainder) const {
    const auto n = static_cast<uint64_t>(number);
    const auto quotient = static_cast<int64_t>((multiply_high(n, reciprocal) + n) >> shift);
    remainder = number - quotient * value;
    return quotient;
  }
};

// The layout of a merged view.
class Indexer {
 public:
  struct Axis {
    Divisor extent;
    int64_t stride;
  };

  Indexer() = default;
  Indexer(Call& call, const View& view);

  [[nodiscard]] constexpr bool is_one_row() const { return rank_ == 1; }
  [[nodiscard]] constexpr int64_t row_length() const { return axes_[0].extent.value; }
  [[nodiscard]] constexpr int64_t column_stride() const { return axes_[0].stride; }

  // Also gives the position along the last axis.
  ONEPASS_DEVICE int64_t offset(int64_t position, int64_t& column) const {
    column = position;
    int64_t bytes = 0;
    if (rank_ > 1) {
      position = axes_[0].extent.divide(position, column);
      bytes = column * axes_[0].stride;
      ONEPASS_ROLLED
      for (int i = 1; i + 1 < rank_; ++i) {
        const Axis axis = i >= inline_axes ? more_[i - inline_axes] : i == 1 ? axes_[1] : axes_[2];
        int64_t index;
        position = axis.extent.divide(position, index);
        bytes += index * axis.stride;
      }
    }
    return bytes + position * first_stride_;
  }

  ONEPASS_DEVICE int64_t offset(int64_t position) const {
    int64_t column;
    return offset(position, column);
  }

 private:
  // Large arguments make every launch slower, so the rare further axes lie in scratch.
  static constexpr int inline_axes = 3;

  int rank_ = 1;
  int64_t first_stride_;
  Axis axes_[inline_axes];  // From the last one back, without the first.
  const Axis* more_;
};

}  // namespace onepass::gpu
