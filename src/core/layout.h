// Questions about strided views, and other views of the same memory.
#pragma once

#include "core/base.h"

namespace onepass {

// The same elements in the same row-major order, with as few axes as can be, and at least one.
View merged(const View& view);

// Whether a merged view is one gapless ascending run.
inline bool is_flat(const View& view) {
  return view.rank() == 1 && view.byte_strides[0] == size_of(view.dtype);
}

// The listed axes in that order; the others stay at their first position.
View select_axes(const View& view, const Dims& axes);

// The axes from `first` on.
View drop_axes(const View& view, int first);

// Reverses one axis.
void flip(View& view, int axis);

// `axes`, from the largest step in memory to the smallest.
Dims by_falling_stride(const View& view, Dims axes);

// 0, 1, ..., rank - 1.
Dims all_axes(int rank);

// The address of the element with this row-major position.
inline std::byte* address_of(const View& view, int64_t position) {
  std::byte* address = view.data;
  for (int axis = view.rank() - 1; axis > 0; --axis) {
    address += position % view.shape[axis] * view.byte_strides[axis];
    position /= view.shape[axis];
  }
  return address + position * view.byte_strides[0];
}

// From a view's lowest byte to just past its highest.
struct Extent {
  const std::byte* begin;
  const std::byte* end;
};
Extent extent_of(const View& view);

// Whether the address and every stride that matters are multiples of `bytes`.
bool is_aligned(const View& view, int64_t bytes);

// False only where the views certainly share no byte.
bool may_overlap(const View& a, const View& b);
// Whether each element of one lies exactly on the same element of the other.
bool coincide(const View& a, const View& b);
bool overlaps_itself(const View& view);

}  // namespace onepass
