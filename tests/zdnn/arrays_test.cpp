// The device nnpa, on arrays of the host.
#include <thread>

#include "core/layout.h"
#include "machine.h"

namespace onepass::test {
namespace {

constexpr DType f32 = DType::float32;
const Context on_nnpa{.device = nnpa};

double rounded(double x) { return zdnn_model_decode(zdnn_model_encode(x)); }

Values run(const Chain& chain, const std::vector<Values>& inputs, int result = 0) {
  const Dims shape{std::ssize(inputs[0])};
  std::vector<Operand> operands;
  operands.reserve(inputs.size());
  for (const Values& input : inputs) operands.emplace_back(View(input.data(), shape));
  std::vector<Values> results(chain.results().size(), Values(shape[0]));
  std::vector<View> outs;
  outs.reserve(results.size());
  for (const Values& values : results) outs.emplace_back(values.data(), shape);
  evaluate(chain, operands, outs, on_nnpa);
  return results[result];
}

TEST_CASE("the model's numbers are DLFLOAT16's") {
  const std::pair<double, uint16_t> known[] = {
      {0, 0}, {1, 0x3E00}, {-1.5, 0xBF00}, {8573157376, 0x7FFE}, {0x1.008p-31, 1}};
  for (const auto& [value, cell] : known) {
    CHECK(zdnn_model_encode(value) == cell);
    CHECK(zdnn_model_decode(cell) == value);
  }
  expect_same({rounded(1.0009), rounded(1.001), rounded(1e-10), rounded(9e9), rounded(-inf)},
              {1, 1 + 0x1p-9, 0, nan, nan});
}

TEST_CASE("the 11 operations agree with float64, whole and past the limit of each axis") {
  const Dims shapes[] = {{}, {3, 5}, {32769}, {32769, 1, 1, 2}, {1, 32769, 1, 1}, {1, 1, 32769, 1}};
  for (const Case& own : cases()) {
    for (const Dims& shape : shapes) {
      const Array a(f32, shape, operand_for(own, shape)), b(f32, shape, operand_for(own, shape));
      const Array whole(f32, shape), tiled(f32, shape);
      SplitReport report;
      const Split split{.report = &report};
      const Machine z16;
      own.on_arrays(a, b, whole, {.device = nnpa, .split = &split});
      CHECK(report.tiles == 1);
      expect_rounded(own, a.values, b.values, whole.read());

      const Machine small(100, 2);
      own.on_arrays(a, b, tiled, {.device = nnpa, .split = &split});
      CHECK(report.tiles > count_of(shape) / 4096 + 1);
      expect_same(tiled.read(), whole.read());
    }
  }
}

TEST_CASE("any dtype, layout, broadcast and limit") {
  const Machine machine(64, 1);
  const std::vector<Case> all = cases();
  for (int trial = 0; trial < 200; ++trial) {
    const Case& own = all[trial % all.size()];
    Dims shape, narrow;
    for (int64_t axis = random_int(1, 6); axis > 0; --axis) {
      shape.push_back(random_int(1, count_of(shape) < 70 ? 70 : 3));
      narrow.push_back(random_int(0, 1) == 0 ? 1 : shape.back());
    }
    const Dims &first = trial % 2 == 0 ? shape : narrow, &second = trial % 2 == 0 ? narrow : shape;
    const Array a(pick(float_types), first, operand_for(own, first), pick(layouts));
    const Array b(pick(float_types), second, operand_for(own, second), pick(layouts));
    const Array out(pick(float_types), shape, pick(layouts));
    const Split split{.max_bytes = pick(std::array{0, 0, 800}), .max_dim = 9 * random_int(0, 1)};
    own.on_arrays(a, b, out, {.device = nnpa, .split = &split});
    Values expected = broadcast(a, shape);
    std::ranges::transform(expected, broadcast(b, shape), expected.begin(),
                           [&](double x, double y) { return rounded(own.exact(x, y)); });
    expect_near(out, expected, {});
  }
}

TEST_CASE("every length up to two rows, and around a page") {
  const Machine machine(64, 1);
  const Case own = cases()[3];
  for (int64_t length = 0; length < 2052; length = length == 130 ? 2046 : length + 1) {
    const Array a(f32, {length}, operand_for(own, {length})), out(f32, {length});
    divide(3.0, a, out, on_nnpa);
    expect_rounded(own, Values(length, 3), a.values, out.read());
  }
}

TEST_CASE("out may be an input, or overlap one") {
  const Machine machine;
  const Split pairs{.max_dim = 2};
  const Context context{.device = nnpa, .split = &pairs};
  Values a{1, 2, 4, 8}, b{1, 1, 1, 1};
  add(View(&a[1], {3}), View(a.data(), {3}), View(&a[1], {3}), context);
  expect_same(a, {1, 3, 6, 12});
  const View x(a.data(), {4}), y(b.data(), {4});
  evaluate(fuse<2>([](Value u, Value v) { return std::array{u + v, u - v}; }), {x, y}, {x, y},
           context);
  expect_same(a, {2, 4, 7, 13});
  expect_same(b, {0, 2, 5, 11});
}

TEST_CASE("a tile is transformed once, fills its pages, and reuses its thread's buffers") {
  const Machine machine(64, 2, 1);
  const Dims shape{3 * 4096, 1};
  const Array a(f32, shape, random_values(count_of(shape))), bias(f32, {1}, {0.25});
  const Array out(f32, shape);
  const Chain chain = fuse<2>([](Value x, Value y) { return tanh(sigmoid(x * 0.5 + y) * x); });
  evaluate(chain, {a, bias}, {out}, on_nnpa);
  CHECK(zdnn_model_count("zdnn_transform_ztensor") == 3 + 2);
  CHECK(zdnn_model_count("zdnn_transform_origtensor") == 3);
  CHECK(zdnn_model_count("cells") == 5 * count_of(shape));
  CHECK(zdnn_model_count("pages") == 5 * 6);
  CHECK(zdnn_model_count("buffers") == 2);
  Values expected = a.values;
  for (double& x : expected) x = std::tanh(x / (1 + std::exp(-x / 2 - 0.25)));
  expect_near(out, expected, {.relative = 0x1p-7});
}

TEST_CASE("tiles run on several threads, and the caller's hears of each in order") {
  const Machine machine(64, 1, 3);
  const Array x(f32, {60, 2048}, Values(60 * 2048, 3)), out(f32, {60, 2048});
  SplitReport report;
  int64_t heard = 0;
  const std::thread::id caller = std::this_thread::get_id();
  const Split split{.report = &report, .progress = [&](int64_t done, int64_t total) {
                      heard +=
                          done == heard + 1 && total == 60 && std::this_thread::get_id() == caller;
                    }};
  zdnn_model_meet(3);
  multiply(x, x, out, {.device = nnpa, .split = &split});
  expect_same(out.read(), Values(60 * 2048, 9));
  CHECK(zdnn_model_count("buffers") == 3);
  CHECK(heard == 60);
  CHECK(report.tiles == 60);
  CHECK(std::min({report.split_seconds, report.compute_seconds, report.merge_seconds}) > 0);
}

TEST_CASE("random chains have the bits of their steps one by one") {
  const Machine machine;
  const std::vector<Case> all = cases();
  using enum Formula;
  constexpr Formula formulas[] = {add, subtract, multiply, divide,  minimum, maximum,
                                  exp, log,      tanh,     sigmoid, relu};
  const Split split{.max_dim = 70};
  for (int trial = 0; trial < 100; ++trial) {
    const Array a(f32, {150}, random_values(150)), b(f32, {150}, random_values(150));
    std::vector<Values> values{a.values, b.values, Values(150, check::clip)};
    for (Values& input : values) std::ranges::transform(input, input.begin(), rounded);
    std::vector<Step> steps{{constant, 0, 0, check::clip}};
    while (steps.size() < 12) {
      const int64_t which = random_int(0, 10);
      Step step{formulas[which], 2, 2};
      while (step.a == 2 && (step.b == 2 || which > 5)) {
        step.a = static_cast<int>(random_int(0, std::ssize(values) - 1));
        if (which <= 5) step.b = static_cast<int>(random_int(0, std::ssize(values) - 1));
      }
      steps.push_back(step);
      Values next(150);
      std::ranges::transform(values[step.a], values[step.b], next.begin(), [&](double x, double y) {
        return std::isnan(x + y) ? nan : rounded(all[which].exact(x, y));
      });
      values.push_back(next);
    }
    const int results[] = {13, static_cast<int>(random_int(0, 12))};
    const Array first(f32, {150}), second(f32, {150});
    evaluate({2, steps, results}, {a, b}, {first, second}, {.device = nnpa, .split = &split});
    expect_near(first, values[results[0]], {});
    expect_near(second, values[results[1]], {});
  }
}

TEST_CASE("roots, powers and derivatives, whose formulas the accelerator lacks") {
  const Machine machine;
  const Values x{0, 4, 9, -4, 0.25}, y{2, 0.5, 9, 2, -1}, ones(5, 1);
  expect_same(run(fuse<1>([](Value v) { return sqrt(v) + 1; }), {x}), {1, 3, 4, nan, 1.5});
  expect_same(run(fuse<1>([](Value v) { return pow(v, -2); }), {y}),
              {0.25, 4, rounded(1.0 / 81), 0.25, 1});
  const Chain power = fuse<2>([](Value a, Value b) { return pow(a, b); });
  expect_same(run(power, {x, y}), {0, 2, rounded(387420489), 16, 4});
  const std::array first{0}, second{1};
  CHECK(run(power.derivative(first, second), {x, y, ones})[0] == 0);
  const Chain larger = fuse<2>([](Value a, Value b) { return maximum(a, b); });
  expect_same(run(larger.derivative(first, first), {x, y, ones}), {0, 1, 0.5, 0, 1});
  const Chain slope = fuse<1>([](Value v) { return relu(v, 6); }).derivative(first, first);
  expect_same(run(slope, {{-1, 3, 7, -1e20, 0}, ones}), {0, 1, 0, nan, 0});
}

TEST_CASE("a chain with many numbers and values gets smaller tiles") {
  const Machine machine(32768, 1 << 20, 1);
  const Chain chain = fuse<1>([](Value x) {
    std::vector<Value> terms;
    for (int i = 1; i <= 100; ++i) terms.push_back(x + i);
    for (const Value& term : terms) x = maximum(x, term);
    return x;
  });
  size_t needed = 0;
  const float value = 0;
  const View large(&value, {1 << 24});
  evaluate(chain, {large}, {large}, {.scratch_needed = &needed, .device = nnpa});
  CHECK(needed < 16 << 20);
  expect_same(run(chain, {{1, 2}}), {101, 102});
}

TEST_CASE("what DLFLOAT16 cannot hold is NaN, and harms no other element") {
  const Machine machine;
  const Values bad{nan, inf, -inf, 9e9, -1e300};
  for (const Case& own : cases()) {
    Values values = bad, expected(bad.size(), nan);
    values.push_back(2);
    expected.push_back(rounded(own.exact(2, 2)));
    const Array x(DType::float64, {6}, values), two(f32, {1}, {2}), out(f32, {6});
    own.on_arrays(x, two, out, on_nnpa);
    expect_same(out.read(), expected);
  }
  const auto tamed = [](auto step) {
    return fuse<2>([&](Value a, Value b) { return minimum(0.5, tanh(step(a, b))) * 0 + 1; });
  };
  expect_same(run(tamed(std::divides()), {{1, 0, 1}, {0, 0, 1}}), {nan, nan, 1});
  expect_same(run(tamed(std::multiplies()), {{1e5, 1, 1}, {1e5, inf, 1}}), {nan, nan, 1});
  expect_same(run(fuse<1>([](Value x) { return log(x); }), {{0, -1, 1}}), {nan, nan, 0});
  expect_same(run(fuse<1>([](Value x) { return exp(x); }), {{23, -23, 0}}), {nan, 0, 1});
  expect_same(run(fuse<1>([](Value x) { return maximum(x, -inf); }), {{1, 2}}), {nan, nan});
  expect_same(run(fuse<1>([](Value x) { return x; }), {{-8573157376, 8573158400, 1e-10}}),
              {-8573157376, nan, 0});
}

TEST_CASE("a mark does not stay for the next tile") {
  const Machine machine(32768, 1 << 20, 1);
  const Split split{.max_dim = 2};
  const Array x(f32, {7}, {nan, 1, 1, 1, 1, 0, 1}), out(f32, {7});
  log(x, out, {.device = nnpa, .split = &split});
  expect_same(out.read(), {nan, 0, 0, 0, 0, nan, 0});
}

TEST_CASE("relu's clip, in and out of DLFLOAT16's range") {
  const Machine machine;
  const Array x(f32, {4}, {-1, 3, 0x1p30, nan}), out(f32, {4});
  const std::pair<std::optional<double>, Values> results[] = {{{}, {0, 3, 0x1p30, nan}},
                                                              {6, {0, 3, 6, nan}},
                                                              {1e20, {0, 3, 0x1p30, nan}},
                                                              {1e-20, {0, 0, 0, nan}}};
  for (const auto& [clip, expected] : results) {
    relu(x, clip, out, on_nnpa);
    expect_same(out.read(), expected);
  }
}

constexpr const char* stages[] = {"zdnn_transform_ztensor", "zdnn_exp",
                                  "zdnn_transform_origtensor"};

TEST_CASE("a range violation that no element accounts for makes its tile NaN") {
  const Split split{.max_dim = 2};
  for (const char* stage : stages) {
    const Machine machine(32768, 1 << 20, 1);
    const Array x(f32, {6}, Values(6, 0)), out(f32, {6});
    zdnn_model_inject(stage, 2, ZDNN_ELEMENT_RANGE_VIOLATION);
    exp(x, out, {.device = nnpa, .split = &split});
    expect_same(out.read(), {1, 1, nan, nan, 1, 1});
  }
}

TEST_CASE("a failure on the third tile is named, and the next call works") {
  const Split split{.max_dim = 2};
  const Context context{.device = nnpa, .split = &split};
  for (const char* stage : stages) {
    for (const int threads : {1, 3}) {
      const Machine machine(32768, 1 << 20, threads);
      const Array x(f32, {200}, Values(200, 0)), out(f32, {200});
      zdnn_model_inject(stage, 3, ZDNN_EXCEEDS_MTS);
      const char* const rest = "3 of 100 with status 0xc0013: the model refused";
      expect_error(ErrorCode::device,
                   text("exp: ", stage, " failed on tile ", threads == 1 ? rest : ""),
                   [&] { exp(x, out, context); });
      CHECK(out.read().back() == 77);
      exp(x, out, context);
      expect_same(out.read(), Values(200, 1));
    }
  }
}

TEST_CASE("progress can stop a call, and can make one") {
  const Machine machine;
  const Array x(f32, {200}, Values(200, 0)), out(f32, {200}), other(f32, {200});
  const Split pairs{.max_dim = 2};
  const Split split{.max_dim = 2, .progress = [&](int64_t /*done*/, int64_t /*total*/) {
                      exp(x, other, {.device = nnpa, .split = &pairs});
                      throw Error(ErrorCode::cancelled, "enough");
                    }};
  expect_error(ErrorCode::cancelled, "enough",
               [&] { exp(x, out, {.device = nnpa, .split = &split}); });
  CHECK(out.read().back() == 77);
  expect_same(other.read(), Values(200, 1));
}

TEST_CASE("the caller's scratch serves, at any address") {
  const Machine machine(64, 1);
  const Array x(f32, {9000}, Values(9000, 0)), out(f32, {9000});
  size_t needed = 0;
  exp(x, out, {.scratch_needed = &needed, .device = nnpa});
  CHECK(zdnn_model_count("zdnn_transform_ztensor") == 0);
  std::vector<std::byte> scratch(needed + 1);
  exp(x, out, {.scratch = std::span(scratch).subspan(1), .device = nnpa});
  expect_same(out.read(), Values(9000, 1));
}

TEST_CASE("it is used only when asked for, and refuses what it cannot do") {
  const Machine machine;
  const Array x(f32, {2}, {1, 1.0001}), out(f32, {2}), total(f32, {});
  multiply(x, 1.0, out);
  expect_same(out.read(), x.values);
  const auto refuses = [&](ErrorCode code, const std::string& message, const auto& call) {
    expect_error(code, message, call);
    expect_same(out.read(), x.values);
  };
  const std::string only = " is on nnpa:0, which holds no arrays and runs only the 11";
  constexpr ErrorCode value = ErrorCode::value;
  refuses(value, "cast: the work" + only, [&] { cast(x, out, on_nnpa); });
  refuses(value, "copy: the work" + only, [&] { copy(x, out, on_nnpa); });
  refuses(value, "logsumexp: the work" + only, [&] { logsumexp(x, {0}, total, on_nnpa); });
  refuses(value, "softmax: it runs where its arrays are", [&] { softmax(x, 0, out, on_nnpa); });
  refuses(value, "exp: x" + only, [&] { exp({x.view.data, f32, {2}, nnpa}, out); });
  refuses(value, "exp: x is on cuda:0, but nnpa takes arrays on the host",
          [&] { exp({x.view.data, f32, {2}, {DeviceType::cuda}}, out, on_nnpa); });
  refuses(value, "exp: there is only nnpa:0, got nnpa:1",
          [&] { exp(x, out, {.device = Device{DeviceType::nnpa, 1}}); });
  const Split tiny{.max_bytes = 2};
  refuses(value, "exp: max_bytes is 2", [&] { exp(x, out, {.device = nnpa, .split = &tiny}); });
  CHECK(zdnn_model_count("zdnn_transform_ztensor") == 0);
  zdnn_model_reset(63, 4096);
  refuses(ErrorCode::device, "exp: zDNN allows only 63", [&] { exp(x, out, on_nnpa); });
  zdnn_model_reset(0, 0);
  refuses(ErrorCode::device, "exp: this machine has no NNPA", [&] { exp(x, out, on_nnpa); });
}

}  // namespace
}  // namespace onepass::test
