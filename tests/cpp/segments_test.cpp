#include "core/layout.h"
#include "groups.h"

namespace onepass::test {
namespace {

// The forward and backward pass of one of the three functions.
void check_function(int function, const Array& values, const Groups& groups, const Values& index,
                    int64_t segments, Layout layout) {
  INFO(text("function ", function, ", groups of type ", groups.index()));
  const DType dtype = values.view.dtype;
  const Dims& shape = values.view.shape;
  const size_t width = drop_axes(values, 1).size();
  const Values logs = log_softmax_in(values.values, index);
  const Array out(random_int(0, 3) == 0 ? std::max(dtype, DType::float32) : dtype, shape, layout);
  Values expected(logs.size());
  if (function == 2) {
    Dims totals_shape = shape;
    totals_shape[0] = segments;
    const Array totals(dtype, totals_shape, layout),
        grad(dtype, totals_shape, random_values(totals.view.size()), layout);
    Values sums(totals.view.size(), -inf);
    for_each_group(index, width, [&](double label, size_t column, const auto& places) {
      const size_t slot = static_cast<size_t>(label) * width + column;
      const double total = sums[slot] = logsumexp_of(values_at(values.values, places));
      for (const size_t i : places) {
        const double share = total == -inf                            ? 0
                             : total == inf && values.values[i] < inf ? 0
                                                                      : std::exp(logs[i]);
        expected[i] = grad.values[slot] * share;
      }
    });
    segment_logsumexp(values, groups, totals);
    expect_within(totals, sums, 1);
    segment_logsumexp_backward(values, grad, groups, out);
    return expect_within(out, expected);
  }

  const bool log = function == 1;
  (log ? segment_log_softmax : segment_softmax)(values, groups, out, {});
  expect_within(out, log ? logs : exp_of(logs), log ? 1 : 0);
  const Array y(dtype, shape, log ? logs : exp_of(logs), layout),
      grad(dtype, shape, random_values(std::ssize(logs), 0.5), layout);
  for_each_group(index, width, [&](double, size_t, const auto& places) {
    double sum = 0;
    for (const size_t i : places) sum += grad.values[i] * (log ? 1 : y.values[i]);
    for (const size_t i : places) {
      expected[i] =
          log ? grad.values[i] - std::exp(y.values[i]) * sum : y.values[i] * (grad.values[i] - sum);
    }
  });
  const Array& target = random_int(0, 3) == 0 ? grad : out;
  (log ? segment_log_softmax_backward : segment_softmax_backward)(y, grad, groups, target, {});
  expect_within(target, expected, log ? 2 + std::sqrt(index.size()) / 10 : 0.5);
}

void check_segments(const Dims& shape, int kind, DType dtype, Layout layout) {
  INFO(text(dtype, shape, ", groups of kind ", kind, ", layout ", static_cast<int>(layout)));
  const Values ptr = random_pointers(shape[0], kind);
  const int64_t count = std::ssize(ptr) - 1;
  Values index = index_for(ptr);
  Values numbers = random_values(View(nullptr, dtype, shape).size());
  for (size_t i = 0; i < numbers.size(); i += 37) numbers[i] = -inf;
  if (!numbers.empty() && random_int(0, 3) == 0)
    numbers[random_int(0, std::ssize(numbers) - 1)] = pick(std::array{inf, nan});
  const Array values(dtype, shape, numbers, layout);
  const auto check = [&](const Groups& groups) {
    check_function(static_cast<int>(random_int(0, 2)), values, groups, index, count, layout);
  };
  const auto either = [](const Groups& first, const auto& second) {
    return random_int(0, 2) > 0 ? first : Groups(second());
  };
  const Array pointers = index_array(ptr, layout);
  check(
      either(ByPtr{pointers, count, kind % 2 == 0}, [&] { return Segments::from_ptr(pointers); }));

  if (random_int(0, 3) > 0) std::ranges::shuffle(index, generator());
  const Array labels = index_array(index, layout);
  check(either(ByIndex{labels, count, kind % 2 == 0},
               [&] { return Segments::from_index(labels, count); }));

  // Segments so far apart that no table could hold them.
  Values far = index;
  for (double& label : far) label *= kind % 2 == 0 ? 1 : 1000;
  segment_softmax(values, ByIndex{index_array(far, layout)}, values);
  expect_within(values, exp_of(log_softmax_in(values.values, index)));
}

TEST_CASE("segments: every length from 0 to 1100") {
  on_each_backend([] {
    for (int length = 0; length <= 1100; ++length)
      check_segments({length}, length, pick(float_types), Layout::dense);
  });
}

TEST_CASE("segments: groups of every kind, across tiles, with several heads") {
  const Dims shapes[] = {{70001},   {8192},       {12800},    {9000, 2}, {6000, 3},    {4096, 8},
                         {800, 16}, {1500, 3, 3}, {9000, 16}, {700, 17}, {300, 2, 70}, {5, 0}};
  on_each_backend([&] {
    for (const Dims& shape : shapes) {
      for (int kind = 0; kind < 7; ++kind) {
        check_segments(shape, kind, pick(float_types), pick(layouts));
        if (shape[0] < 10000) check_segments(shape, kind, pick(float_types), Layout::dense);
      }
    }
  });
}

TEST_CASE("segments: sums of a million entries do not drift") {
  on_each_backend([] {
    constexpr int64_t entries = 1 << 20;
    Values numbers(entries, -25.3), index(entries, 1);
    numbers[7] = index[9] = 0;
    const Array values(DType::float32, {entries}, numbers), out(DType::float32, {2});
    const double small = values.values[0];
    segment_logsumexp(values, ByIndex{index_array(index), 2}, out);
    expect_near(out, {small, std::log1p((entries - 2) * std::exp(small))}, {.absolute = 2e-7});
    segment_sum(values, ByIndex{index_array(index), 2}, out);
    expect_within(out, {small, (entries - 2) * small});
    segment_sum(values, ByPtr{index_array({0, 0, entries})}, out);
    expect_within(out, {0, (entries - 1) * small});
    check_segments({entries / 8, 9}, 4, DType::float32, Layout::dense);
  });
}

TEST_CASE("segments: a gradient keeps its precision beside far larger ones") {
  on_each_backend([] {
    const Array y(DType::float32, {4}, {0.25, 0.5, 0.75, 0.5}), out(DType::float32, {4});
    const Array grad(DType::float32, {4}, {0x1p100, 0x1p-100, 0, 0});
    segment_softmax_backward(y, grad, ByIndex{index_array({0, 1, 0, 1}), 2}, out);
    expect_same(out.read(), {0x3p96, 0x1p-102, -0x3p96, -0x1p-102});
  });
}

TEST_CASE("segment_softmax: known answers") {
  on_each_backend([] {
    const Array out(DType::float32, {3});
    segment_softmax(Array(DType::float32, {3}, {90, -200, -201}), ByIndex{index_array({0, 1, 1})},
                    out);
    expect_near(out, {1, 0.731059, 0.268941}, {.absolute = 1e-6});
    const Array far(DType::int64, {3}, {0x1p60, 5, 0x1p60});
    segment_softmax(Array(DType::float32, {3}, {-1e9, -inf, -1e9}), ByIndex{far}, out);
    expect_same(out.read(), {0.5, nan, 0.5});

    const Array totals(DType::float32, {4});
    segment_logsumexp(Array(DType::float32, {3}, {-inf, 2, nan}),
                      ByIndex{index_array({0, 2, 3}), 4}, totals);
    expect_same(totals.read(), {-inf, -inf, 2, nan});

    const Array zeros(DType::float16, {5000}, Values(5000));
    segment_softmax(zeros, ByPtr{index_array({0, 5000})}, zeros);
    expect_near(zeros, Values(5000, 0.0002), {});
  });
}

TEST_CASE("segment_softmax: the same bits on any number of threads") {
  on_each_backend([] {
    const int threads = num_threads();
    // Few groups leave room for a table for each thread; with many, threads share one or two.
    for (const auto& [count, width] : {std::pair{100, 1}, {22000, 2}, {90000, 1}}) {
      const Dims shape{90000, width};
      Values index(shape[0]);
      for (double& label : index) label = static_cast<double>(random_int(0, count - 1));
      const Array groups = index_array(index, pick(layouts));
      const Array values(DType::float32, shape, random_values(shape[0] * shape[1]));
      const auto both_passes = [&](int sharers) {
        set_num_threads(sharers);
        const Array out(DType::float32, shape);
        segment_softmax(values, ByIndex{groups}, out);
        expect_within(out, exp_of(log_softmax_in(values.values, index)));
        segment_softmax_backward(out, values, ByIndex{groups}, out);
        return out.read();
      };
      const Values one = both_passes(1);
      expect_same(both_passes(5), one);
    }
    set_num_threads(threads);
  });
}

TEST_CASE("Segments: outlive their arrays, and say what does not fit") {
  on_each_backend([] {
    const Segments segments = Segments::from_index(index_array({2, 0, 2}));
    CHECK(segments.entries == 3);
    CHECK(segments.count == 3);
    const Array values(DType::float32, {3}, {1, 5, 1}), two(DType::float32, {2}, {0, 0});
    segment_softmax(values, segments, values);
    expect_same(values.read(), {0.5, 1, 0.5});
    expect_error(ErrorCode::value, "segment_softmax: segments has length 3, but values has 2",
                 [&] { segment_softmax(two, segments, two); });
    expect_error(ErrorCode::value, "segment_logsumexp: out must have shape (3,), got (2,)",
                 [&] { segment_logsumexp(values, segments, two); });
    expect_error(ErrorCode::value, "Segments.from_ptr: ptr[1] is 7, past the end",
                 [&] { Segments::from_ptr(index_array({0, 7, 3})); });
    expect_error(ErrorCode::value, "Segments.from_index: index[1] is 2, but must be less than 2",
                 [&] { Segments::from_index(index_array({0, 2}), 2); });
  });
}

TEST_CASE("segments: the scratch that a dry call asks for serves any order of the entries") {
  on_each_backend([] {
    constexpr int64_t entries = 9000;
    const Array values(DType::float32, {entries, 2}, random_values(2 * entries)),
        out(DType::float32, {entries, 2});
    for (const int64_t step : {0, 1, 7, 7001}) {
      Values index(entries);
      for (int64_t i = 0; i < entries; ++i)
        index[i] = static_cast<double>(i * step % (step < 100 ? entries : entries * entries / 9));
      const Array labels = index_array(index);
      size_t bytes = 0;
      Context context;
      context.scratch_needed = &bytes;
      segment_softmax(values, ByIndex{labels}, out, context);
      const Array scratch(DType::uint8, {static_cast<int64_t>(bytes)});
      context.scratch_needed = nullptr;
      context.scratch = {scratch.view.data, bytes};
      segment_softmax(values, ByIndex{labels}, out, context);
      expect_within(out, exp_of(log_softmax_in(values.values, index)));
    }
  });
}

}  // namespace
}  // namespace onepass::test
