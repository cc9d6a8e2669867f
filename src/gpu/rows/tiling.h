// How the held kernel cuts an array (outer, length, width), whose rows run along the middle axis,
// into tiles that fit local memory.
#pragma once

#include <optional>

#include "gpu/staged.h"

namespace onepass::gpu {

struct RowTiling {
  // A tile is a run of whole slabs (length, width), or one of the `cuts` of a slab: a part of the
  // row if the width is 1, else a band of columns.
  int slabs = 1;
  int64_t cuts = 1;
  int length = 1;
  int width = 1;
  // In local memory: from a slab to the next, from a row's element to the next, and in all.
  int slab_pitch = 1;
  int step = 1;
  int room = 1;
  // A thread takes this many bytes of a row at a time.
  int grain = 1;
  Team team{};
  // Set if a tile moves as a line for each row, or for each step of a band, and not as one.
  bool by_lines = false;
  Team line_team{block_bits};
};

struct RowProblem {
  int64_t outer;
  int64_t length;
  int64_t width;
  int64_t size;    // Of an element in local memory.
  int64_t inputs;  // The arrays held at once.
  bool flat;       // Whether no array has gaps.
};

// Empty if a row is too long to be held.
std::optional<RowTiling> tile_rows(const RowProblem& problem, const Abilities& device);

}  // namespace onepass::gpu
