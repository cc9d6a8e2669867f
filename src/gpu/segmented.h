// Reduction within the groups of one tile. A thread holds consecutive items of one column, and
// 2^column_bits neighbouring threads hold the same items of other columns.
#pragma once

#include "gpu/lanes.h"

namespace onepass::gpu {

// As many as registers hold, since what threads exchange costs the same for any number.
template <class F>
inline constexpr int items_of = 64 / sizeof(F);

template <class F>
struct SegmentedShared {
  uint64_t heads[block_threads / min_width];  // For each warp, its threads that hold a head.
  uint32_t own_heads[block_threads];
  F scanned[block_threads];
  F totals[block_threads + min_width];
};

template <class Block, class F>
class Segmented {
  static constexpr int items_per_thread = items_of<F>;
  static constexpr int width = Block::width;
  static constexpr int warps = block_threads / width;

 public:
  // `heads` has a bit for each of the thread's items. This passes a barrier.
  ONEPASS_DEVICE Segmented(const Block& block, SegmentedShared<F>& shared, uint32_t heads,
                           int column_bits)
      : block_(block), shared_(shared), columns_(1 << column_bits) {
    const int thread = block.thread();
    const int lane = thread % width;
    const int column = thread & (columns_ - 1);
    const uint64_t votes = block.ballot(heads != 0);
    shared.own_heads[thread] = heads;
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
    constexpr int last = items_per_thread - 1;
    const int thread = block_.thread();
    F running = items[0];
    for_each_follower<1>(
        [&](int i, bool follows) { running = follows ? combine(running, items[i]) : items[i]; });
    ONEPASS_UNROLL
    for (int distance = 1; distance < width; distance *= 2) {
      if (distance < columns_) continue;
      const F other = block_.shuffle_up(running, distance);
      if (distance <= reach_) running = combine(other, running);
    }
    shared_.scanned[thread] = running;
    block_.barrier();

    F carried = nothing;
    if (const int before = thread - columns_; before >= 0) {
      const int last_lane = width - columns_ + (thread & (columns_ - 1));
      ONEPASS_ROLLED
      for (int warp = first_warp_; warp < before / width; ++warp) {
        carried = combine(carried, shared_.scanned[warp * width + last_lane]);
      }
      carried = combine(carried, shared_.scanned[before]);
    }
    const bool starts_group = (shared_.own_heads[thread] & 1) != 0;
    if (!starts_group) items[0] = combine(carried, items[0]);
    for_each_follower<1>([&](int i, bool follows) {
      if (follows) items[i] = combine(items[i - 1], items[i]);
    });

    // A group's total stands at its last item. The thread with the next head passes it back.
    const auto spread_back = [&] {
      for_each_follower<-1>([&](int i, bool follows) {
        if (follows) items[i - 1] = items[i];
      });
    };
    spread_back();
    shared_.totals[thread] = starts_group ? carried : items[0];
    if (thread >= block_threads - columns_) shared_.totals[thread + columns_] = items[last];
    block_.barrier();
    items[last] = shared_.totals[next_];
    spread_back();
  }

  // Whether an earlier or a later thread holds a head.
  bool head_before;
  bool head_after;

 private:
  // Calls visit(i, whether item i is in the group of the one before) for all but the first item.
  // The heads are read anew each time, or the compiler would spend more on keeping 16 flags.
  template <int direction, class Visit>
  ONEPASS_DEVICE void for_each_follower(const Visit& visit) const {
    const uint32_t heads = static_cast<volatile uint32_t*>(shared_.own_heads)[block_.thread()];
    ONEPASS_UNROLL
    for (int k = 1; k < items_per_thread; ++k) {
      const int i = direction > 0 ? k : items_per_thread - k;
      visit(i, (heads & 1U << i) == 0);
    }
  }

  const Block& block_;
  SegmentedShared<F>& shared_;
  int columns_;
  int reach_;  // Lanes back to the nearest head, or to the warp's start.
  int first_warp_;
  int next_;
};

}  // namespace onepass::gpu
