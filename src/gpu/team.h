#pragma once

#include "gpu/lanes.h"

namespace onepass::gpu {

// The threads that share one piece of work: 2^bits of them, side by side in a block.
struct Team {
  int bits;

  // Enough threads for each to take up to `each` of `count` things.
  static Team for_work(int64_t count, int64_t each, int most = block_threads) {
    return {bits_of(std::min<int64_t>(ceil_div(count, each), most) - 1)};
  }
  // A team that outgrows a warp pays for a barrier, so its threads then take more.
  static Team for_row(int64_t count, int64_t each_in_warp, int64_t each_beyond) {
    constexpr int warp = 32;
    return {std::max(for_work(count, each_in_warp, warp).bits, for_work(count, each_beyond).bits)};
  }
  [[nodiscard]] constexpr int size() const { return 1 << bits; }
  [[nodiscard]] int64_t blocks_for(int64_t teams) const {
    return ceil_div(teams, block_threads >> bits);
  }

  template <class Block>
  ONEPASS_DEVICE int64_t index(const Block& block) const {
    return block.index() * (block_threads >> bits) + (block.thread() >> bits);
  }
  template <class Block>
  ONEPASS_DEVICE int lane(const Block& block) const {
    return block.thread() & (size() - 1);
  }

  template <class F>
  struct Exchange {
    F shifts[block_threads / min_width];
    F sums[block_threads / min_width];
  };

  // A team within a warp needs no `exchange`.
  template <class Block, class F>
  ONEPASS_DEVICE State<F> merge(const Block& block, State<F> state, Exchange<F>* exchange) const {
    if (bits == 0) return state;
    const F shift =
        reduce_lanes(block, state.shift, size(), exchange != nullptr ? exchange->shifts : nullptr,
                     [](F a, F b) { return Max(a, b); });
    const F sum = state.sum * term(state.shift, shift);
    return {shift, reduce_lanes(block, sum, size(), exchange != nullptr ? exchange->sums : nullptr,
                                [](F a, F b) { return a + b; })};
  }
};

}  // namespace onepass::gpu
