// softmax, log_softmax, the token functions, weighted logsumexp, and the gradients.
#include "harness.h"

namespace onepass::test {
namespace {

// An array (outer, length, width), whose rows run along the middle axis.
struct Shape {
  int64_t outer, length, width;

  [[nodiscard]] Dims dims() const { return {outer, length, width}; }
  [[nodiscard]] int64_t rows() const { return outer * width; }
  [[nodiscard]] int64_t size() const { return rows() * length; }
  [[nodiscard]] int64_t at(int64_t row, int64_t i) const {
    return (row / width * length + i) * width + row % width;
  }
  [[nodiscard]] Values row(const Values& values, int64_t index) const {
    Values result(length);
    for (int64_t i = 0; i < length; ++i) result[i] = values[at(index, i)];
    return result;
  }
};

Values log_softmax_of(Values row, double temperature = 1) {
  const double top = row.empty() ? 0 : std::ranges::max(row);
  for (double& value : row) value = (value - top) / temperature;
  const double total = logsumexp_of(row);
  for (double& value : row) value -= total;
  return row;
}

// `size` is that of the terms whose rounding the result may carry.
Tolerance tolerance_for(const Array& out, double size) {
  const double unit = out.view.dtype == DType::float64 ? 1e-14 : 4e-6;
  return {.ulps = 0.5, .relative = unit, .absolute = unit * size + 1e-37};
}

Values with_masked(Values values) {
  for (size_t i = 5; i < values.size(); i += 37) values[i] = -inf;
  return values;
}

void check_softmax(const Shape& shape, DType dtype, Layout layout) {
  INFO(text(dtype, shape.dims(), " in layout ", static_cast<int>(layout)));
  const Values numbers = random_values(shape.size());
  const Array x(dtype, shape.dims(), shape.length > 1 ? with_masked(numbers) : numbers, layout);
  const Array grad(dtype, shape.dims(), random_values(shape.size(), 0.5), layout);
  const Array row_grad(dtype, {shape.outer, shape.width}, random_values(shape.rows()), layout);
  const DType wide = std::max(dtype, DType::float32);
  const Array out(random_int(0, 1) == 0 ? dtype : wide, shape.dims(),
                  random_int(0, 3) == 0 ? pick(layouts) : layout);
  // Fills in the expected values from formula(row, i, the row's log_softmax).
  std::vector<Values> logs(shape.rows());
  for (int64_t row = 0; row < shape.rows(); ++row)
    logs[row] = log_softmax_of(shape.row(x.values, row));
  const auto expect = [&](double size, const auto& formula) {
    Values expected(shape.size());
    for (int64_t row = 0; row < shape.rows(); ++row) {
      for (int64_t i = 0; i < shape.length; ++i)
        expected[shape.at(row, i)] = formula(row, shape.at(row, i), logs[row][i]);
    }
    expect_near(out, expected, tolerance_for(out, size));
    return expected;
  };
  softmax(x, 1, out);
  const Array p(dtype, shape.dims(),
                expect(0, [](int64_t, int64_t, double log) { return std::exp(log); }), layout);
  log_softmax(x, -2, out);
  const Array log_p(dtype, shape.dims(),
                    expect(1, [](int64_t, int64_t, double log) { return log; }), layout);
  logsumexp_backward(x, row_grad, {1}, out);
  expect(0, [&](int64_t row, int64_t, double log) { return row_grad.values[row] * std::exp(log); });

  Values dots(shape.rows()), sums(shape.rows());
  for (int64_t row = 0; row < shape.rows(); ++row) {
    for (int64_t i = 0; i < shape.length; ++i) {
      dots[row] += p.values[shape.at(row, i)] * grad.values[shape.at(row, i)];
      sums[row] += grad.values[shape.at(row, i)];
    }
  }
  softmax_backward(p, grad, 1, out);
  expect(0.1, [&](int64_t row, int64_t i, double) {
    return p.values[i] * (grad.values[i] - dots[row]);
  });
  log_softmax_backward(log_p, grad, 1, out);
  expect(1, [&](int64_t row, int64_t i, double) {
    return grad.values[i] - std::exp(log_p.values[i]) * sums[row];
  });
}

void check_tokens(int64_t rows, int64_t classes, DType dtype, Layout layout) {
  INFO(text(dtype, " logits (", rows, ", ", classes, ") in layout ", static_cast<int>(layout)));
  TokenOptions options{.temperature = pick(std::array{1.0, 0.7, 2.0}),
                       .entropy = random_int(0, 2) > 0,
                       .total = random_int(0, 2) == 0};
  const Values numbers = random_values(rows * classes);
  const Array logits(dtype, {rows, classes},
                     options.total || classes == 1 ? numbers : with_masked(numbers), layout);
  const bool has_weights = options.total && random_int(0, 1) == 0;
  const Array weights(DType::float32, {classes},
                      has_weights ? random_values(classes, 0.5) : Values(classes, 1));
  if (has_weights) options.weights = weights;
  Values chosen(rows);
  for (double& label : chosen)
    label = random_int(0, 4) == 0 ? -100 : static_cast<double>(random_int(0, classes - 1));
  const Array labels(random_int(0, 1) == 0 ? DType::int32 : DType::int64, {rows}, chosen, layout);
  const DType wide = std::max(dtype, DType::float32);
  Values upstream = random_values(3 * rows, 0.5);
  if (!options.entropy) std::fill_n(upstream.begin() + rows, rows, 0);
  upstream.resize((options.total ? 3 : options.entropy ? 2 : 1) * rows);
  const Array grad(wide, {std::ssize(upstream) / rows, rows}, upstream);

  Values planes(3 * rows), gradient(rows * classes);
  upstream = grad.values;
  upstream.resize(3 * rows);
  for (int64_t row = 0; row < rows; ++row) {
    if (chosen[row] < 0) continue;
    const Values logs =
        log_softmax_of(Shape{rows, classes, 1}.row(logits.values, row), options.temperature);
    const auto plog = [&](int64_t i) { return logs[i] == -inf ? 0 : std::exp(logs[i]) * logs[i]; };
    double entropy = 0, weight = 0;
    for (int64_t i = 0; i < classes; ++i) {
      entropy -= plog(i);
      weight += weights.values[i];
      if (options.total) planes[2 * rows + row] += weights.values[i] * logs[i];
    }
    const auto label = static_cast<int64_t>(chosen[row]);
    planes[row] = logs[label];
    planes[rows + row] = options.entropy ? entropy : 0;
    for (int64_t i = 0; i < classes; ++i) {
      const double p = std::exp(logs[i]);
      gradient[row * classes + i] = (upstream[row] * ((i == label ? 1 : 0) - p) -
                                     upstream[rows + row] * (plog(i) + p * entropy) +
                                     upstream[2 * rows + row] * (weights.values[i] - weight * p)) /
                                    options.temperature;
    }
  }
  const Array alone(wide, {rows}), statistics(wide, {token_statistic_count, rows}),
      out(dtype, {rows, classes}, pick(layouts));
  token_logprobs(logits, labels, {options.temperature}, alone);
  expect_near(alone, Values(planes.begin(), planes.begin() + rows), tolerance_for(alone, 1));
  token_statistics(logits, labels, options, statistics);
  const Values got = statistics.read();
  const double unit = tolerance_for(alone, 1).relative;
  for (int64_t i = 0; i < 3 * rows; ++i) {
    const double size =
        i < 2 * rows ? 10 + std::abs(planes[i]) : 30.0 * static_cast<double>(classes);
    REQUIRE_MESSAGE((got[i] == planes[i] || std::abs(got[i] - planes[i]) <= unit * size),
                    text(i, ": ", got[i], " ", planes[i]));
  }
  token_statistics_backward(logits, labels, options, statistics, grad, out);
  expect_near(out, gradient, tolerance_for(out, options.total ? 20 : 4));
}

TEST_CASE("softmax and tokens: every length from 0 to 1100") {
  on_each_backend([] {
    for (int64_t length = 0; length <= 1100; ++length) {
      const Layout layout = length % 3 == 0 ? pick(layouts) : Layout::dense;
      if (length < 140 || length % 2 == 0) check_softmax({2, length, 1}, pick(float_types), layout);
      if (length > 0 && (length < 140 || length % 2 == 1))
        check_tokens(3, length, pick(float_types), layout);
    }
  });
}

TEST_CASE("softmax and tokens: many rows, long rows and other axes") {
  const Shape shapes[] = {{3000, 8, 1},   {40, 1000, 1}, {5, 4096, 1},  {3, 20001, 1},
                          {1, 140001, 1}, {3, 21, 300},  {1, 3000, 5},  {900, 33, 1},
                          {50, 1001, 1},  {700, 10, 4},  {2, 150, 257}, {1, 700, 70}};
  on_each_backend([&] {
    for (const Shape& shape : shapes) {
      for (const DType dtype : float_types) {
        check_softmax(shape, dtype,
                      pick(std::array{Layout::dense, Layout::offset, Layout::sliced}));
        check_tokens(shape.rows(), shape.length, dtype,
                     shape.width > 1 ? Layout::transposed : Layout::dense);
      }
    }
  });
}

TEST_CASE("softmax and tokens: long rows across any width, in any two layouts") {
  on_each_backend([] {
    for (const int64_t width : {2, 3, 7, 8, 12, 31, 33, 48, 64, 100, 530}) {
      for (const int64_t elements : {400, 9000, 70000}) {
        const Shape shape{random_int(1, 2), elements / width + random_int(1, 9), width};
        check_softmax(shape, pick(float_types),
                      random_int(0, 2) > 0 ? Layout::dense : pick(layouts));
        check_tokens(width, shape.length, pick(float_types), Layout::transposed);
      }
    }
    for (int64_t length = 1; length <= 9; ++length) {
      check_softmax({700, length, 1}, pick(float_types), Layout::dense);
      check_softmax({3, length, 300}, pick(float_types), Layout::dense);
    }
  });
}

TEST_CASE("softmax: results whose axes lie in another order") {
  on_each_backend([] {
    for (const Shape& shape : {Shape{20, 90, 22}, Shape{300, 3, 41}, Shape{35, 200, 5}}) {
      for (int round = 0; round < 4; ++round)
        check_softmax(shape, pick(float_types), Layout::shuffled);
    }
  });
}

TEST_CASE("softmax and tokens: sums of rows too long to be held do not drift") {
  on_each_backend([] {
    check_softmax({2, 1000003, 1}, DType::float32, Layout::dense);
    check_tokens(2, 1000003, DType::float32, Layout::dense);
    check_softmax({1, 1000003, 2}, DType::float32, Layout::dense);
    check_tokens(2, 1000003, DType::float32, Layout::transposed);
  });
}

TEST_CASE("softmax: special values, and in place") {
  on_each_backend([] {
    const Values rows{-inf, -inf, 0, 0, inf, 1, nan, 1, -1e9, -1e9, -inf, 3};
    const Array x(DType::float32, {6, 2}, rows), out(DType::float32, {6, 2});
    const double half = -std::log(2.0);
    log_softmax(x, 1, out);
    expect_near(out, {nan, nan, half, half, nan, nan, nan, nan, half, half, -inf, 0}, {.ulps = 2});
    logsumexp_backward(x, Array(DType::float32, {6}, {0, 1, 1, 1, 1, 1}), {1}, out);
    expect_near(out, {0, 0, 0.5, 0.5, nan, 0, nan, nan, 0.5, 0.5, 0, 1}, {});
    softmax(x, 1, x);
    expect_near(x, {nan, nan, 0.5, 0.5, nan, nan, nan, nan, 0.5, 0.5, 0, 1}, {});
  });
}

TEST_CASE("softmax and tokens: a row's bits depend on neither batch nor address") {
  on_each_backend([] {
    for (const int64_t length : {7, 64, 100, 1001, 4099, 50257}) {
      const Values values = random_values((length > 5000 ? 70 : 3) * length),
                   last(values.end() - length, values.end());
      const auto run = [&](const Values& part, Layout layout) {
        const int64_t rows = std::ssize(part) / length;
        const Array x(DType::bfloat16, {rows, length}, part, layout),
            out(DType::float32, {rows, length}), picked(DType::float32, {rows});
        softmax(x, 1, out);
        token_logprobs(x, Array(DType::int64, {rows}, Values(rows, 3)), {}, picked);
        Values result = out.read();
        result.push_back(picked.read().back());
        return Values(result.end() - length - 1, result.end());
      };
      expect_same(run(values, Layout::offset), run(last, Layout::dense));
      expect_same(run(values, Layout::sliced), run(last, Layout::dense));
    }
  });
}

TEST_CASE("softmax and tokens: the same bits on any number of threads") {
  on_each_backend([] {
    constexpr int64_t length = 150001;
    const int threads = num_threads();
    const Array labels(DType::int64, {2}, {-100, length - 1});
    const auto run = [&](const Array& x, int count) {
      set_num_threads(count);
      const Array out(DType::float32, {2, length}),
          numbers(DType::float32, {token_statistic_count, 2});
      softmax(x, 1, out);
      Values all = out.read();
      token_statistics(x, labels, {.entropy = true}, numbers);
      token_statistics_backward(x, labels, {}, numbers, Array(DType::float32, {2, 2}, {1, 2, 3, 4}),
                                out);
      for (const Array* array : {&numbers, &out})
        std::ranges::copy(array->read(), std::back_inserter(all));
      return all;
    };
    for (const Layout layout : {Layout::dense, Layout::transposed}) {
      const Array x(DType::float32, {2, length}, random_values(2 * length), layout);
      expect_same(run(x, 5), run(x, 1));
    }
    set_num_threads(threads);
  });
}

TEST_CASE("tokens: nearly all masked, and labels out of range") {
  on_each_backend([] {
    Values values(20000, -inf), gradient(20000);
    values[19998] = values[19999] = 3;
    gradient[19998] = -(gradient[19999] = 0.5);
    const Array logits(DType::float32, {20000}, values), label(DType::int64, {}, {19999});
    const Array statistics(DType::float32, {token_statistic_count}), out(DType::float32, {20000});
    token_statistics(logits, label, {.entropy = true}, statistics);
    expect_near(statistics, {-std::log(2.0), std::log(2.0), 0, 3, std::log(2.0), 0}, {.ulps = 2});
    token_statistics_backward(logits, label, {}, statistics, Array(DType::float32, {2}, {1, 0}),
                              out);
    expect_near(out, gradient, {.ulps = 2});

    const Array zeros(DType::float32, {3, 2}, Values(6)), labels(DType::int64, {3}, {0, 2, -1}),
        picked(DType::float32, {3});
    expect_error(ErrorCode::value, "token_logprobs: temperature must be positive",
                 [&] { token_logprobs(zeros, labels, {0}, picked); });
    expect_error(ErrorCode::value, "token_logprobs: labels must have shape (3,), got ()",
                 [&] { token_logprobs(zeros, label, {}, picked); });
    if (device().type == DeviceType::cpu) {
      return expect_error(ErrorCode::value, "token_logprobs: label 1 is 2, but there are 2 classes",
                          [&] { token_logprobs(zeros, labels, {}, picked); });
    }
    token_logprobs(zeros, labels, {}, picked);
    expect_near(picked, {-std::log(2.0), nan, nan}, {.ulps = 2});
  });
}

TEST_CASE("weighted logsumexp: signs, and weights of 0 that hide anything") {
  on_each_backend([] {
    for (const DType dtype : {DType::float32, DType::float64}) {
      const Array x(dtype, {4, 3}, {0, 1, nan, 0, 1, inf, 2, 2, 1000, 5, 5, 5});
      const Array b(dtype, {4, 3}, {1, 2, 0, 1, -1, 0, 1, -1, 0, 0, 0, 0});
      const Array out(dtype, {2, 4});
      const double e = std::numbers::e;
      weighted_logsumexp(x, b, {1}, true, out);
      expect_near(out, {std::log(1 + 2 * e), std::log(e - 1), -inf, -inf, 1, -1, 0, 0},
                  {.ulps = 8});
      weighted_logsumexp(x, b, {1}, false, out);
      expect_near(out, {std::log(1 + 2 * e), nan, -inf, -inf, 1, -1, 0, 0}, {.ulps = 8});

      const Array wide(dtype, {300, 20}, random_values(6000)), sums(dtype, {2, 20});
      weighted_logsumexp(wide, Array(dtype, {}, {-1}), {0}, true, sums);
      Values expected(40, -1);
      for (int i = 0; i < 20; ++i)
        expected[i] = logsumexp_of(Shape{1, 300, 20}.row(wide.values, i));
      expect_near(sums, expected, {.ulps = 8});

      const Array many(dtype, {7, 3001}, random_values(int64_t{7} * 3001), Layout::sliced),
          both(dtype, {2});
      weighted_logsumexp(many, Array(dtype, {}, {2}), {0, 1}, false, both);
      expect_near(both, {logsumexp_of(many.values) + std::log(2.0), 1}, {.ulps = 4});
      weighted_logsumexp(Array(dtype, {0}, Values()), Array(dtype, {}, {2}), {0}, false, both);
      expect_same(both.read(), {-inf, 0});
    }
  });
}

}  // namespace
}  // namespace onepass::test
