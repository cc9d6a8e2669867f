// Runs a chain's program on one thread's elements. The accumulator is registers, and the slots are
// the thread's part of the local memory, so no thread waits for another.
#pragma once

#include <vector>

#include "gpu/operand.h"
#include "gpu/table.h"

namespace onepass::gpu {

// Of a program among a kernel's arguments.
inline constexpr size_t program_bytes = 1024;

template <class F, bool in_arguments>
struct Code {
  Table<Instruction<F>, in_arguments ? program_bytes / sizeof(Instruction<F>) : 0> program;
  int length;
  int inputs;

  Code(Call& call, const ChainTask& task)
      : program(call, converted(task.program)),
        length(static_cast<int>(task.program.size())),
        inputs(static_cast<int>(task.inputs.size())) {}

  static std::vector<Instruction<F>> converted(std::span<const Instruction<double>> program) {
    std::vector<Instruction<F>> own;
    own.reserve(program.size() + 1);
    for (const auto& next : program)
      own.push_back({next.action, next.place, static_cast<F>(next.number)});
    own.emplace_back();  // It is fetched, and not run.
    return own;
  }
};

template <class F, int packs>
struct Slots {
  static constexpr int pack = pack_size<F>;

  Words<16>* own;
  int pitch;  // From one of a thread's packs to its next.

  ONEPASS_DEVICE Words<16>* at(int place) const { return own + place * packs * pitch; }

  ONEPASS_DEVICE void read(int place, Values<F, packs>& values) const {
    ONEPASS_UNROLL
    for (int p = 0; p < packs; ++p) {
      const Words<16> words = at(place)[p * pitch];
      ONEPASS_UNROLL
      for (int i = 0; i < pack; ++i) values[p * pack + i] = element<F>(words.at, i);
    }
  }

  ONEPASS_DEVICE void keep(int place, const Values<F, packs>& values) const {
    ONEPASS_UNROLL
    for (int p = 0; p < packs; ++p) at(place)[p * pitch] = to_words<F, pack>(values + p * pack);
  }
};

template <class F, int packs, class Write>
struct Machine {
  static constexpr int count = packs * pack_size<F>;

  const Slots<F, packs>& slots;
  const Write& write_result;
  Values<F, packs> values = {};

  template <Formula formula>
  ONEPASS_DEVICE void with_self() {
    ONEPASS_UNROLL
    for (int i = 0; i < count; ++i) values[i] = evaluate<formula>(values[i], values[i]);
  }

  template <Formula formula, bool swapped>
  ONEPASS_DEVICE void combine(int i, F other) {
    values[i] = swapped ? evaluate<formula>(other, values[i]) : evaluate<formula>(values[i], other);
  }

  template <Formula formula, bool swapped>
  ONEPASS_DEVICE void with_number(F number) {
    ONEPASS_UNROLL
    for (int i = 0; i < count; ++i) combine<formula, swapped>(i, number);
  }

  template <Formula formula, bool swapped>
  ONEPASS_DEVICE void with_operand(const Instruction<F>& next) {
    constexpr bool never_a_number = formula == Formula::identity || formula == Formula::add ||
                                    formula == Formula::multiply ||
                                    (formula == Formula::subtract && !swapped);
    Values<F, packs> others;
    if (never_a_number || next.place >= 0) {
      slots.read(next.place, others);
    } else {
      ONEPASS_UNROLL
      for (int i = 0; i < count; ++i) others[i] = next.number;
    }
    ONEPASS_UNROLL
    for (int i = 0; i < count; ++i) combine<formula, swapped>(i, others[i]);
  }

  ONEPASS_DEVICE void keep(int place) { slots.keep(place, values); }
  ONEPASS_DEVICE void write(int place) { write_result(place, values); }
};

template <class Code, class F, int packs, class Write>
ONEPASS_DEVICE void run_code(const Code& code, const Slots<F, packs>& slots, const Write& write) {
  Machine<F, packs, Write> machine{slots, write};
  // Each instruction is fetched while the one before it runs. With its number, the compiler would
  // fill registers with that for every instruction.
  Instruction<F> next = code.program.at[0];
  ONEPASS_ROLLED
  for (int i = 0; i < code.length; ++i) {
    const Instruction<F> now{next.action, next.place, code.program.at[i].number};
    next = code.program.at[i + 1];
    perform(machine, now);
  }
}

}  // namespace onepass::gpu
