// onepass-check-nnpa: compares this machine's accelerator, as onepass drives it, with float64.
#include <cstdio>

#include "nnpa_cases.h"

namespace onepass::check {
namespace {

using Floats = std::vector<float>;

// About what zDNN's own tests allow the hardware: an error that is relative down to this size.
constexpr double most_error = 8, least_size = 0.125;
const Context context{.device = nnpa};

Floats on_arrays(const Case& own, const Dims& shape, const Floats& a, const Floats& b) {
  Floats out(a.size());
  own.on_arrays({a.data(), shape}, {b.data(), shape}, {out.data(), shape}, context);
  return out;
}

Floats on_ztensors(const Case& own, const Dims& shape, const Floats& a, const Floats& b) {
  const auto require = [&](zdnn_status status) {
    if (status != ZDNN_OK)
      throw std::runtime_error(own.name + std::string(": ") + zdnn_get_status_message(status));
  };
  ZTensor x(shape), y(shape), z(shape);
  Floats out(a.size());
  require(zdnn_transform_ztensor(&x, a.data()));
  require(zdnn_transform_ztensor(&y, b.data()));
  require(own.on_ztensors(&x, &y, &z));
  require(zdnn_transform_origtensor(&z, out.data()));
  return out;
}

double worst_error(const Case& own, std::initializer_list<Dims> shapes, decltype(on_arrays) run) {
  double worst = 0;
  for (const Dims& shape : shapes) {
    const int64_t size = View(nullptr, DType::float32, shape).size();
    const Floats a = operand_for(own, size, 1), b = operand_for(own, size, 2);
    const Floats out = run(own, shape, a, b);
    for (int64_t i = 0; i < size; ++i)
      worst = std::max(worst, error_of(out[i], own.exact(a[i], b[i]), least_size));
  }
  return worst;
}

// Elements out of range become NaN, even past a tanh, and their neighbours do not.
bool marks_what_is_out_of_range() {
  const Chain chain = fuse<2>([](Value a, Value b) { return tanh(exp(a) / b + log(b)); });
  const float a[] = {0, 0, 0, 100, NAN, -INFINITY, 1e20F, -100};
  const float b[] = {1, 0, -1, 1, 1, 1, 1, 2};
  float out[8];
  evaluate(chain, {View(a, {8}), View(b, {8})}, {View(out, {8})}, context);
  return error_of(out[0], std::tanh(1)) <= most_error && error_of(out[7], 0.6) <= most_error &&
         std::all_of(out + 1, out + 7, [](float y) { return std::isnan(y); });
}

bool run() {
  const bool marks = marks_what_is_out_of_range();
  const int64_t limit = zdnn_get_nnpa_max_dim_idx_size(), past = limit + 1;
  std::printf("limits: %lld in a dimension, %llu bytes in a tensor\n",
              static_cast<long long>(limit),
              static_cast<unsigned long long>(zdnn_get_nnpa_max_tensor_size()));
  std::printf("largest error, in units of DLFLOAT16's last place:\n%-9s %8s %8s\n", "", "arrays",
              "ztensors");
  bool passed = marks;
  for (const Case& own : cases()) {
    const double arrays = worst_error(
        own, {{3, 5}, {past, 1, 1, 5}, {1, past, 1, 1}, {1, 2, past, 1}, {1, 1, 1, past}},
        on_arrays);
    // zDNN can transform these, and each is cut along another axis.
    const double ztensors = worst_error(
        own, {{1, 1, 3, 5}, {150, 1, 2, 70}, {2, 300, 3, 5}, {1, 2, 9001, 3}, {1, 2, 3, 9001}},
        on_ztensors);
    const bool agrees = std::max(arrays, ztensors) <= most_error;
    std::printf("%-9s %8.2f %8.2f  %s\n", own.name, arrays, ztensors, agrees ? "ok" : "WRONG");
    passed &= agrees;
  }
  std::printf("a chain with elements out of range: %s\n", marks ? "ok" : "WRONG");
  return passed;
}

}  // namespace
}  // namespace onepass::check

int main() {
  try {
    const bool passed = onepass::check::run();
    std::puts(passed ? "passed" : "FAILED");
    return passed ? 0 : 1;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "onepass-check-nnpa: %s\n", error.what());
    return 2;
  }
}
