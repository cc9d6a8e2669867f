#include <deque>

#include "core/chain_task.h"
#include "core/layout.h"
#include "harness.h"
#include "onepass/onepass.h"

namespace onepass::test {
namespace {

// Views of all inputs, and new results of one shape.
struct Call {
  std::deque<Array> inputs, results;

  void run(const Chain& chain, const Context& context = {}) const {
    std::vector<Operand> operands;
    operands.reserve(inputs.size());
    for (const Array& input : inputs) operands.emplace_back(input.view);
    evaluate(chain, operands, std::vector<View>(results.begin(), results.end()), context);
  }
};

// Each step is of earlier values, and mostly of recent ones.
std::vector<Step> random_steps(int inputs, int count) {
  std::vector<Step> steps;
  const auto earlier = [&] {
    const int64_t values = inputs + std::ssize(steps);
    return static_cast<int>(
        random_int(random_int(0, 1) == 0 ? 0 : std::max<int64_t>(values - 2, 0), values - 1));
  };
  const auto constant = [&](double number) {
    steps.push_back({Formula::constant, 0, 0, number});
    return inputs + static_cast<int>(steps.size()) - 1;
  };
  std::vector<int> arrays(inputs);
  for (int i = 0; i < inputs; ++i) arrays[i] = i;
  while (std::ssize(arrays) < inputs + count) {
    Step step{static_cast<Formula>(random_int(1, static_cast<int>(Formula::relu))), earlier(),
              earlier()};
    if (!has_map(step.formula) || std::ranges::count(arrays, step.a) == 0) continue;
    if (step.formula == Formula::relu) {
      step.b = constant(pick(std::array{1.5, inf}));
    } else if (arity_of(step.formula) == 2) {
      if (random_int(0, 3) == 0) step.b = constant(random_values(1)[0]);
      if (random_int(0, 1) == 0) std::swap(step.a, step.b);
    }
    arrays.push_back(inputs + static_cast<int>(steps.size()));
    steps.push_back(step);
  }
  return steps;
}

// The value of each step, by the single operations.
std::vector<Values> step_by_step(const Chain& chain, const Call& call, const Dims& shape,
                                 DType precision) {
  std::deque<Array> arrays;
  std::vector<Operand> values;
  values.reserve(call.inputs.size() + chain.steps().size());
  for (const Array& input : call.inputs)
    values.emplace_back(arrays.emplace_back(precision, shape, broadcast(input, shape)).view);
  for (const Step& step : chain.steps()) {
    const View& out =
        arrays.emplace_back(precision, shape, Values(arrays[0].values.size(), step.number));
    const Operand &a = values[step.a], &b = values[step.b];
    const auto first = [&] { return std::get<View>(a); };
    switch (step.formula) {
      case Formula::exp: exp(first(), out); break;
      case Formula::log: log(first(), out); break;
      case Formula::tanh: tanh(first(), out); break;
      case Formula::sigmoid: sigmoid(first(), out); break;
      case Formula::relu: relu(first(), std::get<double>(b), out); break;
      case Formula::add: add(a, b, out); break;
      case Formula::subtract: subtract(a, b, out); break;
      case Formula::multiply: multiply(a, b, out); break;
      case Formula::divide: divide(a, b, out); break;
      case Formula::minimum: minimum(a, b, out); break;
      case Formula::maximum: maximum(a, b, out); break;
      default: break;
    }
    values.push_back(step.formula == Formula::constant ? Operand(step.number) : Operand(out));
  }
  std::vector<Values> results;
  for (const int result : chain.results()) results.push_back(arrays[result].read());
  return results;
}

void check_random_chain(const Dims& shape, int inputs, int count, int results, DType widest,
                        bool plain) {
  const std::vector<Step> steps = random_steps(inputs, count);
  const auto last = static_cast<int>(inputs + steps.size() - 1);
  std::vector<int> chosen{last};
  while (std::ssize(chosen) < results) chosen.push_back(static_cast<int>(random_int(0, last)));
  const Chain chain(inputs, steps, chosen);
  const auto dtype = [&] { return std::min(pick(float_types), widest); };
  Call call;
  for (int i = 0; i < inputs; ++i) {
    Dims own = shape;
    for (int axis = 0; !plain && axis < own.size(); ++axis) {
      if (random_int(0, 4) == 0) own[axis] = 1;
    }
    call.inputs.emplace_back(dtype(), own, random_values(View(nullptr, widest, own).size(), 1),
                             plain ? Layout::dense : pick(layouts));
  }
  for (int i = 0; i < results; ++i)
    call.results.emplace_back(i == 0 ? widest : dtype(), shape,
                              plain ? Layout::dense : pick(layouts));
  INFO(text(inputs, " inputs of ", shape, ", ", count, " steps, ", results, " results"));
  call.run(chain);
  std::vector<Values> expected = step_by_step(chain, call, shape, widest);
  for (int i = 0; i < results; ++i) {
    for (double& value : expected[i]) value = round_to(call.results[i].view.dtype, value);
    expect_same(call.results[i].read(), expected[i]);
  }
}

Values run_on(const Chain& chain, const std::vector<Values>& inputs, int result = 0,
              DType dtype = DType::float64) {
  const Dims shape{std::ssize(inputs[0])};
  Call call;
  for (const Values& input : inputs) call.inputs.emplace_back(dtype, shape, input);
  while (call.results.size() < chain.results().size()) call.results.emplace_back(dtype, shape);
  call.run(chain);
  return call.results[result].read();
}

constexpr std::array first{0};
constexpr std::array both{0, 1};

TEST_CASE("chain: the same bits as its steps one by one") {
  on_each_backend([] {
    for (int round = 0; round < 120; ++round) {
      const Dims shape = pick(std::array{
          Dims{random_int(0, 300)}, Dims{random_int(4000, 9000)},
          Dims{random_int(1, 5), random_int(1, 9), random_int(1, 99)},
          Dims{3, random_int(1000, 1500)}, Dims{random_int(40, 90), 4 * random_int(20, 30)}});
      check_random_chain(shape, static_cast<int>(random_int(1, 5)),
                         static_cast<int>(random_int(2, 14)), static_cast<int>(random_int(1, 3)),
                         round % 3 == 0 ? DType::float64 : DType::float32, round % 2 == 0);
    }
  });
}

TEST_CASE("chain: columns of a wider matrix") {
  on_each_backend([] {
    const Chain chain = fuse<2>([](Value a, Value b) { return a * b - a; });
    for (const DType dtype : float_types) {
      const Array all(dtype, {90, 300}, random_values(27000));
      const auto part = [&](int64_t i) {
        return View(all.view.data + 100 * i * size_of(dtype), dtype, {90, 100}, {300, 1}, device());
      };
      evaluate(chain, {part(0), part(1)}, {part(2)});
      add(part(2), part(0), part(1));
      const DType precision = std::max(dtype, DType::float32);
      Values expected = all.values;
      for (size_t i = 0; i < expected.size(); i += i % 100 == 99 ? 201 : 1) {
        const double a = expected[i];
        expected[i + 200] = round_to(dtype, round_to(precision, a * expected[i + 100]) - a);
        expected[i + 100] = round_to(dtype, expected[i + 200] + a);
      }
      expect_same(all.read(), expected);
    }
  });
}

TEST_CASE("chain: operands that disagree on the fastest axis") {
  on_each_backend([] {
    const Chain chain =
        fuse<3>([](Value a, Value b, Value c) { return std::array{a * b + c, c - a}; });
    for (const Dims& shape : {Dims{131, 2, 70}, Dims{20, 41, 22}, Dims{30, 600}}) {
      const int64_t size = View(nullptr, DType::float16, shape).size();
      for (const DType dtype : {DType::float32, DType::float64}) {
        for (const Layout layout : {Layout::dense, Layout::transposed}) {
          Call call;
          for (const Layout own : {Layout::transposed, layout, Layout::transposed})
            call.inputs.emplace_back(DType::float16, shape, random_values(size), own);
          call.results.emplace_back(dtype, shape, Layout::sliced);
          call.results.emplace_back(dtype, shape, layout);
          call.run(chain);
          const std::vector<Values> expected = step_by_step(chain, call, shape, dtype);
          for (int i = 0; i < 2; ++i) expect_same(call.results[i].read(), expected[i]);
        }
      }
    }
  });
}

TEST_CASE("chain: as large as the limits allow") {
  on_each_backend([] {
    for (const DType dtype : {DType::float32, DType::float64})
      check_random_chain({2100}, max_chain_inputs, max_chain_steps, max_chain_results, dtype, true);
    // Its derivative needs every step's value at once.
    const Chain deep = fuse<1>([](Value x) {
      for (int i = 0; i < max_chain_steps; ++i) x = tanh(x);
      return x;
    });
    const Values x = random_values(1100);
    const Values gradient = run_on(deep.derivative(first, first), {x, Values(x.size(), 1)});
    for (size_t i = 0; i < x.size(); ++i) {
      double y = x[i], slope = 1;
      for (int step = 0; step < max_chain_steps; ++step) y = std::tanh(y), slope *= 1 - y * y;
      REQUIRE(std::abs(gradient[i] - slope) <= 1e-9 * slope);
    }
  });
}

TEST_CASE("chain: powers") {
  on_each_backend([] {
    const Values special{0, -0.0, 1, -1, 2, -2, 3, -3, 0.5, -0.5, 2.5, 7, 70, -71, inf, -inf, nan};
    const auto count = std::ssize(special);
    const Chain chain = fuse<2>([](Value a, Value b) { return pow(a, b); });
    for (const DType dtype : {DType::float32, DType::float64}) {
      const Array base(dtype, {count}, special), exponent(dtype, {count, 1}, special);
      const Array all(dtype, {count, count}), row(dtype, {count});
      Values expected;
      for (const double b : special) {
        Values powers;
        for (const double a : special) powers.push_back(std::pow(a, b));
        expected.insert(expected.end(), powers.begin(), powers.end());
        // As in NumPy and PyTorch, a number 1/2 means the square root.
        for (int64_t i = 0; std::abs(b) == 0.5 && i < count; ++i)
          powers[i] = b > 0 ? std::sqrt(special[i]) : 1 / std::sqrt(special[i]);
        evaluate(chain, {base.view, b}, {row});
        expect_near(row, powers, {.ulps = std::abs(b) <= 3 && b != 2.5 ? 3.0 : 600.0});
      }
      evaluate(chain, {base.view, exponent.view}, {all});
      expect_near(all, expected, {.ulps = 600});
    }
  });
}

TEST_CASE("chain: derivatives agree with differences") {
  on_each_backend([] {
    const Chain chain = fuse<2>([](Value a, Value b) {
      const Value size = sqrt(a * a + 1.0);
      return std::array{tanh(a * b) / size - log(size) * sigmoid(b) + pow(size, b),
                        exp(minimum(a, b)) + relu(a - b, 1) * maximum(0.3, b) + pow(a, 3.0)};
    });
    const auto check = [](const Chain& function, const std::vector<Values>& inputs) {
      for (const int result : both) {
        std::vector<Values> more = inputs;
        more.emplace_back(inputs[0].size(), 2);
        const Chain derivative = function.derivative(std::array{result}, both);
        for (const int input : both) {
          std::vector<Values> above = inputs, below = inputs;
          for (double& value : above[input]) value += 1e-6;
          for (double& value : below[input]) value -= 1e-6;
          const Values high = run_on(function, above, result),
                       low = run_on(function, below, result);
          const Values found = run_on(derivative, more, input);
          for (size_t i = 0; i < found.size(); ++i)
            REQUIRE(found[i] == doctest::Approx((high[i] - low[i]) / 1e-6).epsilon(1e-6));
        }
      }
    };
    const auto draw = [] { return random_values(100, 0.7); };
    check(chain, {draw(), draw()});
    check(chain.derivative(both, both), {draw(), draw(), draw(), draw()});
  });
}

TEST_CASE("chain: ties share a gradient, and what is cut off gets none") {
  on_each_backend([] {
    const Chain larger = fuse<2>([](Value a, Value b) { return maximum(a, b); });
    expect_same(run_on(larger.derivative(first, both), {{1, 2, 3}, {2, 2, 2}, {inf, 4, 4}}),
                {0, 2, 4});
    const Chain clipped = fuse<1>([](Value x) { return relu(x, 6); });
    expect_same(run_on(clipped.derivative(first, first), {{-1, 0, 3, 6, 9}, {nan, 1, 1, 1, inf}}),
                {0, 0, 1, 0, 0});
  });
}

TEST_CASE("chain: numbers alone are combined in float64") {
  on_each_backend([] {
    const Array x(DType::float32, {2}, {1, 2}), out(DType::float32, {2});
    evaluate(fuse<2>([](Value a, Value beta) { return a * (1.0 - beta); }), {x.view, 0.999}, {out});
    expect_same(out.read(), {0.001F, 0.002F});
  });
}

TEST_CASE("chain: results of several shapes may overwrite the inputs") {
  on_each_backend([] {
    const Chain swap = fuse<2>([](Value a, Value b) { return std::array{a + b, a * b - a}; });
    for (const int64_t rows : {1, 3}) {
      const Array a(DType::float32, {1, 500}, Values(500, 2));
      const Array b(DType::float32, {rows, 500}, Values(rows * 500, 5));
      evaluate(rows == 1 ? swap
                         : fuse<2>([](Value x, Value y) { return std::array{x + 5.0, x * y - x}; }),
               {a.view, b.view}, {a, b});
      expect_same(a.read(), Values(500, 7));
      expect_same(b.read(), Values(rows * 500, 8));
    }
  });
}

TEST_CASE("chain: what is wrong with one is said at once") {
  const auto refused = [](const std::string& message, int inputs, const std::vector<Step>& steps,
                          const std::vector<int>& results) {
    expect_error(ErrorCode::value, "fuse: " + message, [&] { Chain(inputs, steps, results); });
  };
  refused("the chain has 17 inputs; the limit is 16", 17, {}, {0});
  refused("the chain has 257 steps; the limit is 256", 1, std::vector<Step>(257, {Formula::exp}),
          {0});
  refused("the chain has no result", 1, {}, {});
  refused("a result names 1, but there are only 1", 1, {}, {1});
  refused("step 0 uses 1, no earlier value", 1, {{Formula::add, 0, 1}}, {1});
  refused("step 0 has the unknown formula 99", 1, {{static_cast<Formula>(99)}}, {1});
  refused("relu's clip must be a constant", 2, {{Formula::relu, 0, 1}}, {2});
  refused("relu's clip must be positive, got 0", 1, {{}, {Formula::relu, 0, 1}}, {2});

  const Chain chain = fuse<2>([](Value a, Value b) { return std::array{a + b, a - b}; });
  const float values[6] = {};
  const View two(values, {2}), other(values + 2, {2}), empty(nullptr, DType::float32, {0});
  const auto rejects = [&](const std::string& message, std::initializer_list<Operand> inputs,
                           std::initializer_list<View> outs) {
    expect_error(ErrorCode::value, "fuse: " + message, [&] { evaluate(chain, inputs, outs); });
  };
  rejects("the chain has 2 inputs and 2 results, and got 1 and 2", {two}, {two, other});
  rejects("out 0 and out 1 share memory", {two, 1.0}, {other, other});
  rejects("input 1 has shape (0,), which does not broadcast", {two, empty}, {two, other});
}

TEST_CASE("chain: the C API") {
  on_each_backend([] {
    const onepass_step steps[] = {
        {ONEPASS_CONSTANT, 0, 0, 2}, {ONEPASS_POWER, 0, 2, 0}, {ONEPASS_MULTIPLY, 3, 1, 0}};
    const int result = 4;
    onepass_chain *chain = nullptr, *derivative = nullptr;
    CHECK(onepass_chain_create(2, nullptr, 3, &result, 1, &chain) == ONEPASS_VALUE_ERROR);
    REQUIRE(onepass_chain_create(2, steps, 3, &result, 1, &chain) == ONEPASS_OK);
    REQUIRE(onepass_chain_derivative(chain, first.data(), 1, first.data(), 1, &derivative) ==
            ONEPASS_OK);
    const Array x(DType::float32, {2}, {3, -4}), out(DType::float32, {2});
    const double half = 0.5;
    const Tensor array(x), number(View(&half, {})), written(out);
    const DLTensor* const inputs[] = {array, number, array};
    const DLTensor* const outs[] = {written};
    CHECK(onepass_chain_evaluate(chain, inputs, 2, outs, 1, nullptr) == ONEPASS_OK);
    expect_same(out.read(), {4.5, 8});
    CHECK(onepass_chain_evaluate(derivative, inputs, 3, outs, 1, nullptr) == ONEPASS_OK);
    expect_same(out.read(), {9, 16});
    CHECK(onepass_chain_evaluate(derivative, inputs, 2, outs, 1, nullptr) == ONEPASS_VALUE_ERROR);
    onepass_chain_destroy(chain);
    onepass_chain_destroy(derivative);
  });
}

}  // namespace
}  // namespace onepass::test
