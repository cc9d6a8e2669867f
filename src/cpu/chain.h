// The loop of a chain, over runs of adjacent elements.
#pragma once

#include "cpu/map.h"

namespace onepass::cpu {

struct alignas(64) Slot {
  std::byte bytes[step_elements * sizeof(double)];
};

struct ChainRun {
  std::span<const Instruction<double>> program;
  std::span<const Source> sources = {};
  const Sink* sinks = nullptr;
  Slot* slots = nullptr;
  const std::byte** places = nullptr;  // Where each slot is read: at first, in `slots`.
  bool copies_inputs = false;  // Needed if a result overwrites one that is still to be read.
};

// Takes whole steps of at most step_elements, until it has taken `count`.
void chain_steps(const ChainRun& run, DType precision, int64_t count);

}  // namespace onepass::cpu
