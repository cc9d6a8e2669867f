// For rows of adjacent elements, the grain, team and cuts depend on length and type alone, and so
// do the bits of a result.
#include "gpu/rows/tiling.h"

#include <numeric>

#include "gpu/rows/state.h"

namespace onepass::gpu {
namespace {

// Five, three and two blocks share a multiprocessor's local memory. A block's start and end cost
// enough that tiles should be large, and a cluster costs more than a still larger tile does.
constexpr int64_t tile_bytes = 43 << 10;
constexpr int64_t part_bytes = 73 << 10;
constexpr int64_t most_bytes = 110 << 10;
// A row this long earns back the cost of being moved on its own, to the start of a pack.
constexpr int64_t padded_row_bytes = 1024;
// Bands are a multiple of what memory delivers. Narrower ones than this are slower than reading
// rows twice, and lines that straddle sectors need one more.
constexpr int64_t sector_bytes = 32;
constexpr int64_t least_band_bytes = 64;
// Left for a kernel's Shared.
constexpr int64_t fixed_bytes = 2048;

// A small input is shared among all processors.
int64_t slabs_per_tile(const RowProblem& problem, const Abilities& device, int64_t fitting,
                       int64_t pitch, Team team) {
  const int64_t one_round = ceil_div<int64_t>(block_threads >> team.bits, problem.width);
  const int64_t wanted = round_up(ceil_div(problem.outer, 4 * device.processors), one_round);
  const int64_t slabs = std::min(fitting, wanted);
  // A multiple of this keeps every tile as well aligned as the array is.
  const int64_t unit = 16 / std::gcd<int64_t>(pitch * problem.size, 16);
  return slabs > unit ? slabs - slabs % unit : slabs;
}

// The smallest team that leaves few threads without a row.
Team team_for(int64_t rows) {
  return Team::for_work(ceil_div<int64_t>(3 * block_threads / 4, rows), 1);
}

RowTiling tile_along(const RowProblem& problem, const Abilities& device) {
  const int64_t pack = 16 / problem.size;
  const int64_t bytes = problem.length * problem.size;
  RowTiling tiling;
  const int64_t parts = std::min<int64_t>(
      {ceil_div(bytes * problem.inputs, part_bytes), max_cluster_parts, device.max_cluster});
  const int64_t length =
      parts > 1 ? round_up(ceil_div(problem.length, parts), 32 * pack) : problem.length;
  const int64_t pitch = bytes >= padded_row_bytes ? round_up(length, pack) : length;
  const int64_t fitting =
      parts > 1 ? 1 : std::max<int64_t>(tile_bytes / (pitch * problem.size * problem.inputs), 1);
  tiling.cuts = ceil_div(problem.length, length);
  tiling.length = static_cast<int>(length);
  tiling.slab_pitch = static_cast<int>(pitch);
  // Rows start an odd number of grains apart, and so in different banks, or else whole packs apart,
  // and then teams must be wide enough to span the banks.
  tiling.grain = static_cast<int>(std::gcd<int64_t>(pitch * problem.size, 16));
  const int64_t spread = tiling.grain == 16 ? std::gcd<int64_t>(pitch / pack, 8) : 1;
  tiling.team = {std::max(team_for(fitting).bits, Team::for_work(spread, 2).bits)};
  tiling.slabs = static_cast<int>(slabs_per_tile(problem, device, fitting, pitch, tiling.team));
  tiling.room = static_cast<int>(round_up(tiling.slabs * pitch, pack));
  tiling.by_lines = tiling.slabs > 1 && tiling.grain == 16 && (pitch != length || !problem.flat);
  if (tiling.by_lines)
    tiling.line_team = {std::max(tiling.team.bits, Team::for_work(pitch / pack, 4, 32).bits)};
  return tiling;
}

RowTiling tile_across(const RowProblem& problem, const Abilities& device) {
  const int64_t pack = 16 / problem.size;
  const int64_t column_bytes = problem.length * problem.size * problem.inputs;
  RowTiling tiling{.length = static_cast<int>(problem.length),
                   .grain = static_cast<int>(problem.size)};
  if (const int64_t fitting = tile_bytes / column_bytes / problem.width; fitting > 0) {
    tiling.step = tiling.width = static_cast<int>(problem.width);
    tiling.slab_pitch = tiling.length * tiling.width;
    tiling.team = team_for(fitting * problem.width);
    tiling.slabs =
        static_cast<int>(slabs_per_tile(problem, device, fitting, tiling.slab_pitch, tiling.team));
    tiling.room = static_cast<int>(round_up(int64_t{tiling.slabs} * tiling.slab_pitch, pack));
    return tiling;
  }
  const int64_t unit = sector_bytes / problem.size;
  const int64_t widest = std::max((tile_bytes / column_bytes - pack) / unit, int64_t{1}) * unit;
  const int64_t band = round_up(ceil_div(problem.width, ceil_div(problem.width, widest)), unit);
  tiling.cuts = ceil_div(problem.width, band);
  tiling.width = static_cast<int>(band);
  // An odd number of packs puts the lanes of a team in different banks.
  tiling.step = static_cast<int>(band + pack);
  tiling.slab_pitch = tiling.room = tiling.length * tiling.step;
  tiling.team = team_for(band);
  tiling.by_lines = true;
  tiling.line_team = Team::for_work(band / pack, 2);
  return tiling;
}

}  // namespace

std::optional<RowTiling> tile_rows(const RowProblem& problem, const Abilities& device) {
  const int64_t limit = std::min(most_bytes, device.local_bytes - fixed_bytes);
  if (problem.length > limit * max_cluster_parts) return std::nullopt;
  const RowTiling tiling =
      problem.width == 1 ? tile_along(problem, device) : tile_across(problem, device);
  if (tiling.room * problem.size * problem.inputs > limit) return std::nullopt;
  const int64_t straddled = problem.width * problem.size % sector_bytes != 0 ? sector_bytes : 0;
  if (problem.width > 1 && tiling.by_lines &&
      tiling.width * problem.size < least_band_bytes + straddled)
    return std::nullopt;
  return tiling;
}

}  // namespace onepass::gpu
