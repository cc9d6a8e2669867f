// From a chain and the numbers of one call to a program.
#pragma once

#include "core/chain_task.h"

namespace onepass {

struct Program {
  std::vector<Instruction<double>> instructions;
  int slots = 0;
};

// The program writes the listed results, in that order. The arrays that those depend on fill the
// first slots, which it leaves alone unless it `reuses_inputs`.
Program lower(const Chain& chain, std::span<const MapInput> inputs, std::span<const int> results,
              bool reuses_inputs);

}  // namespace onepass
