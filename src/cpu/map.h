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
};

struct Sink {
  std::byte* data = nullptr;
  DType dtype = DType::float32;
  bool stream = false;  // Bypasses the caches. The address must start a cache line.
};

// `count` is a multiple of step_elements.
void map_steps(Formula formula, DType precision, Source a, Source b, Sink out, int64_t count);

// Any count.
void convert(Source from, Sink to, int64_t count);

}  // namespace onepass::cpu
