// The 11 operations in each of their forms, for onepass-check-nnpa and the tests.
#pragma once

#include <cmath>
#include <functional>
#include <new>
#include <random>

#include "onepass/nnpa.h"
#include "onepass/onepass.hpp"

namespace onepass::check {

inline constexpr Device nnpa{DeviceType::nnpa};
inline constexpr float clip = 2.5;

// Those of one operand ignore the second.
struct Case {
  const char* name;
  std::function<double(double, double)> exact;
  std::function<void(const View&, const View&, const View&, const Context&)> on_arrays;
  std::function<zdnn_status(const zdnn_ztensor*, const zdnn_ztensor*, zdnn_ztensor*)> on_ztensors;
};

inline std::vector<Case> cases() {
  const auto unary = [](const char* name, double (*exact)(double), auto arrays, auto ztensors) {
    return Case{name, [=](double x, double) { return exact(x); },
                [=](auto& x, auto&, auto& out, auto& context) { arrays(x, out, context); },
                [=](auto* x, auto*, auto* out) { return ztensors(x, out); }};
  };
  return {{"add", std::plus(), add, onepass_zdnn_add},
          {"subtract", std::minus(), subtract, onepass_zdnn_sub},
          {"multiply", std::multiplies(), multiply, onepass_zdnn_mul},
          {"divide", std::divides(), divide, onepass_zdnn_div},
          {"minimum", std::ranges::min, minimum, onepass_zdnn_min},
          {"maximum", std::ranges::max, maximum, onepass_zdnn_max},
          unary("exp", std::exp, exp, onepass_zdnn_exp),
          unary("log", std::log, log, onepass_zdnn_log),
          unary("tanh", std::tanh, tanh, onepass_zdnn_tanh),
          unary(
              "sigmoid", [](double x) { return 1 / (1 + std::exp(-x)); }, sigmoid,
              onepass_zdnn_sigmoid),
          unary(
              "relu", [](double x) { return std::clamp<double>(x, 0, clip); },
              [](auto& x, auto& out, auto& context) { relu(x, clip, out, context); },
              [](auto* x, auto* out) { return onepass_zdnn_relu(x, &clip, out); })};
}

// Numbers from 1/8 to 4 in size that DLFLOAT16 and float16 hold, and for which `own` has a result.
inline std::vector<float> operand_for(const Case& own, int64_t count, unsigned seed) {
  std::minstd_rand random(seed);
  const bool has_signs = !std::isnan(own.exact(-1, -1));
  std::vector<float> values(count);
  for (float& value : values) {
    const auto bits = static_cast<int>(random() >> 8);
    value = static_cast<float>((512 + bits % 512) << bits / 1024 % 5) / 4096;
    if (has_signs && (bits & 512) != 0) value = -value;
  }
  return values;
}

// In units of the last of DLFLOAT16's 9 fraction bits, at a size of `least` or more. Infinite for
// NaN.
inline double error_of(double actual, double exact, double least = 0x1p-31) {
  if (actual == exact) return 0;
  const double unit = std::ldexp(1.0, std::ilogb(std::max(std::abs(exact), least)) - 9);
  return std::isnan(actual) ? HUGE_VAL : std::abs(actual - exact) / unit;
}

// A transformed tensor with its memory, which zDNN would not allocate past its limits.
class ZTensor : public zdnn_ztensor {
 public:
  explicit ZTensor(const Dims& shape) : zdnn_ztensor{} {
    const auto extent = [&](int axis) { return static_cast<uint32_t>(shape[axis]); };
    zdnn_init_pre_transformed_desc(ZDNN_NHWC, FP32, &plain_, extent(0), extent(1), extent(2),
                                   extent(3));
    if (zdnn_generate_transformed_desc(&plain_, &paged_) != ZDNN_OK)
      throw std::runtime_error("zdnn_generate_transformed_desc failed");
    zdnn_init_ztensor(&plain_, &paged_, this);
    buffer_size = zdnn_getsize_ztensor(&paged_);
    buffer = memory_ = operator new(buffer_size, page);
  }
  ZTensor(const ZTensor&) = delete;
  ~ZTensor() { operator delete(memory_, page); }

 private:
  static constexpr std::align_val_t page{4096};

  zdnn_tensor_desc plain_{};
  zdnn_tensor_desc paged_{};
  void* memory_;
};

}  // namespace onepass::check
