// Makes index arrays from others: gathered keys, the segment of each entry, and ranks of groups.
#include "gpu/segments/index_array.h"

namespace onepass::gpu {
namespace {

// A thread's loads under way.
constexpr int items_per_thread = 4;
constexpr int tile = items_per_thread * block_threads;

struct TakeKeysKernel : KernelOf<> {
  IndexArray source;
  IndexArray order;
  IndexArray keys;
  int64_t count;
  Batching batching;

  template <class Block>
  ONEPASS_DEVICE void operator()(const Block& block, Nothing& /*shared*/) const {
    const int64_t first = block.index() * tile + block.thread();
    int64_t places[items_per_thread], values[items_per_thread];
    order.read(places, 0, [&](int i) { return least(first + i * block_threads, count - 1); });
    source.read(values, 0, [&](int i) { return places[i]; });
    ONEPASS_UNROLL
    for (int i = 0; i < items_per_thread; ++i) {
      const int64_t position = first + i * block_threads;
      if (position < count) keys.write(position, batching.join(position, values[i]));
    }
  }
};

// A thread bisects for its first position, and gallops from there to each of the next.
struct ExpandKernel : KernelOf<> {
  [[maybe_unused]] static constexpr int resident_blocks = 8;
  static constexpr int positions = 16;

  struct Shared {
    int64_t found[(positions + 1) * block_threads];
  };

  IndexArray ptr;
  int64_t segments;
  IndexArray index;
  int64_t count;

  template <class Block>
  ONEPASS_DEVICE void operator()(const Block& block, Shared& shared) const {
    const int64_t start = block.index() * positions * block_threads;
    int64_t segment = 0, end = -1;
    ONEPASS_ROLLED
    for (int i = 0; i < positions; ++i) {
      const int64_t position = least(start + block.thread() * positions + i, count - 1);
      if (position >= end) {
        segment = i == 0 ? bisect(position, 0, segments) : gallop(position, segment + 1);
        end = ptr[least(segment + 1, segments)];
      }
      shared.found[block.thread() * (positions + 1) + i] = segment;
    }
    block.barrier();
    ONEPASS_ROLLED
    for (int i = block.thread(); i < positions * block_threads && start + i < count;
         i += block_threads) {
      index.write(start + i, shared.found[i + i / positions]);
    }
  }

  // The last segment from `low` up to `high` that starts no later than `position`.
  ONEPASS_DEVICE int64_t bisect(int64_t position, int64_t low, int64_t high) const {
    while (high - low > 1) {
      const int64_t middle = low + (high - low) / 2;
      (ptr[middle] <= position ? low : high) = middle;
    }
    return low;
  }

  ONEPASS_DEVICE int64_t gallop(int64_t position, int64_t low) const {
    int64_t step = 1;
    for (; low + step < segments && ptr[low + step] <= position; step *= 2) low += step;
    return bisect(position, low, least(low + step, segments));
  }
};

// One launch counts the heads in each block's chunk; the next adds up the counts before its own.
struct RankKernel : KernelOf<> {
  static constexpr int64_t most_blocks = 1024;

  struct Shared {
    int64_t exchange[block_threads / min_width];
  };

  const uint64_t* heads;
  int64_t count;
  int64_t chunk;  // A multiple of the block.
  int64_t* counts;
  IndexArray order;
  IndexArray before;
  IndexArray firsts;
  IndexArray index;
  bool counting = true;

  ONEPASS_DEVICE uint64_t word_at(int64_t position) const {
    return position < count ? heads[position / 64] | (position < 64 ? 1 : 0) : 0;
  }

  template <class Block>
  ONEPASS_DEVICE void operator()(const Block& block, Shared& shared) const {
    const int64_t start = block.index() * chunk, end = least(start + chunk, count);
    int64_t rank = 0;
    if (counting) {
      for (int64_t i = start + 64 * block.thread(); i < end; i += 64 * block_threads)
        rank += count_bits(word_at(i));
    } else {
      for (int64_t i = block.thread(); i < block.index(); i += block_threads) rank += counts[i];
    }
    rank = reduce_lanes(block, rank, block_threads, shared.exchange,
                        [](int64_t a, int64_t b) { return a + b; });
    if (counting) {
      if (block.thread() == 0) counts[block.index()] = rank;
      return;
    }
    for (int64_t base = start; base < end; base += block_threads) {
      int64_t own = 0;
      bool is_head = false;
      for (int k = 0; k < block_threads / 64; ++k) {
        const uint64_t word = word_at(base + 64 * k);
        if (k == block.thread() / 64) {
          const uint64_t bit = uint64_t{1} << block.thread() % 64;
          own = rank + count_bits(word & (bit - 1));
          is_head = (word & bit) != 0;
        }
        rank += count_bits(word);
      }
      const int64_t position = base + block.thread();
      if (position >= end) continue;
      before.write(position, own);
      if (position == count - 1) before.write(count, rank);
      if (!is_head) continue;
      firsts.write(own, order[position]);
      index.write(order[position], own);
    }
  }
};

}  // namespace

void run(Call& call, const TakeKeysTask& task) {
  const int64_t count = task.keys.size();
  launch(call, ceil_div(count, tile),
         TakeKeysKernel{{}, task.source, task.order, task.keys, count, task.batching});
}

void run(Call& call, const ExpandPointersTask& task) {
  const int64_t count = task.index.size();
  launch(call, ceil_div(count, ExpandKernel::positions * block_threads),
         ExpandKernel{{}, task.ptr, task.ptr.size() - 1, task.index, count});
}

void run(Call& call, const RankGroupsTask& task) {
  const int64_t count = task.order.size();
  const int64_t chunk = round_up(ceil_div(count, RankKernel::most_blocks), block_threads);
  const int64_t blocks = ceil_div(count, chunk);
  RankKernel kernel{{},         task.heads,  count,       chunk,     call.take<int64_t>(blocks),
                    task.order, task.before, task.firsts, task.index};
  launch(call, blocks, kernel);
  kernel.counting = false;
  launch(call, blocks, kernel);
}

}  // namespace onepass::gpu
