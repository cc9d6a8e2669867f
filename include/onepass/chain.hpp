// Chains of elementwise steps that run in one pass over memory. Nothing is compiled.
#pragma once

#include <vector>

#include "onepass/core.hpp"

namespace onepass {

inline constexpr int max_chain_steps = 256;
inline constexpr int max_chain_inputs = 16;
inline constexpr int max_chain_results = 16;

// The values equal those of onepass_formula.
enum class Formula : uint8_t {
  constant,
  identity,
  exp,
  log,
  tanh,
  sigmoid,
  sqrt,
  add,  // From here on, two operands.
  subtract,
  multiply,
  divide,
  minimum,
  maximum,
  relu,  // The second is the clip: a positive constant, or infinity for none.
  power,
  // These occur in derivatives only.
  exceeds,  // 0 if a <= b, else 1.
  portion,  // 0 if a < b, 1/2 if they are equal, else 1.
  gate      // 0 if b is 0, else a * b.
};

// Values are numbered: first the inputs, then the steps. `a` and `b` name earlier ones.
struct Step {
  Formula formula = Formula::constant;
  int a = 0;
  int b = 0;
  double number = 0;  // Of a constant.
};

class ONEPASS_API Chain {
 public:
  // `results` are values. Errors of the chain's calls start with `name`.
  Chain(int inputs, std::span<const Step> steps, std::span<const int> results,
        std::string name = "fuse");

  // A chain whose inputs are this one's and then the gradient of each of `results`, and whose
  // results are the gradients of `inputs`. Where an input was broadcast, its gradient has yet to be
  // summed. Ties and clips are treated as in PyTorch.
  [[nodiscard]] Chain derivative(std::span<const int> results, std::span<const int> inputs) const;

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] int inputs() const { return inputs_; }
  // Without repeated steps.
  [[nodiscard]] std::span<const Step> steps() const { return steps_; }
  [[nodiscard]] std::span<const int> results() const { return results_; }
  // A bit for each input that a result depends on.
  [[nodiscard]] uint64_t inputs_of(int result) const { return sources_[results_[result]]; }

 private:
  class Writer;
  Chain(int inputs, std::string name);

  std::string name_;
  int inputs_;
  std::vector<Step> steps_;
  std::vector<int> results_;
  std::vector<uint64_t> sources_;  // For each value.
};

// Each of `outs` has any float dtype, and a shape to which the inputs that it depends on broadcast.
// Those of one shape are made in one pass. The arithmetic is float32, or float64 if one of `outs`
// or the inputs' promoted type is; steps on numbers alone are taken once, in float64.
ONEPASS_API void evaluate(const Chain& chain, std::span<const Operand> inputs,
                          std::span<const View> outs, const Context& context = {});

inline void evaluate(const Chain& chain, std::initializer_list<Operand> inputs,
                     std::initializer_list<View> outs, const Context& context = {}) {
  evaluate(chain, std::span(inputs), std::span(outs), context);
}

}  // namespace onepass
