// The entries are cut into tiles of equal size, whatever the groups. A block finishes the groups
// that lie wholly in its tile: one read and one write. What comes before the tile's first head,
// and what follows its last, each leave a state. Those states are a far shorter problem of the same
// kind, solved in the same way. On the way back, a second pass finishes just the open entries.
#include "gpu/indexer.h"
#include "gpu/segmented.h"
#include "gpu/storage.h"

namespace onepass::gpu {
namespace {

// The threads that finish one tile's open entries, which are mostly few.
constexpr int finishing_team = 32;

// The items of a tile from `begin` up to `end` are in closed groups. Without a head, end < 0.
struct Closed {
  int begin;
  int end;
};

// How all levels are cut. A tile covers a band of 2^column_bits columns.
struct Tiling {
  int column_bits;
  int length;  // In items.
  int64_t width;
  Divisor bands;
};

// An array of entries in the order of the groups.
struct EntryArray {
  std::byte* data;
  int64_t stride;
  DType dtype;
  Indexer columns;
};

// The first level: values in, probabilities out. Its methods handle a thread's batch of entries,
// at positions first, first + step, ..., for which wanted(i) holds.
template <class F, class Index>
struct EntryLevel {
  EntryArray values;
  EntryArray out;
  const Index* order;  // Index is void where there is none.
  const std::byte* heads;
  const Findings* unread;
  bool needs_order;

  // Calls visit(i, address) for the wanted entries.
  template <int count, class Wanted, class Visit>
  ONEPASS_DEVICE void for_each(const EntryArray& array, int64_t first, int step, int64_t column,
                               const Wanted& wanted, const Visit& visit) const {
    std::byte* address = array.data + array.columns.offset(column);
    if constexpr (std::is_void_v<Index>) {
      address += first * array.stride;
      ONEPASS_UNROLL
      for (int i = 0; i < count; ++i, address += step * array.stride) {
        if (wanted(i)) visit(i, address);
      }
    } else {
      Index rows[count];
      ONEPASS_UNROLL
      for (int i = 0; i < count; ++i) rows[i] = wanted(i) ? (order + first)[i * step] : 0;
      ONEPASS_UNROLL
      for (int i = 0; i < count; ++i) {
        if (wanted(i)) visit(i, address + rows[i] * array.stride);
      }
    }
  }

  template <int count, class Wanted>
  ONEPASS_DEVICE void read(int64_t first, int step, int64_t column, const Wanted& wanted,
                           F (&items)[count]) const {
    with_stored_type<F>(values.dtype, [&](auto stored) {
      using T = decltype(stored);
      ONEPASS_UNROLL
      for (F& item : items) item = -infinity<F>;
      for_each<count>(values, first, step, column, wanted,
                      [&](int i, const std::byte* address) { items[i] = widen(load<T>(address)); });
    });
  }

  template <int count, class Wanted>
  ONEPASS_DEVICE void write(int64_t first, int step, int64_t column, const Wanted& wanted,
                            F (&items)[count]) const {
    if (unread != nullptr &&
        (unread->bad_pointer | unread->bad_key | (needs_order ? unread->unsorted : 0)) != 0) {
      ONEPASS_UNROLL
      for (F& item : items) item = not_a_number<F>;
    }
    with_stored_type<F>(out.dtype, [&](auto stored) {
      for_each<count>(out, first, step, column, wanted, [&](int i, std::byte* address) {
        store(address, narrow<decltype(stored)>(items[i]));
      });
    });
  }
};

// A later level: for each tile of the level below, the states before and after its closed items.
// The second of them is a head if the tile has one.
template <class F>
struct StateLevel {
  State<F>* states;  // (items, width)
  Closed* closed;
};

template <class F, class Level>
struct TileKernel : KernelOf<F> {
  static constexpr bool has_entries = !std::is_same_v<Level, StateLevel<F>>;
  static constexpr int items_per_thread = items_of<F>;
  static constexpr int resident_blocks = has_entries ? 4 : 2;

  struct Shared {
    SegmentedShared<F> segmented;
    // Turns the order that suits memory into consecutive items, with a gap after each thread's.
    F staged[(items_per_thread + 1) * block_threads];
    Closed closed;
  };

  Tiling tiling;
  int64_t count;
  Level level;
  StateLevel<F> above;  // Empty at the top, where all groups are closed.

