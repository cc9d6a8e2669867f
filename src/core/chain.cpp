// Checks chains, and differentiates them in reverse mode.
#include "onepass/chain.hpp"

#include <map>
#include <tuple>

#include "core/chain_task.h"
#include "core/text.h"

namespace onepass {

// Appends steps to a chain. A step that is there already is not added again.
class Chain::Writer {
 public:
  explicit Writer(Chain& chain) : chain_(chain) {}

  int step(Formula formula, int a, int b = 0, double number = 0) {
    if (formula == Formula::identity) return a;
    const int arity = arity_of(formula);
    const Step step{formula, arity > 0 ? a : 0, arity > 1 ? b : 0, arity == 0 ? number : 0};
    const auto [entry, is_new] =
        known_.try_emplace({formula, step.a, step.b, std::bit_cast<uint64_t>(step.number)},
                           static_cast<int>(chain_.sources_.size()));
    if (is_new) {
      chain_.steps_.push_back(step);
      chain_.sources_.push_back((arity > 0 ? chain_.sources_[a] : 0) |
                                (arity > 1 ? chain_.sources_[b] : 0));
    }
    return entry->second;
  }

  // Returns the new number of each value.
  std::vector<int> copy(int inputs, std::span<const Step> steps) {
    std::vector<int> values(inputs);
    for (int i = 0; i < inputs; ++i) values[i] = i;
    for (const Step& old : steps) {
      const int arity = arity_of(old.formula);
      values.push_back(step(old.formula, arity > 0 ? values[old.a] : 0,
                            arity > 1 ? values[old.b] : 0, old.number));
    }
    return values;
  }

  int constant(double number) { return step(Formula::constant, 0, 0, number); }

  // What the gradient g of y = formula(a, b) gives to a or, if `second`, to b. Nothing is -1.
  int gradient(Formula formula, int a, int b, int y, int g, bool second) {
    using enum Formula;
    const auto times = [&](int left, int right) { return step(multiply, left, right); };
    const auto from_one = [&](int x) { return step(subtract, this->constant(1), x); };
    const auto negative = [&](int x) { return times(x, this->constant(-1)); };
    const int own = second ? b : a, other = second ? a : b;
    switch (formula) {
      case exp: return times(g, y);
      case log: return step(divide, g, a);
      case tanh: return times(from_one(times(y, y)), g);
      case sigmoid: return times(times(from_one(y), g), y);
      case sqrt: return step(divide, g, times(y, this->constant(2)));
      case add: return g;
      case subtract: return second ? negative(g) : g;
      case multiply: return times(g, other);
      case divide: return second ? negative(times(step(divide, g, b), y)) : step(divide, g, b);
      case minimum: return step(gate, g, step(portion, other, own));
      case maximum: return step(gate, g, step(portion, own, other));
      case relu: {
        const int above = step(gate, g, step(exceeds, a, this->constant(0)));
        const bool clips = chain_.steps_[b - chain_.inputs_].number < infinity<double>;
        return clips ? step(gate, above, step(exceeds, b, a)) : above;
      }
      case power:
        if (second) return times(step(gate, step(log, a), y), g);
        return step(gate, times(step(power, a, step(subtract, b, this->constant(1))), g), b);
      case gate: return second ? times(g, a) : step(gate, g, b);
      default: return -1;
    }
  }

