// Reduction within the groups of one tile. A thread holds consecutive items of one column, and
// 2^column_bits neighbouring threads hold the same items of other columns. It reduces the pieces
// into which heads cut its items, and exchanges only the first and the last of them.
#pragma once

#include "gpu/segments/entries.h"

namespace onepass::gpu {

// As many as registers hold. An odd number keeps the threads' items in different banks.
template <class F>
inline constexpr int items_of = 64 / sizeof(F) - 1;

// The items of a tile from `begin` up to `end` are in closed groups. Without a head, end < 0.
struct Closed {
  int begin;
  int end;
};

template <class F>
struct PiecesShared {
  uint64_t heads[block_threads / min_width];  // For each warp, its threads that hold a head.
  State<F> scanned[block_threads];
  State<F> totals[block_threads + min_width];
  Closed closed;
};

template <RowFamily family, class F>
class Pieces {
  static constexpr int items = items_of<F>;

 public:
  // A bit for each of the thread's items.
  uint32_t heads;

  // On entry, each state has an item's own shift, and term_at(i, shift) is its sum for another
  // shift. On return, each is that of the item's group within the tile, and shared.closed is set.
  template <class Block, class TermAt>
  ONEPASS_DEVICE void reduce(const Block& block, PiecesShared<F>& shared, int column_bits,
                             State<F> (&states)[items], const TermAt& term_at) const {
    if constexpr (has_shift(family)) {
      total_each([&](int i) -> F& { return states[i].shift; }, [](F a, F b) { return Max(a, b); });
    }
    ONEPASS_UNROLL
    for (int i = 0; i < items; ++i) {
      states[i].shift = has_shift(family) ? shift_for(states[i].shift) : 0;
      states[i].sum = term_at(i, states[i].shift);
    }
    total_each([&](int i) -> F& { return states[i].sum; }, [](F a, F b) { return a + b; });

    State<F> first = (heads & 1) != 0 ? empty_state<F>() : states[0];
    State<F> last = states[items - 1];
    join(block, shared, column_bits, first, last);
    const int first_end = lowest_bit(heads | 1U << items);
    const int last_begin = heads != 0 ? highest_bit(heads) : items;
    ONEPASS_UNROLL
    for (int i = 0; i < items; ++i) {
      if (i < first_end) states[i] = first;
      if (i >= last_begin) states[i] = last;
    }
  }

 private:
  // Gives each item the combination of its piece.
  template <class At, class Combine>
  ONEPASS_DEVICE void total_each(const At& at, const Combine& combine) const {
    ONEPASS_UNROLL
    for (int i = 1; i < items; ++i) {
      if ((heads & 1U << i) == 0) at(i) = combine(at(i - 1), at(i));
    }
    ONEPASS_UNROLL
    for (int i = items - 1; i > 0; --i) {
      if ((heads & 1U << i) == 0) at(i - 1) = at(i);
    }
  }

  ONEPASS_DEVICE static State<F> merged(State<F> a, State<F> b) {
    if constexpr (!has_shift(family)) return {0, a.sum + b.sum};
    const bool rises = a.shift < b.shift;
    const State<F> low = rises ? a : b, high = rises ? b : a;
    return {high.shift, MulAdd(low.sum, term(low.shift, high.shift), high.sum)};
  }

  // Replaces the states of the piece before the thread's first head, and of that from its last head
  // on, by those of their groups.
  template <class Block>
  ONEPASS_DEVICE void join(const Block& block, PiecesShared<F>& shared, int column_bits,
                           State<F>& first, State<F>& last) const {
    constexpr int width = Block::width;
    const int columns = 1 << column_bits;
    const int thread = block.thread();
    const int column = thread & (columns - 1);
    const int place = thread % width | (columns - 1);
    const uint64_t votes = block.ballot(heads != 0);
    const uint64_t up_to_here = ~uint64_t{0} >> (63 - place);
    // Lanes back to the nearest head, or to the warp's start.
    const int reach = place - highest_bit((votes & up_to_here) | 1 << (columns - 1));
    State<F> running = last;
    ONEPASS_ROLLED
    for (int distance = columns; distance < width; distance *= 2) {
      const State<F> other{has_shift(family) ? block.shuffle_up(running.shift, distance) : 0,
                           block.shuffle_up(running.sum, distance)};
      if (distance <= reach) running = merged(other, running);
    }
    shared.scanned[thread] = running;
    if (thread % width == 0) shared.heads[thread / width] = votes;
    if (thread == 0) shared.closed = {items * (block_threads >> column_bits), -1};
    block.barrier();

    // Back to the nearest warp before this thread's items that holds a head.
    bool head_before = false;
    if (const int before = thread - columns; before >= 0) {
      int warp = before / width;
      first = merged(shared.scanned[before], first);
      head_before = shared.heads[warp] << (63 - before % width) != 0;
      while (!head_before && warp > 0) {
        first = merged(shared.scanned[warp * width - columns + column], first);
        head_before = shared.heads[--warp] != 0;
      }
    }
    shared.totals[thread] = first;
    if (thread >= block_threads - columns)
      shared.totals[thread + columns] = heads != 0 ? last : first;

    // The thread with the next head has the total of the group that ends there.
    int warp = thread / width;
    uint64_t later = votes & ~up_to_here;
    while (later == 0 && warp + 1 < block_threads / width) later = shared.heads[++warp];
    if (heads != 0 && column == 0) {
      const int own = (thread >> column_bits) * items;
      if (!head_before) shared.closed.begin = own + lowest_bit(heads);
      if (later == 0) shared.closed.end = own + highest_bit(heads);
    }
    block.barrier();
    last = shared.totals[(later != 0 ? warp * width + lowest_bit(later) : block_threads) + column];
    if (heads == 0) first = last;
  }
};

}  // namespace onepass::gpu