  template <class Block>
  ONEPASS_DEVICE void operator()(const Block& block, Shared& shared) const {
    const int bits = tiling.column_bits;
    int64_t band;
    const int64_t tile = tiling.bands.divide(block.index(), band);
    const int64_t start = tile * tiling.length;
    const int lane = block.thread() & ((1 << bits) - 1);
    const int64_t column = (band << bits) + lane;
    const int row = block.thread() >> bits;
    const int rows = block_threads >> bits;
    const int own = row * items_per_thread;
    const int length = static_cast<int>(least<int64_t>(tiling.length, count - start));
    const int present = column < tiling.width ? length : 0;
    F* const spread = shared.staged + ((row + row / items_per_thread) << bits) + lane;
    F* const gathered = shared.staged + ((own + row) << bits) + lane;
    constexpr int spread_step = block_threads + block_threads / items_per_thread;

    F items[items_per_thread], weights[items_per_thread];
    uint32_t heads = 0;
    if constexpr (has_entries) {
      if (own < length)
        heads = load<std::conditional_t<items_per_thread == 8, uint8_t, uint16_t>>(
            level.heads + ((start + own) >> 3));
      if (present == tiling.length) {
        level.read(start + row, rows, column, [](int) { return true; }, items);
      } else {
        level.read(
            start + row, rows, column, [&](int i) { return i * rows < present - row; }, items);
      }
      ONEPASS_UNROLL
      for (int i = 0; i < items_per_thread; ++i) spread[i * spread_step] = items[i];
    } else {
      ONEPASS_UNROLL
      for (int i = 0; i < items_per_thread; ++i) {
        if (i % 2 == 1 && own + i < length && level.closed[(start + own + i) / 2].end >= 0)
          heads |= 1U << i;
        const State<F> state = own + i < present
                                   ? level.states[(start + own + i) * tiling.width + column]
                                   : empty_state<F>();
        items[i] = state.shift;
        weights[i] = state.sum;
      }
    }
    if (block.thread() == 0)
      shared.closed = {above.states != nullptr ? length : 0, above.states != nullptr ? -1 : length};
    const Segmented<Block, F> groups(block, shared.segmented, heads, bits);
    if (above.states != nullptr && heads != 0 && lane == 0) {
      if (!groups.head_before) shared.closed.begin = own + lowest_bit(heads);
      if (!groups.head_after) shared.closed.end = own + highest_bit(heads);
    }

    F shifts[items_per_thread], sums[items_per_thread];
    ONEPASS_UNROLL
    for (int i = 0; i < items_per_thread; ++i) {
      if constexpr (has_entries) items[i] = gathered[i << bits];
      shifts[i] = items[i];
    }
    groups.reduce(shifts, -largest<F>, [](F a, F b) { return Max(a, b); });
    ONEPASS_UNROLL
    for (int i = 0; i < items_per_thread; ++i) {
      // +inf needs no clamp here: it makes its term NaN, and so its group, as it should.
      shifts[i] = Max(shifts[i], -largest<F>);
      items[i] = term(items[i], shifts[i]);
      sums[i] = has_entries ? items[i] : items[i] * weights[i];
    }
    groups.reduce(sums, 0, [](F a, F b) { return a + b; });

    const Closed closed = shared.closed;
    if (above.states != nullptr && present > 0) {
      State<F>* const states = above.states + 2 * tile * tiling.width + column;
      constexpr int last = items_per_thread - 1;
      if (row == 0) states[0] = closed.begin > 0 ? State<F>{shifts[0], sums[0]} : empty_state<F>();
      if (row == rows - 1)
        states[tiling.width] =
            closed.end >= 0 ? State<F>{shifts[last], sums[last]} : empty_state<F>();
      if (row == 0 && column == 0) above.closed[tile] = closed;
    }
    const int end = least(closed.end, present);
    if constexpr (has_entries) {
      ONEPASS_UNROLL
      for (int i = 0; i < items_per_thread; ++i)
        gathered[i << bits] = items[i] * softmax_factor(sums[i]);
      block.barrier();
      ONEPASS_UNROLL
      for (int i = 0; i < items_per_thread; ++i) items[i] = spread[i * spread_step];
      // A bit for each of the thread's entries that is closed.
      const auto below = [&](int limit) {
        return (1U << ((limit - row + rows - 1) >> (block_bits - bits))) - 1;
      };
      const uint32_t wanted = end > closed.begin ? below(end) & ~below(closed.begin) : 0;
      level.write(start + row, rows, column, [&](int i) { return (wanted & 1U << i) != 0; }, items);
    } else {
      ONEPASS_UNROLL
      for (int i = 0; i < items_per_thread; ++i) {
        if (own + i < closed.begin || own + i >= end) continue;
        level.states[(start + own + i) * tiling.width + column] = {shifts[i], sums[i]};
      }
    }
  }
};

template <class F, class Level>
struct OpenItemsKernel : KernelOf<F> {
  static constexpr int teams = block_threads / finishing_team;
  static constexpr int items_per_thread = items_of<F>;