 private:
  Chain& chain_;
  std::map<std::tuple<Formula, int, int, uint64_t>, int> known_;
};

namespace {

// Enough for the second derivative of the longest chain.
constexpr int64_t max_derivative_steps = 1 << 15;

void check_count(const char* function, const char* what, int64_t count, int64_t limit) {
  if (count >= 0 && count <= limit) return;
  fail(ErrorCode::value, function, "the chain has ", count, " ", what, "; the limit is ", limit);
}

void check_indices(const char* function, const char* what, std::span<const int> indices,
                   int64_t count) {
  for (const int index : indices) {
    if (index < 0 || index >= count)
      fail(ErrorCode::value, function, what, " names ", index, ", but there are only ", count);
  }
}

void check_step(const char* function, int inputs, std::span<const Step> steps, int index) {
  const Step& step = steps[index];
  if (step.formula > Formula::gate) {
    fail(ErrorCode::value, function, "step ", index, " has the unknown formula ",
         static_cast<int>(step.formula));
  }
  const int operands[] = {step.a, step.b};
  for (const int operand : std::span(operands, arity_of(step.formula))) {
    if (operand < 0 || operand >= inputs + index)
      fail(ErrorCode::value, function, "step ", index, " uses ", operand, ", no earlier value");
  }
  if (step.formula != Formula::relu) return;
  if (step.b < inputs || steps[step.b - inputs].formula != Formula::constant)
    fail(ErrorCode::value, function, "relu's clip must be a constant");
  if (const double clip = steps[step.b - inputs].number; !(clip > 0))
    fail(ErrorCode::value, function, "relu's clip must be positive, got ", clip);
}

}  // namespace

Chain::Chain(int inputs, std::string name) : name_(std::move(name)), inputs_(inputs) {
  for (int i = 0; i < std::min(inputs, max_operands); ++i) sources_.push_back(uint64_t{1} << i);
}

Chain::Chain(int inputs, std::span<const Step> steps, std::span<const int> results,
             std::string name)
    : Chain(inputs, std::move(name)) {
  const char* const function = name_.c_str();
  check_count(function, "inputs", inputs, max_chain_inputs);
  check_count(function, "results", std::ssize(results), max_chain_results);
  const int64_t constants = std::ranges::count(steps, Formula::constant, &Step::formula);
  check_count(function, "steps", std::ssize(steps) - constants, max_chain_steps);
  check_count(function, "constants", constants, 2 * max_chain_steps + max_chain_results);
  if (results.empty()) fail(ErrorCode::value, function, "the chain has no result");
  for (int i = 0; i < std::ssize(steps); ++i) check_step(function, inputs, steps, i);
  check_indices(function, "a result", results, inputs + std::ssize(steps));
  const std::vector<int> values = Writer(*this).copy(inputs, steps);
  for (const int result : results) results_.push_back(values[result]);
}

Chain Chain::derivative(std::span<const int> results, std::span<const int> inputs) const {
  const char* const function = name_.c_str();
  check_indices(function, "results", results, std::ssize(results_));
  check_indices(function, "inputs", inputs, inputs_);
  check_count(function, "inputs in a derivative", inputs_ + std::ssize(results), max_operands);
  check_count(function, "results in a derivative", std::ssize(inputs), max_operands);
  uint64_t wanted = 0;
  for (const int input : inputs) wanted |= uint64_t{1} << input;

  Chain chain(inputs_ + static_cast<int>(results.size()), name_);
  Writer writer(chain);
  const std::vector<int> values = writer.copy(inputs_, steps_);
  std::vector<int> gradients(values.size(), -1);
  const auto give = [&](int value, int gradient) {
    int& sum = gradients[value];
    if (gradient >= 0) sum = sum < 0 ? gradient : writer.step(Formula::add, sum, gradient);
  };
  for (int i = 0; i < std::ssize(results); ++i) give(results_[results[i]], inputs_ + i);
  for (auto value = static_cast<int>(values.size()) - 1; value >= inputs_; --value) {
    const Step& step = steps_[value - inputs_];
    for (int i = 0; gradients[value] >= 0 && i < arity_of(step.formula); ++i) {
      const int operand = i == 0 ? step.a : step.b;
      if ((sources_[operand] & wanted) == 0) continue;
      give(operand, writer.gradient(step.formula, values[step.a], values[step.b], values[value],
                                    gradients[value], i == 1));
    }
  }
  for (const int input : inputs)
    chain.results_.push_back(gradients[input] >= 0 ? gradients[input] : writer.constant(0));
  check_count(function, "steps in a derivative", std::ssize(chain.steps_), max_derivative_steps);
  return chain;
}

}  // namespace onepass
