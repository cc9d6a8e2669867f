// What the optimizer's step asks of the back ends.
#pragma once

#include "core/base.h"

namespace onepass {

// The options and the count of steps, as the factors that the formula uses.
struct AdamRates {
  float grad;     // Of the gradient as it comes.
  float coupled;  // Of the weight, added to the gradient.
  float kept;     // Of the weight, under decoupled decay.
  float beta1, rest1;
  float beta2, rest2;
  float root_correction;
  float eps;
  float step;
};

// Runs of `count` elements on the host. `weight` may lie on `grad`, and on `master`.
struct AdamRun {
  const std::byte* grad;
  std::byte* weight;
  std::byte* master;
  std::byte* exp_avg;
  std::byte* exp_avg_sq;
  int64_t count;
  DType grad_dtype;
  DType weight_dtype;
  bool compares;  // Whether the weight is read, to replace masters that do not round to it.
};

// Looks at 64 bits of floats at once: adding one to an exponent that is all ones reaches the sign.
struct NonFiniteTest {
  uint64_t exponents;
  uint64_t ones;
  uint64_t signs;  // Where (bits & exponents) + ones tells of an infinity or a NaN.

  static constexpr NonFiniteTest of(DType dtype) {
    constexpr int fraction_bits[] = {10, 7, 23, 52};
    const int64_t width = 8 * size_of(dtype);
    const uint64_t lowest = ~uint64_t{0} / (~uint64_t{0} >> (64 - width));
    const uint64_t ones = lowest << fraction_bits[static_cast<int>(dtype)];
    const uint64_t signs = lowest << (width - 1);
    return {signs - ones, ones, signs};
  }
};

}  // namespace onepass
