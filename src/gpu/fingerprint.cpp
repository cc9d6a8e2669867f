// One read, and one launch for any number of arrays: a block looks its array up in a table. Each 64
// bits are hashed with their position, and hashes are added as integers, so their order is free.
#include "gpu/fingerprint.h"

#include "core/update_task.h"
#include "gpu/storage.h"
#include "gpu/table.h"

namespace onepass::gpu {

struct Fingerprints::Entry {
  const std::byte* base;  // The last multiple of 16 up to the array's address.
  int64_t begin;          // In bytes from there.
  int64_t end;
  int64_t first_block;
  NonFiniteTest test;
};

namespace {

constexpr int loads = 4;  // Under way at once.
// Enough to hide the search for the array.
constexpr int64_t block_bytes = int64_t{8} * loads * 16 * block_threads;

// The last stage of SplitMix64, in which each bit moves all others.
ONEPASS_DEVICE uint64_t hash(uint64_t bits, int64_t position) {
  uint64_t x = bits + static_cast<uint64_t>(position) * 0x9E3779B97F4A7C15;
  x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9;
  x = (x ^ x >> 27) * 0x94D049BB133111EB;
  return x ^ x >> 31;
}

struct FingerprintKernel : KernelOf<> {
  const Fingerprints::Entry* entries;
  Fingerprint* results;
  int64_t count;

  // Bytes outside the array count as 0.
  ONEPASS_DEVICE static Words<16> load_within(const Fingerprints::Entry& array, int64_t at) {
    if (at >= array.begin && at + 16 <= array.end) return load<Words<16>>(array.base + at);
    Words<16> words = {};
    ONEPASS_UNROLL
    for (int i = 0; i < 16; i += 2) {
      if (at + i >= array.begin && at + i < array.end)
        words.at[i / 4] |= uint32_t{load<uint16_t>(array.base + at + i)} << (i % 4 * 8);
    }
    return words;
  }

  template <class Block>
  ONEPASS_DEVICE void operator()(const Block& block, Nothing& /*shared*/) const {
    int64_t index = 0;
    for (int64_t past = count; past - index > 1;) {
      const int64_t middle = (index + past) / 2;
      (entries[middle].first_block <= block.index() ? index : past) = middle;
    }
    const Fingerprints::Entry array = entries[index];
    const int64_t first = (block.index() - array.first_block) * block_bytes;
    const int64_t end = least(first + block_bytes, array.end);
    constexpr int64_t pitch = int64_t{16} * block_threads;
    uint64_t sum = 0, found = 0;
    ONEPASS_ROLLED
    for (int64_t at = first + 16 * block.thread(); at < end; at += loads * pitch) {
      Words<16> words[loads];
      ONEPASS_UNROLL
      for (int k = 0; k < loads; ++k) words[k] = load_within(array, at + k * pitch);
      ONEPASS_UNROLL
      for (int k = 0; k < loads; ++k) {
        ONEPASS_UNROLL
        for (int i = 0; i < 4; i += 2) {
          const uint64_t bits = uint64_t{words[k].at[i + 1]} << 32 | words[k].at[i];
          sum += hash(bits, at + k * pitch + i / 2);
          found |= (bits & array.test.exponents) + array.test.ones;
        }
      }
    }
    if ((found & array.test.signs) != 0) atomic_or(&results[index].non_finite, 1);
    ONEPASS_UNROLL
    for (int half = 0; half < 2; ++half) {
      const uint32_t total = reduce_lanes(block, static_cast<uint32_t>(sum >> 32 * half),
                                          Block::width, static_cast<uint32_t*>(nullptr),
                                          [](uint32_t a, uint32_t b) { return a + b; });
      if (block.thread() % Block::width == 0) atomic_add(&results[index].sums[half], total);
    }
  }
};

}  // namespace

Fingerprints::Fingerprints(Call& call, std::span<const View> arrays)
    : call_(call), count_(arrays.size()), results_(call.take<Fingerprint>(std::ssize(arrays))) {
  std::vector<Entry> entries;
  entries.reserve(count_);
  for (const View& array : arrays) {
    const auto begin = static_cast<int64_t>(reinterpret_cast<uintptr_t>(array.data) % 16);
    const int64_t end = begin + array.size() * size_of(array.dtype);
    entries.push_back({array.data - begin, begin, end, blocks_, NonFiniteTest::of(array.dtype)});
    blocks_ += ceil_div(end, block_bytes);
  }
  entries_ = Table<Entry, 0>(call, entries).at;
}

std::vector<Fingerprint> Fingerprints::read() const {
  std::vector<Fingerprint> found(count_);
  if (call_.dry) return found;
  const Queue queue = queue_of(call_);
  clear(queue, results_, count_ * sizeof(Fingerprint));
  launch(call_, blocks_, FingerprintKernel{{}, entries_, results_, std::ssize(found)});
  copy(queue, found.data(), results_, count_ * sizeof(Fingerprint));
  return found;
}

}  // namespace onepass::gpu
