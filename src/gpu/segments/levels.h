// How the tiles of entries, and the levels of states above them, are cut and connected.
#pragma once

#include "gpu/segments/pieces.h"

namespace onepass::gpu {

// A tile covers a band of 2^column_bits columns.
struct Tiling {
  int column_bits;
  int length;  // In items.
  int64_t width;
  Divisor bands;
};

// For each tile of the level below, the states before and after its closed items. The second of
// them is a head if the tile has one. The top level has nothing above it.
template <class F>
struct Level {
  State<F>* states;  // (items, width)
  Closed* closed;
};

// One thread's items, and their way through the tile's reduction.
template <RowFamily family, class F>
struct TileShare {
  static constexpr int items = items_of<F>;

  int64_t tile;
  int64_t start;   // The tile's first item.
  int length;      // The tile's items.
  int own;         // The thread's first item, from `start`.
  int64_t column;  // A thread beyond the width repeats the last column, and is not `live`.
  bool live;
  Pieces<family, F> pieces;
  Closed closed;

  template <class Block>
  ONEPASS_DEVICE TileShare(const Block& block, const Tiling& tiling, int64_t count) {
    const int bits = tiling.column_bits;
    int64_t band = 0;
    tile = tiling.bands.value > 1 ? tiling.bands.divide(block.index(), band) : block.index();
    start = tile * tiling.length;
    length = static_cast<int>(least<int64_t>(tiling.length, count - start));
    own = (block.thread() >> bits) * items;
    column = (band << bits) + (block.thread() & ((1 << bits) - 1));
    live = column < tiling.width;
    column = least(column, tiling.width - 1);
  }

  // A bit for each of the thread's items that comes before `end`.
  ONEPASS_DEVICE uint32_t below(int end) const {
    return end > own ? (1U << least(end - own, items)) - 1 : 0;
  }
  ONEPASS_DEVICE uint32_t closed_items() const {
    return live ? below(closed.end) & ~below(closed.begin) : 0;
  }

  // What lies past the last item may be anything: a head there makes it a group of its own.
  template <class Block, class TermAt>
  ONEPASS_DEVICE void reduce(const Block& block, PiecesShared<F>& shared, const Tiling& tiling,
                             const Level<F>& above, uint32_t heads, State<F> (&states)[items],
                             const TermAt& term_at) {
    pieces.heads =
        (heads & below(length)) | (below(length + 1) & ~below(length)) | (start + own == 0 ? 1 : 0);
    pieces.reduce(block, shared, tiling.column_bits, states, term_at);
    closed = above.states != nullptr ? shared.closed : Closed{0, length};
    if (above.states == nullptr || !live) return;
    State<F>* const edges = above.states + 2 * tile * tiling.width + column;
    if (own == 0) edges[0] = closed.begin > 0 ? states[0] : empty_state<F>();
    if (own + items == tiling.length) {
      edges[tiling.width] =
          closed.end >= 0 && closed.end < length ? states[items - 1] : empty_state<F>();
    }
    if (own == 0 && column == 0) above.closed[tile] = closed;
  }
};

// One thread's part in finishing what a tile has left open. A team takes each tile.
template <class F>
struct OpenShare {
  static constexpr int team = 64;
  static constexpr int teams = block_threads / team;

  // Calls finish(first, step, count, column, state, leads) for the thread's items before and after
  // the closed ones: `count` of them, `step` apart. If it `leads`, the first is the group's head.
  template <class Block, class Finish>
  ONEPASS_DEVICE static void for_each(const Block& block, const Tiling& tiling, int64_t count,
                                      const Level<F>& above, const Finish& finish) {
    const int bits = tiling.column_bits;
    const int lane = block.thread() % team;
    int64_t band;
    const int64_t tile = tiling.bands.divide(block.index() * teams + block.thread() / team, band);
    const int64_t start = tile * tiling.length;
    const int64_t column = (band << bits) + (lane & ((1 << bits) - 1));
    if (start >= count || column >= tiling.width) return;
    const int length = static_cast<int>(least<int64_t>(tiling.length, count - start));
    const Closed closed = above.closed[tile];
    const State<F> before = above.states[2 * tile * tiling.width + column];
    const State<F> after = above.states[(2 * tile + 1) * tiling.width + column];
    const int step = team >> bits;
    ONEPASS_ROLLED
    for (int side = 0; side < (closed.end >= 0 ? 2 : 1); ++side) {
      const int first = (side == 0 ? 0 : closed.end) + (lane >> bits);
      const int left = (side == 0 ? closed.begin : length) - first;
      if (left <= 0) continue;
      finish(start + first, step, ceil_div(left, step), column, side == 0 ? before : after,
             side == 1 && lane >> bits == 0);
    }
  }
};

// Gives every state of `level`, which has `count` items, that of its whole group. The levels above
// it follow it in memory.
template <class F>
void solve_level(Call& call, RowFamily family, const Tiling& tiling, int64_t count, Level<F> level);

}  // namespace onepass::gpu
