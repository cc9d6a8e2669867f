// Small things that host code and kernels share.
#pragma once

#include <bit>
#include <cstring>
#include <limits>
#include <numbers>

#include "onepass/core.hpp"

namespace onepass {

template <class T>
constexpr T ceil_div(T count, std::type_identity_t<T> unit) {
  return (count + unit - 1) / unit;
}

template <class T>
constexpr T round_up(T count, std::type_identity_t<T> unit) {
  return ceil_div(count, unit) * unit;
}

constexpr int64_t ceil_pow2(int64_t count) {
  return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(count)));
}

constexpr int bits_of(int64_t value) {
  return static_cast<int>(std::bit_width(static_cast<uint64_t>(value)));
}

inline bool is_aligned(const void* address, int64_t bytes) {
  return reinterpret_cast<uintptr_t>(address) % static_cast<uintptr_t>(bytes) == 0;
}

template <class T>
T load_unaligned(const std::byte* address) {
  T value;
  std::memcpy(&value, address, sizeof(T));
  return value;
}

// Between a word and its bytes in memory with the lowest first.
constexpr uint64_t little_endian(uint64_t word) {
  return std::endian::native == std::endian::little ? word : __builtin_bswap64(word);
}

template <class F>
inline constexpr F infinity = std::numeric_limits<F>::infinity();
template <class F>
inline constexpr F largest = std::numeric_limits<F>::max();
template <class F>
inline constexpr F not_a_number = std::numeric_limits<F>::quiet_NaN();

constexpr bool is_float(DType dtype) { return dtype <= DType::float64; }
constexpr bool is_index(DType dtype) { return dtype == DType::int32 || dtype == DType::int64; }

// The type that arithmetic on stored values of type T is done in.
template <class T>
using Wide = std::conditional_t<std::is_same_v<T, double>, double, float>;

// These call `body` with a value whose type stands for the dtype.
template <class Body>
decltype(auto) with_float_type(DType dtype, Body&& body) {
  switch (dtype) {
    case DType::float16: return body(Float16{});
    case DType::bfloat16: return body(BFloat16{});
    case DType::float32: return body(float{});
    default: return body(double{});
  }
}

template <class Body>
decltype(auto) with_wide_type(DType dtype, Body&& body) {
  return dtype == DType::float64 ? body(double{}) : body(float{});
}

template <class Body>
decltype(auto) with_index_type(DType dtype, Body&& body) {
  return dtype == DType::int64 ? body(int64_t{}) : body(int32_t{});
}

}  // namespace onepass
