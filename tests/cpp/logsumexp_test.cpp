#include "harness.h"

namespace onepass::test {
namespace {

Values reference(const Values& values, const Dims& shape, const Dims& axes) {
  const Dims kept = logsumexp_shape(shape, axes, true);
  std::vector<Values> groups(View(nullptr, DType::float32, kept).size());
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    int64_t group = 0;
    for (int64_t axis = shape.size() - 1, rest = i, scale = 1; axis >= 0; --axis) {
      const auto a = static_cast<int>(axis);
      group += rest % shape[a] % kept[a] * scale;
      rest /= shape[a];
      scale *= kept[a];
    }
    groups[group].push_back(values[i]);
  }
  Values result;
  for (const Values& group : groups) result.push_back(logsumexp_of(group));
  return result;
}

Tolerance tolerance_for(DType output) {
  return {.ulps = output < DType::float32 ? 0.51 : 2,
          .absolute = output == DType::float64 ? 4e-15 : 2e-6};
}

void check(const Array& x, const Dims& axes, DType out_type, Layout out_layout = Layout::dense) {
  INFO(text(x.view.dtype, x.view.shape, " with strides ", x.view.byte_strides, " over ", axes));
  const Array out(out_type, logsumexp_shape(x.view.shape, axes), out_layout);
  logsumexp(x, axes, out);
  expect_near(out, reference(x.values, x.view.shape, axes), tolerance_for(out_type));
}

void check_random(DType dtype, const Dims& shape, const Dims& axes, Layout layout = Layout::dense) {
  const Array x(dtype, shape, random_values(View(nullptr, dtype, shape).size()), layout);
  check(x, axes, std::max(dtype, DType::float32));
}

TEST_CASE("logsumexp: every length from 0 to 1100") {
  on_each_backend([] {
    for (int64_t length = 0; length <= 1100; ++length) {
      for (const DType dtype : float_types) {
        if (length > 140 && dtype != float_types[length / 4 % 4]) continue;
        check_random(dtype, {3, length}, {1}, length % 3 == 0 ? Layout::offset : Layout::dense);
      }
    }
  });
}

TEST_CASE("logsumexp: shapes that take each method, in each dtype") {
  const Dims shapes[] = {{9001, 2, 1},  {3001, 7, 1},  {700, 20, 1}, {300, 64, 1},  {70, 1000, 1},
                         {3, 50257, 1}, {2, 70000, 1}, {1, 2, 9001}, {1, 5, 4096},  {1, 4200, 40},
                         {1, 37, 2500}, {1, 70001, 3}, {2, 9000, 2}, {3, 1500, 20}, {900, 4, 3},
                         {300, 16, 2},  {90, 100, 5},  {40, 50, 50}, {30, 16, 64},  {50, 300, 1},
                         {9, 129, 1},   {500, 9, 1},   {3, 2, 1027}, {700, 3, 8},   {20, 333, 3},
                         {2, 600, 257}};
  on_each_backend([&] {
    for (const Dims& shape : shapes) {
      for (const DType dtype : float_types) check_random(dtype, shape, {1});
    }
  });
}

TEST_CASE("logsumexp: several axes that cannot be merged") {
  on_each_backend([] {
    for (const DType dtype : {DType::bfloat16, DType::float64}) {
      check_random(dtype, {5, 7, 600}, {0, 2});
      check_random(dtype, {900, 5, 7}, {0, 2});
      check_random(dtype, {3, 600, 24}, {0, 1}, Layout::sliced);
      check_random(dtype, {40, 6, 33}, {0}, Layout::sliced);
      check_random(dtype, {4, 9, 1100}, {0, 1, 2}, Layout::sliced);
    }
  });
}

TEST_CASE("logsumexp: random shapes, axes, layouts, dtypes and special values") {
  on_each_backend([] {
    for (int round = 0; round < 400; ++round) {
      Dims shape, axes;
      int64_t size = 1;
      for (int64_t axis = 0, rank = random_int(0, 4); axis < rank; ++axis) {
        const int64_t longest =
            std::min(pick(std::array<int64_t, 4>{3, 20, 300, 5000}), 20000 / size);
        shape.push_back(random_int(1, std::max<int64_t>(longest, 1)));
        size *= shape.back();
        if (random_int(0, 1) == 1) axes.push_back(round % 2 == 0 ? axis : axis - rank);
      }
      Values values = random_values(size, pick(std::array{0.01, 3.0, 300.0}));
      for (int64_t i = random_int(0, 1) * 3; i > 0; --i)
        values[random_int(0, size - 1)] = pick(std::array{inf, -inf, nan});
      check(Array(pick(float_types), shape, values, pick(layouts)), axes, pick(float_types),
            pick(layouts));
    }
  });
}

TEST_CASE("logsumexp: special values at any place of any length") {
  on_each_backend([] {
    for (const int64_t length : {2, 21, 100, 40000}) {
      const double huge = largest<float>;
      const std::pair<Values, double> rows[] = {
          {{-inf, -inf}, -inf},   {{inf, 1}, inf},       {{nan, inf}, nan},
          {{inf, nan}, nan},      {{inf, inf}, inf},     {{3, 3}, 3 + std::log(2.0)},
          {{-huge, -inf}, -huge}, {{-huge, huge}, huge}, {{-inf, nan}, nan}};
      Values values(std::size(rows) * length, -inf), expected;
      for (const auto& [ends, result] : rows) {
        values[expected.size() * length] = ends[0];
        values[expected.size() * length + length - 1] = ends[1];
        expected.push_back(result);
      }
      for (const Layout layout : {Layout::dense, Layout::transposed, Layout::stepped}) {
        const Array out(DType::float32, {std::ssize(rows)});
        logsumexp(Array(DType::float32, {std::ssize(rows), length}, values, layout), {1}, out);
        expect_near(out, expected, {.ulps = 2});
      }
    }
  });
}

TEST_CASE("logsumexp: a row's bits depend on neither batch, address nor threads") {
  on_each_backend([] {
    const int threads = num_threads();
    for (const int64_t length : {2, 5, 8, 16, 20, 33, 64, 100, 1000, 1024, 4099, 40000, 70001}) {
      for (const DType dtype : float_types) {
        const int64_t rows = length > 5000 ? 3 : 37;
        const DType wide = std::max(dtype, DType::float32);
        const Values values = random_values(rows * length);
        const auto run = [&](int64_t first, int64_t count, Layout layout) {
          const Values part(values.begin() + first * length,
                            values.begin() + (first + count) * length);
          const Array out(wide, {count});
          logsumexp(Array(dtype, {count, length}, part, layout), {1}, out);
          return out.read();
        };
        INFO(text(dtype, " rows of ", length));
        set_num_threads(1);
        const Values batch = run(0, rows, Layout::dense);
        set_num_threads(3);
        expect_same(run(0, rows, Layout::offset), batch);
        expect_same(run(0, rows, Layout::sliced), batch);
        expect_same(run(rows - 1, 1, Layout::dense), {batch.back()});
      }
    }
    set_num_threads(threads);
  });
}

TEST_CASE("logsumexp: sums do not drift with length") {
  on_each_backend([] {
    // One dominant value, and equal small ones whose rounding errors would all point one way.
    Values values(3 << 20, -0.1);
    values[0] = values[1] = values[2] = 0;
    check(Array(DType::float32, {3 << 20}, values), {0}, DType::float32);
    check(Array(DType::float32, {1 << 20, 3}, values), {0}, DType::float32);
    check(Array(DType::float32, {1 << 16, 48}, values), {0}, DType::float32);
  });
}

TEST_CASE("logsumexp: broadcast input, and a result that overlaps the input") {
  on_each_backend([] {
    const Array x(DType::float32, {6}, {1, 2, 3, 4, 5, 6});
    const View repeated(x.view.data, DType::float32, {1000, 6}, {0, 1}, device());
    const Array out(DType::float32, {1, 6});
    logsumexp(repeated, {0}, out);
    Values expected = x.values;
    for (double& value : expected) value += std::log(1000.0);
    expect_near(out, expected, {.ulps = 2});

    const View last_three(x.view.data + 12, DType::float32, {3}, device());
    logsumexp(View(x.view.data, DType::float32, {3, 2}, device()), {1}, last_three);
    expect_near(x, {1, 2, 3, logsumexp_of({1, 2}), logsumexp_of({3, 4}), logsumexp_of({5, 6})},
                {.ulps = 2});
  });
}

}  // namespace
}  // namespace onepass::test
