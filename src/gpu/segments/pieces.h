// Reduction within the groups of one tile. A thread holds consecutive items of one column, and
// 2^column_bits neighbouring threads hold the same items of other columns. It reduces the pieces
// into which heads cut its items, and exchanges only the first and the last of them.
#pragma once

#include "gpu/lanes.h"

namespace onepass::gpu {

// As many as registers hold, since what threads exchange costs the same for any number. An odd
// number keeps the threads' items in different banks.
template <class F>
inline constexpr int items_of = sizeof(F) == 4 ? 25 : 9;

template <RowFamily family, class F>
ONEPASS_DEVICE State<F> merged(State<F> a, State<F> b) {
  if constexpr (!has_shift(family)) return {0, a.sum + b.sum};
  const bool rises = a.shift < b.shift;
  const State<F> low = rises ? a : b, high = rises ? b : a;
  return {high.shift, MulAdd(low.sum, term(low.shift, high.shift), high.sum)};
}

// The states of the whole groups before a tile's first head, and from its last head on.
template <class F>
struct Outside {
  bool known = false;
  State<F> before = {};
  State<F> after = {};
};

template <class F>
struct PiecesShared {
  uint64_t heads[block_threads / min_width];  // For each warp, its threads that hold a head.
  uint32_t own_heads[block_threads];
  State<F> scanned[block_threads];
  State<F> totals[block_threads + min_width];
};

template <RowFamily family, class F>
class Pieces {
  static constexpr int items = items_of<F>;

 public:
  // Set each to its item's own shift before the reduction. Afterwards they are the pieces'.
  F shifts[items];

  // `heads` has a bit for each of the thread's items.
  ONEPASS_DEVICE explicit Pieces(uint32_t heads) : heads_(heads) {}

  // term_at(i, shift) is an item's sum for another shift.
  template <class Block, class TermAt>
  ONEPASS_DEVICE void reduce(const Block& block, PiecesShared<F>& shared, int column_bits,
                             const Outside<F>& outside, const TermAt& term_at) {
    // The heads are read anew for each sweep, or the compiler would keep each bit in a register.
    volatile uint32_t& own_heads = shared.own_heads[block.thread()];
    own_heads = heads_;
    if constexpr (has_shift(family))
      total_each(own_heads, shifts, [](F a, F b) { return Max(a, b); });
    ONEPASS_UNROLL
    for (int i = 0; i < items; ++i) {
      shifts[i] = has_shift(family) ? shift_for(shifts[i]) : 0;
      sums_[i] = term_at(i, shifts[i]);
    }
    total_each(own_heads, sums_, [](F a, F b) { return a + b; });
    first_ = (heads_ & 1) != 0 ? empty_state<F>() : State<F>{shifts[0], sums_[0]};
    last_ = {shifts[items - 1], sums_[items - 1]};
    join(block, shared, column_bits, outside);
  }

  // The state of an item's group.
  ONEPASS_DEVICE State<F> state_of(int i) const {
    return {pick(i, first_.shift, shifts[i], last_.shift),
            pick(i, first_.sum, sums_[i], last_.sum)};
  }

  // What turns the item's term into its softmax, or into a gradient for a given 1.
  ONEPASS_DEVICE F factor_of(const RowOptions& options, int i) const {
    const auto factor = [&](F shift, State<F> group) {
      return term(shift, group.shift) * factor_of_terms(options, group.sum, F{1});
    };
    return pick(i, factor(shifts[0], first_), factor_of_terms(options, sums_[i], F{1}),
                factor(shifts[items - 1], last_));
  }

 private:
  ONEPASS_DEVICE F pick(int i, F first, F inner, F last) const {
    return (heads_ & ((2U << i) - 1)) == 0 ? first : heads_ < 2U << i ? last : inner;
  }

  // Gives each item the combination of its piece.
  template <class Combine>
  ONEPASS_DEVICE static void total_each(const volatile uint32_t& own_heads, F (&values)[items],
                                        const Combine& combine) {
    uint32_t heads = own_heads;
    ONEPASS_UNROLL
    for (int i = 1; i < items; ++i) {
      if ((heads & 1U << i) == 0) values[i] = combine(values[i - 1], values[i]);
    }
    heads = own_heads;
    ONEPASS_UNROLL
    for (int i = items - 1; i > 0; --i) {
      if ((heads & 1U << i) == 0) values[i - 1] = values[i];
    }
  }

  // Replaces the states of the first and the last piece by those of their groups.
  template <class Block>
  ONEPASS_DEVICE void join(const Block& block, PiecesShared<F>& shared, int column_bits,
                           const Outside<F>& outside) {
    constexpr unsigned width = Block::width;
    using Votes = std::conditional_t<(width > 32), uint64_t, uint32_t>;
    const unsigned columns = 1U << column_bits;
    const auto thread = static_cast<unsigned>(block.thread());
    const unsigned column = thread & (columns - 1), lane = thread % width;
    const auto votes = static_cast<Votes>(block.ballot(heads_ != 0));
    const Votes earlier = votes & ((Votes{1} << (lane - column)) - 1);
    // Lanes back to the nearest head, or to the warp's start.
    const unsigned reach = heads_ != 0 ? 0 : (lane | (columns - 1)) - highest_bit(earlier | 1);
    State<F> running = last_;
    ONEPASS_ROLLED
    for (unsigned distance = columns; distance < width; distance *= 2) {
      const State<F> other{has_shift(family) ? block.shuffle_up(running.shift, distance) : 0,
                           block.shuffle_up(running.sum, distance)};
      if (distance <= reach) running = merged<family>(other, running);
    }
    shared.scanned[thread] = running;
    if (lane == 0) shared.heads[thread / width] = votes;
    block.barrier();

    if (lane >= columns) first_ = merged<family>(shared.scanned[thread - columns], first_);
    bool head_before = earlier != 0;
    ONEPASS_ROLLED
    for (unsigned warp = thread / width; !head_before && warp > 0; --warp) {
      first_ = merged<family>(shared.scanned[warp * width - columns + column], first_);
      head_before = static_cast<Votes>(shared.heads[warp - 1]) != 0;
    }
    if (outside.known && !head_before) first_ = outside.before;
    shared.totals[thread] = first_;
    if (thread >= block_threads - columns)
      shared.totals[thread + columns] = outside.known ? outside.after
                                        : heads_ != 0 ? last_
                                                      : first_;

    // The thread with the next head has the total of the group that ends there.
    unsigned warp = thread / width;
    Votes later = votes & ~Votes{1} << (lane | (columns - 1));
    ONEPASS_ROLLED
    while (later == 0 && ++warp < block_threads / width)
      later = static_cast<Votes>(shared.heads[warp]);
    block.barrier();
    last_ = shared.totals[warp * width + (later != 0 ? lowest_bit(later) : 0) + column];
    if (heads_ == 0) first_ = last_;
  }

  uint32_t heads_;
  F sums_[items];
  State<F> first_;
  State<F> last_;
};

}  // namespace onepass::gpu
