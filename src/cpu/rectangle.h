#pragma once

#include "core/base.h"

namespace onepass::cpu {

// Where a matrix starts, and the bytes to its next row and column.
struct Grid {
  std::byte* data;
  int64_t down;
  int64_t across;
};

// Of elements of `size` bytes, at any address. No byte outside of them is written, and none before
// the first or past the last is read.
void copy_rectangle(int64_t size, Grid to, Grid from, int64_t rows, int64_t columns);

}  // namespace onepass::cpu
