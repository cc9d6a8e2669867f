// For rows of adjacent elements, the team and the parts depend on length and type alone, and so do
// the bits of a result.
#include "gpu/rows/sweep.h"

#include "gpu/rows/state.h"

namespace onepass::gpu {
namespace {

// Long enough to pay for a block's start and merge, short enough for a few rows to fill the device.
constexpr int64_t part_bytes_for(RowFamily family) { return (writes(family) ? 56 : 112) << 10; }
// Of a thread, where rows run across: enough to pay for a merge, and too few for a sum to drift.
constexpr int64_t least_elements = 32;
constexpr int64_t most_elements = 1024;
// Two rounds of resident blocks, so that the last one leaves few processors idle.
constexpr int64_t blocks_per_processor = 8;
// What a block reads side by side: a whole cache line.
constexpr int64_t band_bytes = 128;
// A warp that serves two layouts takes this many neighbours in the result's.
constexpr int crossed_run = 8;

Sweep cut(const RowTask& task, Sweep sweep, int64_t wanted_parts, int64_t unit) {
  const int64_t length = std::max<int64_t>(task.length, 1);
  sweep.part_length = round_up(ceil_div(length, std::max<int64_t>(wanted_parts, 1)), unit);
  sweep.parts = ceil_div(length, sweep.part_length);
  return sweep;
}

// Each block takes at least `band` rows, if there are so many.
Sweep sweep_of_bands(const RowTask& task, int64_t band, bool across, const Abilities& device) {
  const int most_threads = block_threads >> bits_of(std::min(band, task.count) - 1);
  const Team team = Team::for_work(task.length, across ? least_elements : 1, most_threads);
  const int64_t filling =
      ceil_div(blocks_per_processor * device.processors, team.blocks_for(task.count));
  const int64_t parts = std::max(std::min(filling, task.length / (team.size() * least_elements)),
                                 ceil_div(task.length, team.size() * most_elements));
  return cut(task, {team, across}, parts, team.size());
}

}  // namespace

Sweep sweep_to_reduce(const RowTask& task, int pack, int packs, const Abilities& device) {
  const int64_t size = size_of(task.x.all.dtype);
  if (runs_across(task.x))
    return sweep_of_bands(task, std::min(band_bytes / size, task.x.rows.shape.back()), true,
                          device);
  const int64_t bytes = task.length * size * (task.family == RowFamily::project ? 2 : 1);
  const int64_t parts = ceil_div(bytes, part_bytes_for(task.family));
  Sweep sweep = cut(task, {{block_bits}}, parts, parts > 1 ? 32 * pack : pack);
  if (sweep.parts == 1) sweep.team = Team::for_row(sweep.part_length / pack, packs, 2 * packs);
  return sweep;
}

Sweep sweep_to_write(const RowTask& task, const Sweep& reducing, const Abilities& device) {
  const bool across = runs_across(task.out);
  if (across == reducing.across || task.length < long_crossing) return reducing;
  const int64_t width = (across ? task.out : task.x).rows.shape.back();
  return sweep_of_bands(
      task, std::min<int64_t>(across ? crossed_run : block_threads / crossed_run, width), across,
      device);
}

}  // namespace onepass::gpu
