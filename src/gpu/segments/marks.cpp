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

// A thread takes the keys of one byte of the heads.
struct KeysKernel : KernelOf<> {
  static constexpr int items = 8;
  // Enough to make the reports at the end cheap.
  static constexpr int steps = 2;
  static constexpr int block_items = steps * items * block_threads;

  struct Shared {
    uint64_t exchange[2][block_threads / min_width];
  };

  struct DeviceKey {
    IndexArray values;
    int64_t limit;
    bool groups;
    bool packed;  // Whether the values lie side by side, and aligned.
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
    ONEPASS_ROLLED
    for (int step = 0; step < steps; ++step) {
      const int64_t first =
          block.index() * block_items + (step * block_threads + block.thread()) * items;
      if (first < count) mark(first, found);
    }
    if (findings == nullptr) return;
    if (block.ballot(found.bad_key != 0) != 0)
      raise_finding(block, Block::width, nullptr, &findings->bad_key, found.bad_key);
    raise_finding(block, block_threads, shared.exchange[0], &findings->unsorted, found.unsorted);
    raise_finding(block, block_threads, shared.exchange[1], &findings->largest_key,
                  found.largest_key);
  }

  // values[0] is the key before the first. Beyond the ends, the nearest key is repeated.
  ONEPASS_DEVICE void read(const DeviceKey& key, int64_t first, int present,
                           int64_t (&values)[items + 1]) const {
    const int lowest = first > 0 ? -1 : 0;
    if (!key.packed || present < items) {
      return key.values.read(values, first,
                             [&](int i) { return i == 0 ? lowest : least(i, present) - 1; });
    }
    const auto read_as = [&]<class I>(I) {
      struct alignas(16) Run {
        I at[items];
      };
      const Run run = load<Run>(key.values.data + first * sizeof(I));
      values[0] = load<I>(key.values.data + (first + lowest) * sizeof(I));
      ONEPASS_UNROLL
      for (int i = 0; i < items; ++i) values[i + 1] = run.at[i];
    };
    key.values.dtype == DType::int64 ? read_as(int64_t{}) : read_as(int32_t{});
  }

  ONEPASS_DEVICE void mark(int64_t first, Findings& found) const {
    const int present = static_cast<int>(least<int64_t>(items, count - first));
    const uint32_t marked = heads[first / 8];
    // A bit for each of the thread's items.
    uint32_t tied = (1U << present) - 1, falls = 0, starts = 0, invalid = 0;
    ONEPASS_ROLLED
    for (int k = 0; k < key_count; ++k) {
      const DeviceKey& key = keys[k];
      int64_t values[items + 1];
      read(key, first, present, values);
      uint32_t drops = 0, changes = 0;
      uint64_t top = 0;
      ONEPASS_UNROLL
      for (int i = 0; i < items; ++i) {
        if (values[i + 1] < values[i]) drops |= 1U << i;
        if (values[i + 1] != values[i]) changes |= 1U << i;
        if (static_cast<uint64_t>(values[i + 1]) > top) top = values[i + 1];
      }
      if (top >= static_cast<uint64_t>(key.limit)) {
        ONEPASS_UNROLL
        for (int i = 0; i < items; ++i) {
          if (values[i + 1] < 0 || values[i + 1] >= key.limit) invalid |= 1U << i;
        }
      }
      if (top > found.largest_key) found.largest_key = top;
      falls |= tied & drops;
      tied &= ~changes;
      if (key.groups) starts |= changes;
    }
    if (distinct) falls |= tied;
    if (starts != 0) heads[first / 8] = static_cast<uint8_t>(marked | starts);
    const auto note = [&](uint64_t& finding, uint32_t bits) {
      if (finding == 0 && bits != 0) finding = ~static_cast<uint64_t>(first + lowest_bit(bits));
    };
    note(found.bad_key, invalid);
    note(found.unsorted, falls & ~marked & (first == 0 ? ~1U : ~0U));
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
    kernel.keys[kernel.key_count++] = {key.values, key.limit, key.groups,
                                       is_flat(key.values) && is_aligned(key.values.data, 16)};
  launch(call, ceil_div(kernel.count, KeysKernel::block_items), kernel);
}

}  // namespace onepass::gpu
