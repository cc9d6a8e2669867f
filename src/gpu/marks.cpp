// One pass over pointers or keys that checks them and marks where groups start.
#include "gpu/storage.h"

namespace onepass::gpu {
namespace {

// A thread's loads under way.
constexpr int items_per_thread = 4;
constexpr int tile = items_per_thread * block_threads;

// Most warps find nothing above what is known already, and stop at the vote.
template <class Block>
ONEPASS_DEVICE void raise_finding(const Block& block, uint64_t* finding, uint64_t known,
                                  uint64_t value) {
  if (block.ballot(value > known) == 0) return;
  value = reduce_lanes(block, value, Block::width, static_cast<uint64_t*>(nullptr),
                       [](uint64_t a, uint64_t b) { return a < b ? b : a; });
  if (block.thread() % Block::width == 0) atomic_max(finding, value);
}

struct IndexArray {
  const std::byte* data;
  int64_t stride;
  DType dtype;

  // values[i] is the element at position(i).
  template <int count, class Position>
  ONEPASS_DEVICE void read(int64_t (&values)[count], const Position& position) const {
    const auto read_as = [&](auto index) {
      ONEPASS_UNROLL
      for (int i = 0; i < count; ++i)
        values[i] = load<decltype(index)>(data + position(i) * stride);
    };
    dtype == DType::int64 ? read_as(int64_t{}) : read_as(int32_t{});
  }
};

IndexArray index_array(const View& view) { return {view.data, view.byte_strides[0], view.dtype}; }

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
    ptr.read(values, [&](int i) { return least(first + i > 0 ? first + i - 1 : 0, count - 1); });
    uint64_t bad = 0;
    uint32_t bits = 0;
    int64_t word = 0;
    ONEPASS_UNROLL
    for (int i = 0; i < items_per_thread; ++i) {
      const int64_t position = first + i;
      const int64_t value = values[i + 1];
      if (position >= count) break;
      if (value < 0 || value < values[i] || value > entries || (position == 0 && value != 0) ||
          (position == count - 1 && value != entries)) {
        bad = ~static_cast<uint64_t>(position);
        break;
      }
      if (value == values[i] || value == entries) continue;
      if (bits != 0 && value / 32 != word) {
        atomic_or(heads + word, bits);
        bits = 0;
      }
      word = value / 32;
      bits |= 1U << value % 32;
    }
    if (bits != 0) atomic_or(heads + word, bits);
    raise_finding(block, &findings->bad_pointer, 0, bad);
  }
};

// A warp's votes are consecutive bytes of the heads.
struct KeysKernel : KernelOf<> {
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
  ONEPASS_DEVICE void operator()(const Block& block, Nothing& /*shared*/) const {
    const int64_t first = block.index() * tile + block.thread();
    const auto position = [&](int i) { return least(first + i * block_threads, count - 1); };
    const Findings known = findings == nullptr ? Findings{}
                                               : Findings{0, atomic_load(&findings->bad_key),
                                                          atomic_load(&findings->unsorted),
                                                          atomic_load(&findings->key_bits)};
    uint32_t marked[items_per_thread];
    ONEPASS_UNROLL
    for (int i = 0; i < items_per_thread; ++i) marked[i] = heads[position(i) / 8];

    // A bit for each of the thread's items.
    uint32_t tied = ~0U, falls = 0, starts = 0, invalid = 0;
    uint64_t all_bits = 0;
    ONEPASS_ROLLED
    for (int k = 0; k < key_count; ++k) {
      const DeviceKey& key = keys[k];
      int64_t values[2 * items_per_thread];
      key.values.read(values, [&](int i) {
        return position(i / 2) - (i % 2 == 1 && position(i / 2) > 0 ? 1 : 0);
      });
      ONEPASS_UNROLL
      for (int i = 0; i < items_per_thread; ++i) {
        const int64_t value = values[2 * i];
        const int64_t previous = values[2 * i + 1];
        const uint32_t bit = 1U << i;
        if (value < previous) falls |= tied & bit;
        if (value != previous) tied &= ~bit;
        if (value != previous && key.groups) starts |= bit;
        if (static_cast<uint64_t>(value) >= static_cast<uint64_t>(key.limit)) invalid |= bit;
        all_bits |= static_cast<uint64_t>(value);
      }
    }
    if (distinct) falls |= tied;

    const int lane = block.thread() % Block::width;
    uint64_t bad = 0, unsorted = 0;
    ONEPASS_UNROLL
    for (int i = items_per_thread - 1; i >= 0; --i) {
      const int64_t at = first + i * block_threads;
      const bool present = at < count;
      const bool exempt = at == 0 || (marked[i] >> lane % 8 & 1) != 0;
      if (present && (invalid >> i & 1) != 0) bad = ~static_cast<uint64_t>(at);
      if (present && !exempt && (falls >> i & 1) != 0) unsorted = ~static_cast<uint64_t>(at);
      const auto votes =
          static_cast<uint8_t>(block.ballot(present && (starts >> i & 1) != 0) >> lane);
      if (lane % 8 == 0 && votes != 0) heads[at / 8] = static_cast<uint8_t>(marked[i] | votes);
    }
    if (findings == nullptr) return;
    raise_finding(block, &findings->bad_key, known.bad_key, bad);
    raise_finding(block, &findings->unsorted, known.unsorted, unsorted);
    raise_finding(block, &findings->key_bits, known.key_bits,
                  static_cast<uint64_t>(highest_bit(all_bits | 1) + 1));
  }
};

template <class I>
struct TakeKeysKernel : KernelOf<> {
  IndexArray source;
  int64_t count;
  bool start;
  I* order;
  I* keys;

  template <class Block>
  ONEPASS_DEVICE void operator()(const Block& block, Nothing& /*shared*/) const {
    const int64_t first = block.index() * tile + block.thread();
    int64_t values[items_per_thread];
    source.read(values, [&](int i) -> int64_t {
      const int64_t position = least(first + i * block_threads, count - 1);
      return start ? position : order[position];
    });
    ONEPASS_UNROLL
    for (int i = 0; i < items_per_thread; ++i) {
      const int64_t position = first + i * block_threads;
      if (position >= count) break;
      keys[position] = static_cast<I>(values[i]);
      if (start) order[position] = static_cast<I>(position);
    }
  }
};

}  // namespace

void run(Call& call, const MarkPointersTask& task) {
  const int64_t count = task.ptr.size();
  launch(call, ceil_div(count, tile),
         PointersKernel{{},
                        index_array(task.ptr),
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
    kernel.keys[kernel.key_count++] = {index_array(key.values), key.limit, key.groups};
  launch(call, ceil_div(kernel.count, tile), kernel);
}

void run(Call& call, const TakeKeysTask& task) {
  with_index_type(task.keys.dtype, [&](auto index) {
    using I = decltype(index);
    launch(call, ceil_div(task.keys.size(), tile),
           TakeKeysKernel<I>{{},
                             index_array(task.source),
                             task.keys.size(),
                             task.start,
                             reinterpret_cast<I*>(task.order.data),
                             reinterpret_cast<I*>(task.keys.data)});
  });
}

}  // namespace onepass::gpu
