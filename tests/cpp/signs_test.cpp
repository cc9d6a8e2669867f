#include "harness.h"

namespace onepass::test {
namespace {

void check_round_trip(const Dims& shape, DType dtype, Layout layout, Layout bits_layout) {
  const int64_t count = View(nullptr, dtype, shape).size();
  INFO(text(dtype, shape, " in layout ", static_cast<int>(layout)));
  Values values = random_values(count);
  const double tiny = ulp(dtype, 0);
  for (int64_t i = 0; i < count; i += 5)
    values[i] = pick(std::array{0.0, -0.0, nan, -nan, inf, -inf, tiny, -tiny});
  const Array x(dtype, shape, values, layout);
  Values bytes(ceil_div(count, 8)), signs(count);
  for (int64_t i = 0; i < count; ++i) {
    if (!(x.values[i] < 0)) bytes[i / 8] += 0x80 >> i % 8;
    signs[i] = round_to(dtype, x.values[i] < 0 ? -0.3 : 0.3);
  }

  const Array bits(DType::uint8, {std::ssize(bytes)}, bits_layout);
  pack_signs(x, bits);
  expect_same(bits.read(), bytes);
  const Array out(dtype, shape, layout);
  unpack_signs(Array(DType::uint8, {std::ssize(bytes)}, bytes, bits_layout), 0.3, out);
  expect_same(out.read(), signs);
}

TEST_CASE("signs: zeros give 1, and the first element is the top bit") {
  on_each_backend([] {
    const Array bits(DType::uint8, {1});
    pack_signs(Array(DType::float32, {8}, {0, -0.0, -2, 3, -1, -1, -1, 5}), bits);
    expect_same(bits.read(), {0xD1});
  });
}

TEST_CASE("signs: every length from 0 to 1100") {
  on_each_backend([] {
    for (int64_t length = 0; length <= 1100; ++length) {
      check_round_trip({length}, pick(float_types), length % 3 == 0 ? pick(layouts) : Layout::dense,
                       Layout::offset);
    }
  });
}

TEST_CASE("signs: every dtype and layout") {
  on_each_backend([] {
    for (const DType dtype : float_types) {
      for (const Layout layout : layouts)
        check_round_trip({3, 5, 1031}, dtype, layout, pick(layouts));
    }
    check_round_trip({(1 << 21) + 3}, DType::float64, Layout::offset, Layout::dense);
  });
}

TEST_CASE("signs: packing into the input's own memory") {
  on_each_backend([] {
    const Array x(DType::float32, {100000}, Values(100000, 1));
    const View bits(x.view.data + 200000, DType::uint8, {12500}, device());
    pack_signs(x, bits);
    unpack_signs(bits, 2, x);
    expect_same(x.read(), Values(100000, 2));
  });
}

}  // namespace
}  // namespace onepass::test
