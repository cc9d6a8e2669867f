// A chain as a back end runs it: a program for a machine with one accumulator and some slots, each
// of which holds a few elements.
#pragma once

#include "core/map_task.h"

namespace onepass {

// A derivative has more of each than the chains that users write.
inline constexpr int max_operands = 64;  // Inputs, and results.
inline constexpr int max_slots = 1024;

// The values from Formula::exp on stand for accumulator = formula(accumulator, operand).
enum class Action : uint8_t {
  load,
  keep,                                         // In the slot `place`.
  write = static_cast<int>(Formula::gate) + 1,  // To the result `place`.
  square,
  subtract_from,
  divide_into,
  load_number,
  add_number,
  multiply_number
};

// The operand is the slot `place`, or `number` if that is negative. To spare a GPU that test,
// programs give no number to load, add, subtract and multiply, which have actions for numbers.
template <class F>
struct Instruction {
  Action action;
  int16_t place;
  F number;
};

// The inputs are arrays, and start in the first slots. On the CPU, no instruction changes those.
struct ChainTask {
  std::span<const Instruction<double>> program;
  int slots;
  DType precision;
  std::span<MapInput> inputs;
  std::span<View> outs;
  bool crossed = false;  // As in a MapTask.
};

}  // namespace onepass
