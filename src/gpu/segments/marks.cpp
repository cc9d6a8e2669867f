// One pass over pointers or keys that checks them and marks where groups start.
#include "gpu/segments/index_array.h"

namespace onepass::gpu {
namespace {

// A thread's loads under way.
constexpr int items_per_thread = 4;
constexpr int tile = items_per_thread * block_threads;

// Atomics on one address are slow, so a team of `lanes` threads does one at most.
template <class Block>
ONEPASS_DEVICE void raise_finding(const Block& block, int lanes, uint64_t* exchange,
                                  uint64_t* finding, uint64_t value) {
  value = reduce_lanes(block, value, lanes, exchange,
                       [](uint64_t a, uint64_t b) { return a < b ? b : a; });
  if (block.thread() % lanes == 0 && value != 0) atomic_max(finding, value);
}

// A thread takes neighbouring pointers, which mostly point into one word of the heads.
struct PointersKernel : KernelOf<> {
  [[maybe_unused]] static constexpr int resident_blocks = 8;

  IndexArray ptr;
  int64_t count;
  int64_t entries;
  uint32_t* heads;
  Findings* findings;

  template <class Block>
  ONEPASS_DEVICE void operator()(const Block& block, Nothing& /*shared*/) const {
    const int64_t first = block.index() * tile + block.thread() * items_per_thread;
    int64_t values[items_per_thread + 1];
    ptr.read(values, 0, [&](int i) { return least(first + i > 0 ? first + i - 1 : 0, count - 1); });
    uint64_t bad = 0;
    uint32_t bits = 0;
    int64_t word = 0;
    ONEPASS_UNROLL
    for (int i = 0; i < items_per_thread; ++i) {
      const int64_t position = first + i;
      const int64_t value = values[i + 1];
      if (position >= count || bad != 0) continue;
      if (value < 0 || value < values[i] || value > entries || (position == 0 && value != 0) ||
          (position == count - 1 && value != entries)) {
        bad = ~static_cast<uint64_t>(position);
      } else if (value != values[i] && value != entries) {
        if (bits != 0 && value >> 5 != word) {
          atomic_or(heads + word, bits);
          bits = 0;
        }
        word = value >> 5;
        bits |= 1U << (value & 31);
      }
    }
    if (bits != 0) atomic_or(heads + word, bits);
    if (block.ballot(bad != 0) != 0)
      raise_finding(block, Block::width, nullptr, &findings->bad_pointer, bad);
  }
};

// A warp's votes are consecutive bytes of the heads.
struct KeysKernel : KernelOf<> {
  // Enough to make the reports at the end cheap.
  static constexpr int tiles_per_block = 4;

  struct Shared {
    uint64_t exchange[3][block_threads / min_width];
  };

  struct DeviceKey {
    IndexArray values;
    int64_t limit;
    bool groups;
  };

  int64_t count;
  int key_count;
  bool distinct;
  uint8_t* heads;
  Findings* findings;
  DeviceKey keys[max_rank];

  template <class Block>
  ONEPASS_DEVICE void operator()(const Block& block, Shared& shared) const {
    Findings found{};
    const int64_t end = least((block.index() + 1) * tiles_per_block * tile, count);
    for (int64_t start = block.index() * tiles_per_block * tile; start < end; start += tile)
      mark_tile(block, start, found);
    if (findings == nullptr) return;
    raise_finding(block, block_threads, shared.exchange[0], &findings->bad_key, found.bad_key);
    raise_finding(block, block_threads, shared.exchange[1], &findings->unsorted, found.unsorted);
    raise_finding(block, block_threads, shared.exchange[2], &findings->largest_key,
                  found.largest_key);
  }

  template <class Block>
  ONEPASS_DEVICE void mark_tile(const Block& block, int64_t start, Findings& found) const {
    const int last = static_cast<int>(least<int64_t>(tile, count - start)) - 1;
    const int lowest = start > 0 ? -1 : 0;
    const auto place = [&](int i) { return block.thread() + i * block_threads; };
    uint8_t* const bytes = heads + start / 8;
    uint32_t marked[items_per_thread];
    ONEPASS_UNROLL
    for (int i = 0; i < items_per_thread; ++i) marked[i] = bytes[least(place(i), last) >> 3];

    // A bit for each of the thread's items.
    uint32_t tied = ~0U, falls = 0, starts = 0, invalid = 0;
    ONEPASS_ROLLED
    for (int k = 0; k < key_count; ++k) {
      const DeviceKey& key = keys[k];
      int64_t values[2 * items_per_thread];
      key.values.read(values, start, [&](int i) {
        const int position = least(place(i / 2), last) - i % 2;
        return position < lowest ? lowest : position;
      });
      uint32_t changes = 0;
      ONEPASS_UNROLL
      for (int i = 0; i < items_per_thread; ++i) {
        const int64_t value = values[2 * i];
        if (value < values[2 * i + 1]) falls |= tied & 1U << i;
        if (value != values[2 * i + 1]) changes |= 1U << i;
        if (static_cast<uint64_t>(value) >= static_cast<uint64_t>(key.limit)) invalid |= 1U << i;
        if (static_cast<uint64_t>(value) > found.largest_key) found.largest_key = value;
      }
      tied &= ~changes;
      if (key.groups) starts |= changes;
    }
    if (distinct) falls |= tied;

    const int lane = block.thread() % Block::width;
    uint32_t present = 0, exempt = start + block.thread() == 0 ? 1 : 0;
    ONEPASS_UNROLL
    for (int i = 0; i < items_per_thread; ++i) {
      if (place(i) <= last) present |= 1U << i;
      exempt |= (marked[i] >> (lane & 7) & 1) << i;
      const auto votes =
          static_cast<uint8_t>(block.ballot((starts & present & 1U << i) != 0) >> lane);
      if ((lane & 7) == 0 && votes != 0)
        bytes[place(i) >> 3] = static_cast<uint8_t>(marked[i] | votes);
    }
    const auto note = [&](uint64_t& finding, uint32_t items) {
      if (finding == 0 && items != 0)
        finding = ~static_cast<uint64_t>(start + place(lowest_bit(items)));
    };
    note(found.bad_key, invalid & present);
    note(found.unsorted, falls & present & ~exempt);
  }
};

}  // namespace

void run(Call& call, const MarkPointersTask& task) {
  const int64_t count = task.ptr.size();
  launch(call, ceil_div(count, tile),
         PointersKernel{{},
                        task.ptr,
                        count,
                        task.entries,
                        reinterpret_cast<uint32_t*>(task.heads),
                        task.findings});
}

void run(Call& call, const MarkKeysTask& task) {
  KeysKernel kernel{{},
                    task.keys[0].values.size(),
                    0,
                    task.distinct,
                    reinterpret_cast<uint8_t*>(task.heads),
                    task.findings,
                    {}};
  for (const Key& key : task.keys)
    kernel.keys[kernel.key_count++] = {key.values, key.limit, key.groups};
  launch(call, ceil_div(kernel.count, KeysKernel::tiles_per_block * tile), kernel);
}

}  // namespace onepass::gpu
