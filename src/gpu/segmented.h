// Reduction within the groups of one tile. A thread holds consecutive items of one column, and
// 2^column_bits neighbouring threads hold the same items of other columns.
#pragma once

#include "gpu/lanes.h"

namespace onepass::gpu {

// So that a thread's heads are one byte.
inline constexpr int items_per_thread = 8;

template <class F>
struct SegmentedShared {
  uint64_t heads[block_threads / min_width];  // For each warp, its threads that hold a head.
  F scanned[block_threads];
  F totals[block_threads + min_width];
};

template <class Block, class F>
class Segmented {
  static constexpr int width = Block::width;
  static constexpr int warps = block_threads / width;

 public:
  // `heads` has a bit for each of the thread's items. This passes a barrier.
  ONEPASS_DEVICE Segmented(const Block& block, SegmentedShared<F>& shared, uint32_t heads,
                           int column_bits)
      : block_(block), shared_(shared), heads_(heads), columns_(1 << column_bits) {
    const int thread = block.thread();
    const int lane = thread % width;
    const int column = thread & (columns_ - 1);
    const uint64_t votes = block.ballot(heads != 0);
    if (lane == 0) shared.heads[thread / width] = votes;
    block.barrier();

    const uint64_t up_to_here = ~uint64_t{0} >> (63 - (lane | (columns_ - 1)));
    reach_ = (lane | (columns_ - 1)) - highest_bit((votes & up_to_here) | 1 << (columns_ - 1));

    // The nearest warp before this thread's items that holds a head.
    const int before = thread - columns_;
    first_warp_ = before < 0 ? -1 : before / width;
    uint64_t earlier = before < 0 ? 0 : shared.heads[first_warp_] << (63 - before % width);
    while (earlier == 0 && first_warp_ > 0) earlier = shared.heads[--first_warp_];
    head_before = earlier != 0;

    int warp = thread / width;
    uint64_t later = votes & ~up_to_here;
    while (later == 0 && warp + 1 < warps) later = shared.heads[++warp];
    head_after = later != 0;
    next_ = (head_after ? warp * width + lowest_bit(later) : block_threads) + column;
  }

  // Gives every item the combination of its group's items in the tile, all with the same bits.
  template <class Combine>
  ONEPASS_DEVICE void reduce(F (&items)[items_per_thread], F nothing,
                             const Combine& combine) const {
    const int thread = block_.thread();
    F running = nothing;
    ONEPASS_UNROLL
    for (int i = 0; i < items_per_thread; ++i)
      running = combine(is_head(i) ? nothing : running, items[i]);
    ONEPASS_UNROLL
    for (int distance = 1; distance < width; distance *= 2) {
      if (distance < columns_) continue;
      const F other = block_.shuffle_up(running, distance);
      if (distance <= reach_) running = combine(other, running);
    }
    shared_.scanned[thread] = running;
    block_.barrier();

    running = nothing;
    if (const int before = thread - columns_; before >= 0) {
      const int last_lane = width - columns_ + (thread & (columns_ - 1));
      for (int warp = first_warp_; warp < before / width; ++warp) {
        running = combine(running, shared_.scanned[warp * width + last_lane]);
      }
      running = combine(running, shared_.scanned[before]);
    }
    const F carried = running;
    ONEPASS_UNROLL
    for (int i = 0; i < items_per_thread; ++i) {
      items[i] = running = combine(is_head(i) ? nothing : running, items[i]);
    }
    // A group's total stands at its last item. The thread with the next head passes it back.
    ONEPASS_UNROLL
    for (int i = items_per_thread - 1; i >= 0; --i) {
      if (is_head(i)) running = i > 0 ? items[i > 0 ? i - 1 : 0] : carried;
    }
    shared_.totals[thread] = running;
    if (thread >= block_threads - columns_)
      shared_.totals[thread + columns_] = items[items_per_thread - 1];
    block_.barrier();

    items[items_per_thread - 1] = shared_.totals[next_];
    ONEPASS_UNROLL
    for (int i = items_per_thread - 2; i >= 0; --i) {
      if (!is_head(i + 1)) items[i] = items[i + 1];
    }
  }

  // Whether an earlier or a later thread holds a head.
  bool head_before;
  bool head_after;

 private:
  ONEPASS_DEVICE bool is_head(int i) const { return (heads_ >> i & 1) != 0; }

  const Block& block_;
  SegmentedShared<F>& shared_;
  uint32_t heads_;
  int columns_;
  int reach_;  // Lanes back to the nearest head, or to the warp's start.
  int first_warp_;
  int next_;
};

}  // namespace onepass::gpu
