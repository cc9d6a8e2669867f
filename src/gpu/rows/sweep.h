// Which threads of the streaming kernel take which elements. A block has a part of a group of
// consecutive rows, with a team for each.
#pragma once

#include "core/plan.h"
#include "gpu/team.h"

namespace onepass::gpu {

struct Sweep {
  Team team{};
  // Set if neighbouring threads have neighbouring rows, and not neighbouring elements of one.
  bool across = false;
  int64_t parts = 1;
  int64_t part_length = 0;

  [[nodiscard]] int64_t blocks_for(int64_t rows) const { return team.blocks_for(rows) * parts; }
};

// A thread takes `packs` runs of `pack` elements at a time.
Sweep sweep_to_reduce(const RowTask& task, int pack, int packs, const Abilities& device);
// `reducing` itself, unless x and the result run different ways.
Sweep sweep_to_write(const RowTask& task, const Sweep& reducing, const Abilities& device);

}  // namespace onepass::gpu
