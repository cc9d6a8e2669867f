#include "harness.h"

namespace onepass::test {
namespace {

void check_cast(const Array& x, DType dtype, Layout layout = Layout::dense) {
  INFO(text(x.view.dtype, x.view.shape, " to ", dtype));
  const Array out(dtype, x.view.shape, layout);
  cast(x, out);
  Values expected = x.values;
  for (double& value : expected) value = round_to(dtype, value);
  expect_same(out.read(), expected);
}

TEST_CASE("cast: every 16-bit value, and the ties and near ties between them") {
  on_each_backend([] {
    for (const DType narrow : {DType::float16, DType::bfloat16}) {
      Values exact, between;
      for (uint64_t bits = 0; bits < 1 << 16; ++bits) {
        exact.push_back(decode(narrow, bits));
        if (!std::isfinite(exact.back())) continue;
        const double tie =
            exact.back() + std::copysign(ulp(narrow, exact.back()) / 2, exact.back());
        for (const int step : {-1, 0, 1}) between.push_back(tie + step * ulp(DType::float32, tie));
      }
      for (const double value : {inf, -inf, nan, 1e300, -1e300, 1e-300, 3.4e38, 1e-45})
        between.push_back(value);
      const Array all(narrow, {std::ssize(exact)}, exact);
      for (const DType dtype : float_types) check_cast(all, dtype);
      for (const DType wide : {DType::float32, DType::float64}) {
        const Array x(wide, {std::ssize(between)}, between);
        check_cast(x, narrow);
        check_cast(x, DType::float32);
      }
    }
  });
}

TEST_CASE("cast: NaN stays NaN whatever its payload") {
  on_each_backend([] {
    const Array bits(DType::int32, {4}, {0x7FFFFFFF, 0x7F800001, 0x3F808000, 0x3F818000});
    const View x(bits.view.data, DType::float32, {4}, device());
    const Array out(DType::bfloat16, {4});
    cast(x, out);
    expect_same(out.read(),
                {nan, nan, decode(DType::bfloat16, 0x3F80), decode(DType::bfloat16, 0x3F82)});
    const Array half(DType::float16, {4});
    cast(x, half);
    expect_same(half.read(), {nan, nan, 1.00390625, 1.01171875});
  });
}

TEST_CASE("cast: every length from 0 to 1100, and every pair of layouts") {
  on_each_backend([] {
    for (int64_t length = 0; length <= 1100; ++length) {
      check_cast(Array(pick(float_types), {length}, random_values(length)), pick(float_types));
    }
    for (const Layout from : layouts) {
      const Array x(pick(float_types), {131, 2, 70}, random_values(int64_t{131} * 140), from);
      for (const Layout to : layouts) check_cast(x, pick(float_types), to);
    }
  });
}

TEST_CASE("cast: a transpose of several rectangles") {
  on_each_backend([] {
    for (const DType dtype : float_types) {
      check_cast(Array(dtype, {131, 1100}, random_values(int64_t{131} * 1100), Layout::transposed),
                 DType::float32);
    }
  });
}

TEST_CASE("copy: broadcasts, and transposes a matrix onto itself") {
  on_each_backend([] {
    const Array out(DType::float16, {2, 2});
    copy(Array(DType::float32, {2}, {1, 2}), out);
    expect_same(out.read(), {1, 2, 1, 2});
    copy(View(out.view.data, DType::float16, {2, 2}, {1, 2}, device()), out);
    expect_same(out.read(), {1, 1, 2, 2});
  });
}

}  // namespace
}  // namespace onepass::test
