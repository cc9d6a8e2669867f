// Questions about strided views, and other views of the same memory.
#pragma once

#include <cstdlib>

#include "core/base.h"

namespace onepass {

// The same elements in the same row-major order, with as few axes as can be, and at least one.
View merged(const View& view);

// Whether a merged view is one gapless ascending run.
inline bool is_flat(const View& view) {
  return view.rank() == 1 && view.byte_strides[0] == size_of(view.dtype);
}

// Whether a view steps less along its last axis but one than along its last.
inline bool runs_down(const View& view) {
  const int64_t step = std::abs(view.byte_strides[view.rank() - 2]);
  return step != 0 && step < std::abs(view.byte_strides.back());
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

Dims concatenate(Dims first, const Dims& second);

// The axes of `views` one after the other, less the last `dropped` of each, merged.
View join_axes(std::initializer_list<std::pair<const View*, int>> views);

// The address of the element with this row-major position.
inline std::byte* address_of(const View& view, int64_t position) {
  std::byte* address = view.data;
  for (int axis = view.rank() - 1; axis > 0; --axis) {
    address += position % view.shape[axis] * view.byte_strides[axis];
    position /= view.shape[axis];
  }
  return address + position * view.byte_strides[0];
}

// Of a flat array of T.
template <class T>
T* array_of(const View& view) {
  return reinterpret_cast<T*>(view.data);
}

// Of an index array on the host.
inline int64_t read_index(const View& view, int64_t position) {
  const std::byte* const address = address_of(view, position);
  return view.dtype == DType::int64 ? load_unaligned<int64_t>(address)
                                    : load_unaligned<int32_t>(address);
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
