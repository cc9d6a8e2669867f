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
struct Indexer {
  // The last axis comes first.
  int rank = 1;
  int64_t strides[max_rank];
  Divisor extents[max_rank];

  Indexer() = default;
  explicit Indexer(const View& view) : rank(view.rank()) {
    for (int i = 0; i < rank; ++i) {
      strides[i] = view.byte_strides[rank - 1 - i];
      extents[i].value = view.shape[rank - 1 - i];
      if (i + 1 < rank) extents[i] = Divisor(extents[i].value);
    }
  }

  // Also gives the position along the last axis.
  ONEPASS_DEVICE int64_t offset(int64_t position, int64_t& column) const {
    column = position;
    if (rank == 1) return position * strides[0];
    position = extents[0].divide(position, column);
    int64_t bytes = column * strides[0];
    if (rank == 2) return bytes + position * strides[1];
    ONEPASS_ROLLED
    for (int i = 1; i + 1 < rank; ++i) {
      int64_t index;
      position = extents[i].divide(position, index);
      bytes += index * strides[i];
    }
    return bytes + position * strides[rank - 1];
  }

  ONEPASS_DEVICE int64_t offset(int64_t position) const {
    int64_t column;
    return offset(position, column);
  }
};

// The axes of `views` one after the other, less the last `dropped` of each, merged.
inline View join_axes(std::initializer_list<std::pair<const View*, int>> views) {
  View result = select_axes(*views.begin()->first, {});
  for (const auto& [view, dropped] : views) {
    for (int axis = 0; axis < view->rank() - dropped; ++axis) {
      if (view->shape[axis] == 1) continue;
      result.shape.push_back(view->shape[axis]);
      result.byte_strides.push_back(view->byte_strides[axis]);
    }
  }
  return merged(result);
}

}  // namespace onepass::gpu
