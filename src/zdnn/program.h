// A chain as zDNN can run it: each step reads whole buffers and fills another.
#pragma once

#include <vector>

#include "core/chain_task.h"

namespace onepass::zdnn {

struct Program {
  // With Formula::identity, `out` is a result of the chain and not a buffer.
  struct Step {
    Formula formula;
    int a;
    int b;
    int out;
    float clip = 0;
  };
  struct Number {
    double value;
    int buffer;
  };

  // The inputs come first. No step changes them, or the buffers of numbers.
  int buffers = 0;
  std::vector<Number> numbers;
  std::vector<Step> steps;
};

Program assemble(const ChainTask& task);

}  // namespace onepass::zdnn
