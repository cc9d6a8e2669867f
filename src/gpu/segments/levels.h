// How the tiles of entries, and the levels of states above them, are cut and connected.
#pragma once

#include "gpu/indexer.h"
#include "gpu/segments/pieces.h"

namespace onepass::gpu {

// A tile covers a band of 2^column_bits columns.
struct Tiling {
  int column_bits;
  int length;  // In items.
  int64_t width;
  Divisor bands;

  // A thread beyond the width gets the last column, and is not `live`.
  struct Place {
    int64_t tile;
    int64_t start;  // The tile's first item.
    int length;
    int64_t column;
    bool live;
  };

  ONEPASS_DEVICE Place place_of(int64_t unit, int lane, int64_t count) const {
    int64_t band = 0;
    const int64_t tile = bands.value > 1 ? bands.divide(unit, band) : unit;
    const int64_t column = (band << column_bits) + (lane & ((1 << column_bits) - 1));
    return {tile, tile * length, static_cast<int>(least<int64_t>(length, count - tile * length)),
            least(column, width - 1), column < width};
  }
};

// Two items for each tile of the level below: the state of what comes before its first head, and
// that from its last head on. The second is a head if the tile has one.
template <class F>
struct Level {
  State<F>* states;  // (items, width). Null above the top level.
  uint8_t* heads;    // As bytes, for each tile.

  template <class Place>
  ONEPASS_DEVICE State<F>& edge(const Tiling& tiling, const Place& place, int side) const {
    return states[(2 * place.tile + side) * tiling.width + place.column];
  }
};

// A warp reduces what comes before a tile's first head, or from its last head on. Items gives
// heads_at(item), 32 bits from there on, and reduce(first, step, count, column).
template <RowFamily family, class F, class Items>
struct EdgesKernel : KernelOf<F> {
  Tiling tiling;
  int64_t count;
  Items items;
  Level<F> above;

  template <class Block>
  ONEPASS_DEVICE void operator()(const Block& block, Nothing& /*shared*/) const {
    constexpr int width = Block::width;
    const int64_t warp = block.index() * (block_threads / width) + block.thread() / width;
    const int lane = block.thread() % width, side = static_cast<int>(warp & 1);
    const Tiling::Place place = tiling.place_of(warp >> 1, lane, count);
    if (place.length <= 0) return;

    // The items at this side, and one more if there is no head.
    int open = place.length + 1;
    for (int first = 32 * lane; first < place.length; first += 32 * width) {
      const uint32_t heads =
          (items.heads_at(place.start + first) | (place.start + first == 0 ? 1 : 0)) &
          ~0U >> (32 - least(place.length - first, 32));
      if (heads == 0) continue;
      open = least(
          open, side == 0 ? first + lowest_bit(heads) : place.length - first - highest_bit(heads));
    }
    open = reduce_lanes(block, open, width, static_cast<int*>(nullptr),
                        [](int a, int b) { return least(a, b); });
    if (side == 0 && place.column == 0 && lane == 0)
      above.heads[place.tile] = open <= place.length ? 1 : 0;
    if (open > place.length) open = side == 0 ? place.length : 0;

    const int bits = tiling.column_bits;
    const int row = lane >> bits, step = width >> bits;
    State<F> state = empty_state<F>();
    if (row < open) {
      state = items.reduce(place.start + (side == 0 ? 0 : place.length - open) + row, step,
                           (open - row + step - 1) >> (bits_of(width) - 1 - bits), place.column);
    }
    ONEPASS_ROLLED
    for (int distance = 1 << bits; distance < width; distance *= 2) {
      state = merged<family>(state, State<F>{block.shuffle_xor(state.shift, distance),
                                             block.shuffle_xor(state.sum, distance)});
    }
    if (row == 0 && place.live) above.edge(tiling, place, side) = state;
  }
};

// Gives each of the `count` states of a level that of its whole group. The levels above follow it
// in memory.
template <class F>
void solve_level(Call& call, RowFamily family, const Tiling& tiling, int64_t count, Level<F> level);

template <RowFamily family, class F, class Items>
void solve_above(Call& call, const Tiling& tiling, int64_t count, const Items& items,
                 Level<F> above) {
  if (above.states == nullptr) return;
  const int64_t sides = 2 * ceil_div(count, tiling.length);
  const int warps = block_threads / abilities_of(call.name, call.device).width;
  launch(call, ceil_div(sides * tiling.bands.value, warps),
         EdgesKernel<family, F, Items>{{}, tiling, count, items, above});
  solve_level(call, family, tiling, sides, above);
}

// One thread's items in a tile.
template <class F>
struct TileShare : Tiling::Place {
  static constexpr int items = items_of<F>;

  int own;  // The first, from `start`.

  template <class Block>
  ONEPASS_DEVICE TileShare(const Block& block, const Tiling& tiling, int64_t count)
      : Place(tiling.place_of(block.index(), block.thread(), count)),
        own((block.thread() >> tiling.column_bits) * items) {}

  // A bit for each item that exists.
  ONEPASS_DEVICE uint32_t present() const {
    return length > own ? (1U << least(length - own, items)) - 1 : 0;
  }

  // What lies past the last item may be anything: a head there makes it a group of its own.
  ONEPASS_DEVICE uint32_t complete(uint32_t heads) const {
    const uint32_t end = length >= own && length - own < items ? 1U << (length - own) : 0;
    return (heads & present()) | end | (start + own == 0 ? 1 : 0);
  }

  ONEPASS_DEVICE Outside<F> outside(const Tiling& tiling, const Level<F>& above) const {
    if (above.states == nullptr) return {};
    return {true, above.edge(tiling, *this, 0), above.edge(tiling, *this, 1)};
  }
};

}  // namespace onepass::gpu