  Tiling tiling;
  int64_t count;
  Level level;
  StateLevel<F> above;

  template <class Block>
  ONEPASS_DEVICE void operator()(const Block& block, Nothing& /*shared*/) const {
    const int bits = tiling.column_bits;
    const int lane = block.thread() % finishing_team;
    int64_t band;
    const int64_t tile =
        tiling.bands.divide(block.index() * teams + block.thread() / finishing_team, band);
    const int64_t start = tile * tiling.length;
    const int64_t column = (band << bits) + (lane & ((1 << bits) - 1));
    if (start >= count || column >= tiling.width) return;
    const int length = static_cast<int>(least<int64_t>(tiling.length, count - start));
    const Closed closed = above.closed[tile];
    const State<F> before = above.states[2 * tile * tiling.width + column];
    const State<F> after = above.states[(2 * tile + 1) * tiling.width + column];
    const int step = finishing_team >> bits;
    ONEPASS_ROLLED
    for (int side = 0; side < (closed.end >= 0 ? 2 : 1); ++side) {
      const State<F> state = side == 0 ? before : after;
      const int end = side == 0 ? closed.begin : length;
      for (int first = (side == 0 ? 0 : closed.end) + (lane >> bits); first < end;
           first += items_per_thread * step) {
        finish(start + first, step, column, [&](int i) { return first + i * step < end; }, state);
      }
    }
  }

  template <class Wanted>
  ONEPASS_DEVICE void finish(int64_t first, int step, int64_t column, const Wanted& wanted,
                             State<F> state) const {
    if constexpr (!std::is_same_v<Level, StateLevel<F>>) {
      F items[items_per_thread];
      level.read(first, step, column, wanted, items);
      const F factor = softmax_factor(state.sum);
      ONEPASS_UNROLL
      for (F& item : items) item = term(item, state.shift) * factor;
      level.write(first, step, column, wanted, items);
    } else {
      ONEPASS_UNROLL
      for (int i = 0; i < items_per_thread; ++i) {
        if (wanted(i)) level.states[(first + i * step) * tiling.width + column] = state;
      }
    }
  }
};

// All levels' scratch is taken at once, before the first level writes.
template <class F, class Level>
void solve(Call& call, const Tiling& tiling, int64_t count, const Level& level,
           StateLevel<F> room) {
  const int64_t tiles = ceil_div(count, tiling.length);
  const int64_t units = tiles * tiling.bands.value;
  launch(call, units,
         TileKernel<F, Level>{{}, tiling, count, level, tiles > 1 ? room : StateLevel<F>{}});
  if (tiles == 1) return;
  solve(call, tiling, 2 * tiles, room,
        StateLevel<F>{room.states + 2 * tiles * tiling.width, room.closed + tiles});
  using Open = OpenItemsKernel<F, Level>;
  launch(call, ceil_div(units, Open::teams), Open{{}, tiling, count, level, room});
}

EntryArray entry_array(Call& call, const Entries& entries) {
  return {entries.columns.data, entries.stride, entries.columns.dtype,
          Indexer(call, entries.columns)};
}

}  // namespace

void run(Call& call, const SegmentSoftmaxTask& task) {
  const int64_t width = task.values.columns.size();
  const int bits = bits_of(std::min<int64_t>(width, min_width) - 1);
  with_wide_type(std::max(task.values.columns.dtype, task.out.columns.dtype), [&](auto number) {
    using F = decltype(number);
    const Tiling tiling{bits, items_of<F> * block_threads >> bits, width,
                        Divisor(ceil_div(width, 1 << bits))};
    int64_t all_tiles = 0;
    for (int64_t count = task.count; count > tiling.length; count *= 2) {
      all_tiles += count = ceil_div(count, tiling.length);
    }
    StateLevel<F> room{};
    if (all_tiles > 0) {
      auto* const states = call.take<State<F>>(all_tiles * (2 * width + 1));
      room = {states, reinterpret_cast<Closed*>(states + all_tiles * 2 * width)};
    }
    const auto solve_in = [&]<class Index>(const Index* order) {
      const EntryLevel<F, Index> entries{entry_array(call, task.values),
                                         entry_array(call, task.out),
                                         order,
                                         reinterpret_cast<const std::byte*>(task.grouping.heads),
                                         task.unread,
                                         task.needs_order};
      solve(call, tiling, task.count, entries, room);
    };
    const View& order = task.grouping.order;
    if (order.data == nullptr) return solve_in(static_cast<const void*>(nullptr));
    with_index_type(order.dtype, [&](auto index) {
      solve_in(reinterpret_cast<const decltype(index)*>(order.data));
    });
  });
}

}  // namespace onepass::gpu
