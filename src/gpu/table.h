// Tables that the host makes for a kernel.
#pragma once

#include <vector>

#include "gpu/lanes.h"

namespace onepass::gpu {

// Returns a copy in scratch. `bytes` is a multiple of 4.
const void* upload(Call& call, const void* data, size_t bytes);

// Up to `capacity` entries among a kernel's arguments, where they are the quickest to read. With a
// capacity of 0, any number of them in scratch.
template <class T, size_t capacity>
struct Table {
  T at[capacity];

  Table(Call& /*call*/, const std::vector<T>& entries) { std::ranges::copy(entries, at); }
};

template <class T>
struct Table<T, 0> {
  const T* at;

  Table(Call& call, const std::vector<T>& entries)
      : at(static_cast<const T*>(upload(call, entries.data(), entries.size() * sizeof(T)))) {}
};

}  // namespace onepass::gpu
