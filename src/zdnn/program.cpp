// The accumulator and the slots only name buffers, so loading and keeping move nothing.
#include "zdnn/program.h"

#include <map>

#include "zdnn/library.h"

namespace onepass::zdnn {
namespace {

#define ONEPASS_LANES_FN inline
#include "math/chain-inl.h"

class Assembler {
 public:
  explicit Assembler(const ChainTask& task) : slots_(task.slots, none) {
    for (size_t i = 0; i < task.inputs.size(); ++i) hold(slots_[i], add_buffer(1));
  }

  template <Formula formula>
  void with_self() {
    compute(formula, accumulator_, accumulator_);
  }

  template <Formula formula, bool swapped>
  void with_number(double number) {
    if (formula == Formula::relu) return relu(number);
    with_buffer(formula, swapped, buffer_of(number));
  }

  template <Formula formula, bool swapped>
  void with_operand(const Instruction<double>& next) {
    if (next.place < 0) return with_number<formula, swapped>(next.number);
    with_buffer(formula, swapped, slots_[next.place]);
  }

  void keep(int place) { hold(slots_[place], accumulator_); }
  void write(int place) {
    program.steps.push_back({Formula::identity, accumulator_, accumulator_, place});
  }

  Program program;

 private:
  static constexpr int none = -1;

  // One that starts with a holder is never free.
  int add_buffer(int holders) {
    holders_.push_back(holders);
    return program.buffers++;
  }

  int buffer_of(double number) {
    const auto [entry, is_new] =
        numbers_.try_emplace(std::bit_cast<uint64_t>(number), program.buffers);
    if (is_new) program.numbers.push_back({number, add_buffer(1)});
    return entry->second;
  }

  void hold(int& holder, int buffer) {
    ++holders_[buffer];
    if (holder != none && --holders_[holder] == 0) free_.push_back(holder);
    holder = buffer;
  }

  void compute(Formula formula, int a, int b, float clip = 0) {
    if (free_.empty()) free_.push_back(add_buffer(0));
    const int out = free_.back();
    free_.pop_back();
    program.steps.push_back({formula, a, b, out, clip});
    hold(accumulator_, out);
  }

  void with_buffer(Formula formula, bool swapped, int buffer) {
    if (formula == Formula::identity) return hold(accumulator_, buffer);
    compute(formula, swapped ? buffer : accumulator_, swapped ? accumulator_ : buffer);
  }

  // zDNN would take a clip that rounds to 0 for none. One above its range clips nothing.
  void relu(double clip) {
    const bool fits = clip >= least_number && clip <= most_number;
    compute(Formula::relu, accumulator_, accumulator_, fits ? static_cast<float>(clip) : 0);
    if (clip < least_number) with_buffer(Formula::minimum, false, buffer_of(clip));
  }

  int accumulator_ = none;
  std::vector<int> slots_;
  std::vector<int> holders_;  // For each buffer.
  std::vector<int> free_;
  std::map<uint64_t, int> numbers_;
};

}  // namespace

Program assemble(const ChainTask& task) {
  Assembler assembler(task);
  for (const Instruction<double>& next : task.program) perform(assembler, next);
  return std::move(assembler.program);
}

}  // namespace onepass::zdnn
