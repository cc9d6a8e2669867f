// Pointers, keys or positions in one dimension, of either dtype.
#pragma once

#include "gpu/storage.h"

namespace onepass::gpu {

struct IndexArray {
  std::byte* data = nullptr;
  int64_t stride = 0;
  DType dtype = DType::int64;

  IndexArray() = default;
  IndexArray(const View& view)  // NOLINT(google-explicit-constructor)
      : data(view.data), stride(data != nullptr ? view.byte_strides[0] : 0), dtype(view.dtype) {}

  // Without data, the array is 0, 1, 2, ...
  ONEPASS_DEVICE int64_t operator[](int64_t i) const {
    if (data == nullptr) return i;
    return dtype == DType::int64 ? load<int64_t>(data + i * stride)
                                 : load<int32_t>(data + i * stride);
  }

  // values[i] is the element at start + position(i). All loads are under way at once.
  template <int count, class Position>
  ONEPASS_DEVICE void read(int64_t (&values)[count], int64_t start,
                           const Position& position) const {
    const auto fill = [&](const auto& value_at) {
      ONEPASS_UNROLL
      for (int i = 0; i < count; ++i) values[i] = value_at(position(i));
    };
    const std::byte* const base = data + start * stride;
    if (data == nullptr) return fill([&](auto i) { return start + i; });
    if (dtype == DType::int64)
      return fill([&](auto i) { return load<int64_t>(base + i * stride); });
    fill([&](auto i) { return load<int32_t>(base + i * stride); });
  }

  ONEPASS_DEVICE void write(int64_t i, int64_t value) const {
    dtype == DType::int64 ? store(data + i * stride, value)
                          : store(data + i * stride, static_cast<int32_t>(value));
  }
};

}  // namespace onepass::gpu
