// Runs a test on every back end and instruction set, on arrays of any dtype and layout whose
// values are kept as doubles for the reference.
#pragma once

#include <doctest/doctest.h>

#include <array>
#include <cmath>
#include <functional>
#include <random>
#include <vector>

#include "core/base.h"
#include "core/dlpack.h"
#include "core/text.h"
#include "onepass/onepass.hpp"

namespace onepass::test {

using Values = std::vector<double>;
inline constexpr double inf = infinity<double>;
inline constexpr double nan = not_a_number<double>;
inline constexpr DType float_types[] = {DType::float16, DType::bfloat16, DType::float32,
                                        DType::float64};

// ONEPASS_TEST_BACKEND=cpu or gpu leaves out the others; asking for a GPU that is absent fails.
// ONEPASS_TEST_WIDTH sets the sub-group width of a SYCL device.
void on_each_backend(const std::function<void()>& body);
// The device of the running body.
Device device();
// Arrays that are made while one of these exists are on the host, whatever the back end.
class OnHost {
 public:
  explicit OnHost(bool pinned = false);
  OnHost(const OnHost&) = delete;
  ~OnHost();
};
// Seeded anew for each back end.
std::mt19937_64& generator();
int64_t random_int(int64_t low, int64_t high);
Values random_values(int64_t count, double spread = 3);

template <class Range>
auto pick(const Range& choices) {
  return std::data(choices)[random_int(0, std::ssize(choices) - 1)];
}

enum class Layout : uint8_t {
  dense,
  offset,      // Starts one element into its buffer.
  sliced,      // Every axis is one longer in memory.
  stepped,     // Every other element.
  transposed,  // The first axis varies fastest.
  reversed,
  unaligned,  // Records of an odd size, on the CPU; elsewhere as `offset`.
  shuffled    // The axes lie in a random order. It is not among `layouts`.
};
inline constexpr Layout layouts[] = {Layout::dense,    Layout::offset,     Layout::sliced,
                                     Layout::stepped,  Layout::transposed, Layout::reversed,
                                     Layout::unaligned};

// Rounds without the library's help.
double round_to(DType dtype, double value);
double decode(DType dtype, uint64_t bits);
// The distance from `value` to the next number of that type.
double ulp(DType dtype, double value);

// Memory on the device. The bytes between and around its elements read as NaN, and must not change.
class Array {
 public:
  Array(DType dtype, const Dims& shape, const Values& values, Layout layout = Layout::dense);
  // For a result.
  Array(DType dtype, const Dims& shape, Layout layout = Layout::dense);
  Array(const Array&) = delete;
  Array& operator=(const Array&) = delete;
  ~Array();

  // The elements in row-major order.
  [[nodiscard]] Values read() const;
  operator const View&() const { return view; }  // NOLINT(google-explicit-constructor)

  View view;
  Values values;  // What it was given, as rounded.

 private:
  Array(DType dtype, const Dims& shape, const Values& values, Layout layout, int64_t margin);

  std::vector<int64_t> offsets_;
  std::byte* memory_ = nullptr;
  size_t bytes_ = 0;
  bool pinned_ = false;
};

// A DLTensor with the storage for its shape.
struct Tensor {
  Dims shape;
  DLTensor tensor;

  explicit Tensor(const View& view)
      : shape(view.shape),
        tensor{view.data,
               {static_cast<DLDeviceType>(view.device.type), view.device.index},
               view.rank(),
               to_dlpack(view.dtype),
               &shape[0],
               nullptr,
               0} {}
  Tensor(const Tensor&) = delete;
  operator const DLTensor*() const { return &tensor; }  // NOLINT(google-explicit-constructor)
};

// The values of an array, repeated to fill a shape.
Values broadcast(const Array& array, const Dims& shape);

struct Tolerance {
  double ulps = 0;  // Of the result's dtype.
  double relative = 0;
  double absolute = 0;
};

void expect_near(const Array& result, const Values& expected, Tolerance tolerance);
// Equal bits, apart from those of NaN.
void expect_same(const Values& actual, const Values& expected);
void expect_error(ErrorCode code, const std::string& message, const std::function<void()>& call);

// The reference for logsumexp and softmax.
double logsumexp_of(const Values& values);

}  // namespace onepass::test
