// The one elementwise loop, over runs of adjacent elements.
#pragma once

#include "core/tasks.h"

namespace onepass::cpu {

// Vector loops take elements in multiples of this: four vectors of the widest kind.
inline constexpr int64_t step_elements = 64;

// Whether the formula takes a polynomial.
constexpr bool is_long(Formula formula) {
  return (formula >= Formula::exp && formula <= Formula::sigmoid) || formula == Formula::power;
}

struct Source {
  const std::byte* data = nullptr;
  DType dtype = DType::float32;
  bool repeats = false;  // The same step_elements values serve every step.
  bool cached = true;    // Otherwise the bytes beyond it are asked for ahead.
  int64_t down = 0;      // Bytes to the next row, for map_rows.
  int64_t ahead = 0;     // Bytes to a later row that it asks for, if any.
};

inline void prefetch_row(const std::byte* row, int64_t bytes) {
  for (int64_t byte = 0; byte < bytes + 63; byte += 64) __builtin_prefetch(row + byte, 0, 2);
}

struct Sink {
  std::byte* data = nullptr;
  DType dtype = DType::float32;
  bool stream = false;  // Bypasses the caches. The address must start a cache line.
  int64_t down = 0;
};

// `count` is a multiple of step_elements.
void map_steps(Formula formula, DType precision, Source a, Source b, Sink out, int64_t count);

// Whether map_rows takes the formula and arrays of this dtype.
constexpr bool is_native(Formula formula, DType precision, DType dtype) {
  return !is_long(formula) && dtype == precision;
}

// Rows have at least this many elements, which fill any vector.
inline constexpr int64_t least_columns = 16;

// Rows where they lie, with nothing converted or streamed. A source that repeats has one element
// for each row.
void map_rows(Formula formula, DType precision, Source a, Source b, Sink out, int64_t rows,
              int64_t columns);

// Any count, between arrays that do not overlap. Nothing is streamed.
void convert(Source from, Sink to, int64_t count);

}  // namespace onepass::cpu
