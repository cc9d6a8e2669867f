// Steps on numbers alone are done here. The others keep their order; a value stays in the
// accumulator, and gets a slot only when it is needed after the next step.
#include "ops/chain/lower.h"

#include <cmath>

#include "core/text.h"
#include "cpu/cpu.h"

namespace onepass {
namespace {

// Up to here, repeated multiplication is quicker than exp and log, and as precise.
constexpr double max_whole_power = 64;

constexpr Action action_of(Formula formula) { return static_cast<Action>(formula); }

// The action that takes the operands in the other order, if there is one.
std::optional<Action> swapped(Formula formula) {
  if (formula == Formula::subtract) return Action::subtract_from;
  if (formula == Formula::divide) return Action::divide_into;
  if (formula == Formula::add || formula == Formula::multiply) return action_of(formula);
  return std::nullopt;
}

class Lowering {
 public:
  Lowering(const Chain& chain, std::span<const MapInput> inputs, bool reuses_inputs)
      : chain_(chain),
        reuses_inputs_(reuses_inputs),
        states_(inputs.size() + chain.steps().size()) {
    for (int value = 0; value < chain.inputs(); ++value) {
      if (inputs[value].array.data == nullptr) states_[value].set(inputs[value].number);
    }
    for (int value = chain.inputs(); value < std::ssize(states_); ++value) fold(value);
  }

  Program run(std::span<const int> results) {
    for (const int result : results) ++states_[chain_.results()[result]].uses;
    for (auto value = static_cast<int>(states_.size()) - 1; value >= chain_.inputs(); --value) {
      if (!is_computed(value)) continue;
      ++states_[step_of(value).a].uses;
      if (arity_of(step_of(value).formula) == 2) ++states_[step_of(value).b].uses;
    }
    for (int value = 0; value < chain_.inputs(); ++value) {
      if (is_computed(value)) states_[value].slot = program_.slots++;
    }
    program_.instructions.reserve(2 * states_.size());
    for (int value = 0; value < std::ssize(states_); ++value) {
      if (value >= chain_.inputs() && is_computed(value)) compute(value);
      for (int i = 0; i < std::ssize(results); ++i) {
        if (chain_.results()[results[i]] != value) continue;
        bring(value);
        release(value);
        emit(Action::write, i);
      }
    }
    if (program_.slots > max_slots) {
      fail(ErrorCode::value, chain_.name().c_str(), "the chain holds ", program_.slots,
           " values at once; the limit is ", max_slots);
    }
    return std::move(program_);
  }

 private:
  struct State {
    bool is_number = false;
    double number = 0;
    int uses = 0;  // That are still to come.
    int slot = -1;

    void set(double value) {
      is_number = true;
      number = value;
    }
  };

  [[nodiscard]] const Step& step_of(int value) const {
    return chain_.steps()[value - chain_.inputs()];
  }
  [[nodiscard]] bool is_computed(int value) const {
    return states_[value].uses > 0 && !states_[value].is_number;
  }

  void fold(int value) {
    const Step& step = step_of(value);
    if (step.formula == Formula::constant) return states_[value].set(step.number);
    const State& a = states_[step.a];
    const State& b = arity_of(step.formula) == 2 ? states_[step.b] : a;
    if (!a.is_number || !b.is_number) return;
    states_[value].set(step.formula == Formula::power
                           ? std::pow(a.number, b.number)
                           : cpu::evaluate_numbers(action_of(step.formula), a.number, b.number));
  }

  void emit(Action action, int place = -1, double number = 0) {
    program_.instructions.push_back({action, static_cast<int16_t>(place), number});
  }

  void emit_on(Action action, int value) {
    const State& operand = states_[value];
    if (!operand.is_number) return emit(action, operand.slot);
    if (action == action_of(Formula::subtract))
      return emit(Action::add_number, -1, -operand.number);
    emit(action == Action::load                   ? Action::load_number
         : action == action_of(Formula::add)      ? Action::add_number
         : action == action_of(Formula::multiply) ? Action::multiply_number
                                                  : action,
         -1, operand.number);
  }

  void release(int value) {
    State& state = states_[value];
    if (--state.uses == 0 && state.slot >= 0 && (reuses_inputs_ || value >= chain_.inputs()))
      free_.push_back(state.slot);
  }

  // Gives the accumulator's value a slot, if it has more than `uses` to come.
  void keep(int uses) {
    if (current_ < 0) return;
    State& state = states_[current_];
    if (state.uses <= uses || state.is_number || state.slot >= 0) return;
    if (free_.empty()) free_.push_back(program_.slots++);
    state.slot = free_.back();
    free_.pop_back();
    emit(Action::keep, state.slot);
  }

  void bring(int value) {
    if (value == current_) return;
    keep(0);
    emit_on(Action::load, value);
    current_ = value;
  }

  void compute(int value) {
    const Step& step = step_of(value);
    const bool binary = arity_of(step.formula) == 2;
    const bool squares = step.formula == Formula::multiply && step.a == step.b;
    const std::optional<Action> other_way = swapped(step.formula);
    const bool swaps =
        other_way && current_ != step.a && (current_ == step.b || states_[step.a].is_number);
    bring(swaps ? step.b : step.a);
    keep(squares ? 2 : 1);
    if (squares || !binary) {
      emit(squares ? Action::square : action_of(step.formula));
    } else if (swaps) {
      emit_on(*other_way, step.a);
    } else if (step.formula != Formula::power || !raise(step)) {
      emit_on(action_of(step.formula), step.b);
    }
    release(step.a);
    if (binary) release(step.b);
    current_ = value;
  }

  // Returns whether the exponent is a number that needs no logarithm.
  bool raise(const Step& step) {
    const State& exponent = states_[step.b];
    const double size = std::abs(exponent.number);
    const bool whole = size <= max_whole_power && size == std::floor(size);
    if (!exponent.is_number || (!whole && size != 0.5)) return false;
    const auto bits = static_cast<uint32_t>(size);
    if (size == 0.5) emit(action_of(Formula::sqrt));
    if (size == 0) emit(Action::load_number, -1, 1);
    if (std::popcount(bits) > 1) keep(0);
    for (int bit = bits_of(bits) - 2; bit >= 0; --bit) {
      emit(Action::square);
      if ((bits >> bit & 1) != 0) emit_on(action_of(Formula::multiply), step.a);
    }
    if (exponent.number < 0) emit(Action::divide_into, -1, 1);
    return true;
  }

  const Chain& chain_;
  bool reuses_inputs_;
  std::vector<State> states_;
  std::vector<int> free_;
  int current_ = -1;  // The value in the accumulator.
  Program program_;
};

}  // namespace

Program lower(const Chain& chain, std::span<const MapInput> inputs, std::span<const int> results,
              bool reuses_inputs) {
  return Lowering(chain, inputs, reuses_inputs).run(results);
}

}  // namespace onepass
