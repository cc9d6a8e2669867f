// Reductions too short for a thread to fill its loads: rows of a few elements, or small slabs
// (length, width). A block copies a run of them to local memory, and a thread or a few
// reduce one there.
#include <numeric>

#include "gpu/logsumexp/results.h"
#include "gpu/staged.h"

namespace onepass::gpu {
namespace {

constexpr int tile_bytes = 16 << 10;
// Up to this length a row has code of its own, which keeps it in registers.
constexpr int unrolled_length = 8;
constexpr int unrolled_row_bytes = 32;
// Longer rows and wider slabs do better in the other methods.
constexpr int64_t longest_row_bytes = 256;
constexpr int64_t largest_slab_bytes = 2048;
constexpr int64_t widest_slab_bytes = 64;
// A team shares a column that is longer than this, or most threads of the block would have none.
constexpr int64_t bytes_per_thread = 128;

template <class T>
struct SlabsKernel : KernelOf<T> {
  using F = Wide<T>;
  static constexpr int resident_blocks = sizeof(T) == 8 ? 4 : 6;

  static constexpr int longest_unrolled =
      std::max<int>(unrolled_length, unrolled_row_bytes / sizeof(T));

  struct Shared {
    Words<16> packs[tile_bytes / 16];
  };

  int64_t slabs;
  int slabs_per_block;
  int length;
  int width;
  uint32_t width_reciprocal;  // In units of 2^-20, rounded up: exact for a tile's results.
  Team team;
  StagedArray x;
  Results<F> results;

  template <class Block>
  ONEPASS_DEVICE void operator()(const Block& block, Shared& shared) const {
    const int64_t first = block.index() * slabs_per_block;
    const int count = static_cast<int>(least<int64_t>(slabs_per_block, slabs - first));
    T* const values = reinterpret_cast<T*>(shared.packs);
    x.read(block, {first * length * width, count * length * width}, values);
    await_copies();
    block.barrier();

    const int results_here = count * width;
    if (length <= (width == 1 ? longest_unrolled : unrolled_length)) {
      return reduce_unrolled<1>(block, first * width, results_here, values);
    }
    if (width == 1) {
      for (int row = block.thread(); row < count; row += block_threads) {
        results.put(first + row,
                    reduce(length, [&](int i) { return widen(values[row * length + i]); }));
      }
      return;
    }
    const int lane = team.lane(block);
    const int share = (length - lane + team.size() - 1) >> team.bits;
    for (int base = 0; base < results_here; base += block_threads >> team.bits) {
      const int result = base + (block.thread() >> team.bits);
      State<F> state = empty_state<F>();
      if (result < results_here) {
        const T* const top = top_of(values, result) + lane * width;
        state = reduce(share, [&](int i) { return widen(top[i * (width << team.bits)]); });
      }
      state = team.merge(block, state, static_cast<Team::Exchange<F>*>(nullptr));
      if (result < results_here && lane == 0) results.put(first * width + result, state);
    }
  }

  ONEPASS_DEVICE const T* top_of(const T* values, int result) const {
    const auto slab =
        static_cast<int>(uint64_t{width_reciprocal} * static_cast<uint32_t>(result) >> 20);
    return values + result + slab * (length - 1) * width;
  }

  template <class At>
  ONEPASS_DEVICE static State<F> reduce(int count, const At& at) {
    F maximum = at(0);
    for (int i = 1; i < count; ++i) maximum = Max(maximum, at(i));
    const F shift = shift_for(maximum);
    F sum = term(at(0), shift);
    for (int i = 1; i < count; ++i) sum += term(at(i), shift);
    return {shift, sum};
  }

  template <int n, class Block>
  ONEPASS_DEVICE void reduce_unrolled(const Block& block, int64_t first, int count,
                                      const T* values) const {
    if constexpr (n < longest_unrolled) {
      if (length > n) return reduce_unrolled<n + 1>(block, first, count, values);
    }
    constexpr int bytes = n * sizeof(T);
    struct alignas((bytes | 16) & -(bytes | 16)) Row {
      T at[n];
    };
    const auto for_each = [&](const auto& state_of) {
      ONEPASS_ROLLED
      for (int result = block.thread(); result < count; result += block_threads)
        results.put(first + result, state_of(result));
    };
    if (width == 1) {
      for_each([&](int result) {
        const Row row = reinterpret_cast<const Row*>(values)[result];
        return reduce(n, [&](int i) { return widen(row.at[i]); });
      });
    } else if constexpr (n <= unrolled_length) {
      for_each([&](int result) {
        return reduce(n, [&](int i) { return widen(top_of(values, result)[i * width]); });
      });
    }
  }
};

// Rows of whole packs suit the other methods, and would meet in the same banks of local memory.
bool fits(int64_t length, int64_t width, int64_t size) {
  const int64_t bytes = length * width * size;
  if (width == 1) {
    return length <= unrolled_length || bytes <= unrolled_row_bytes ||
           (bytes <= longest_row_bytes && bytes % 16 != 0);
  }
  // How many of a warp's slabs start in one bank.
  const int64_t conflicts = ceil_div<int64_t>(32, width) * std::gcd<int64_t>(bytes, 128) / 128;
  return bytes <= largest_slab_bytes && width * size < widest_slab_bytes &&
         width * size % 16 != 0 && conflicts <= 4;
}

}  // namespace

bool reduce_slabs(Call& call, const LogsumexpTask& task) {
  const auto length = task.reduced.size();
  const auto width = task.inner.size();
  if (!fits(length, width, size_of(task.x.dtype))) return false;
  with_float_type(task.x.dtype, [&](auto stored) {
    using T = decltype(stored);
    // A multiple of the pack, so that every block starts as well aligned as the array does.
    const int64_t most = tile_bytes / (length * width * size_of(task.x.dtype));
    const int64_t per_block = most - most % pack_size<T>;
    const int64_t slabs = task.outer.size();
    launch(
        call, ceil_div(slabs, per_block),
        SlabsKernel<T>{{},
                       slabs,
                       static_cast<int>(per_block),
                       static_cast<int>(length),
                       static_cast<int>(width),
                       static_cast<uint32_t>(ceil_div<int64_t>(1 << 20, width)),
                       Team::for_work(length * size_of(task.x.dtype), bytes_per_thread, min_width),
                       {call, task.x},
                       Results<Wide<T>>(call, task.out, 1)});
  });
  return true;
}

}  // namespace onepass::gpu
