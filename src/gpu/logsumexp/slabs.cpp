// Reductions too short for a thread to fill its loads: rows of a few elements, or small slabs
// (length, width). A block copies a run of them to local memory, and a thread reduces one there.
#include "gpu/logsumexp/results.h"

namespace onepass::gpu {
namespace {

constexpr int packs_per_thread = 4;
constexpr int tile_bytes = 16 * packs_per_thread * block_threads;
// Up to this length a row has code of its own, which keeps it in registers.
constexpr int unrolled_length = 8;
// Longer slabs would leave most of a block's threads without one.
constexpr int64_t longest_row_bytes = 128;
constexpr int64_t longest_slab = 32;
constexpr int64_t widest_slab_bytes = 64;

template <class T>
struct SlabsKernel : KernelOf<T> {
  using F = Wide<T>;
  static constexpr int resident_blocks = sizeof(T) == 8 ? 4 : 6;

  struct Shared {
    Words<16> packs[tile_bytes / 16];
  };

  int64_t slabs;
  int slabs_per_block;
  int length;
  int width;
  const std::byte* data;
  bool flat;
  Extent extent;
  Indexer layout;
  Results<F> results;

  template <class Block>
  ONEPASS_DEVICE void operator()(const Block& block, Shared& shared) const {
    const int64_t first = block.index() * slabs_per_block;
    const int count = static_cast<int>(least<int64_t>(slabs_per_block, slabs - first));
    const int64_t position = first * length * width;
    const int elements = count * length * width;
    const std::byte* const address = data + position * sizeof(T);
    T* const values = reinterpret_cast<T*>(shared.packs);
    if (!flat) {
      for (int i = block.thread(); i < elements; i += block_threads) {
        values[i] = load<T>(data + layout.offset(position + i));
      }
    } else if (reinterpret_cast<uintptr_t>(address) % 16 == 0 && elements % pack_size<T> == 0) {
      stage<true, packs_per_thread>(block, address, elements, shared);
    } else {
      stage<false, packs_per_thread / 2>(block, address, elements, shared);
    }
    block.barrier();

    if (width == 1 && length <= unrolled_length)
      return reduce_unrolled<1>(block, first, count, shared);
    for (int result = block.thread(); result < count * width; result += block_threads) {
      const int slab = width == 1 ? result : result / width;
      const T* const top = values + result + slab * (length - 1) * width;
      results.put(first * width + result,
                  reduce(length, [&](int i) { return widen(top[i * width]); }));
    }
  }

  template <bool aligned, int batch, class Block>
  ONEPASS_DEVICE void stage(const Block& block, const std::byte* address, int elements,
                            Shared& shared) const {
    const PackReader<T, aligned> reader{extent};
    const int packs = ceil_div(elements, pack_size<T>);
    ONEPASS_ROLLED
    for (int first = block.thread(); first < packs; first += batch * block_threads) {
      typename PackReader<T, aligned>::Loaded loaded[batch];
      ONEPASS_UNROLL
      for (int p = 0; p < batch; ++p) {
        if (first + p * block_threads < packs)
          loaded[p] = reader.start(address + (first + p * block_threads) * 16);
      }
      ONEPASS_UNROLL
      for (int p = 0; p < batch; ++p) {
        if (first + p * block_threads < packs)
          shared.packs[first + p * block_threads] = reader.finish(loaded[p]);
      }
    }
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
                                      const Shared& shared) const {
    if constexpr (n < unrolled_length) {
      if (length > n) return reduce_unrolled<n + 1>(block, first, count, shared);
    }
    constexpr int bytes = n * sizeof(T);
    struct alignas((bytes | 16) & -(bytes | 16)) Row {
      T at[n];
    };
    ONEPASS_ROLLED
    for (int result = block.thread(); result < count; result += block_threads) {
      const Row row = reinterpret_cast<const Row*>(shared.packs)[result];
      results.put(first + result, reduce(n, [&](int i) { return widen(row.at[i]); }));
    }
  }
};

// Slabs whose size is a multiple of 16 or 32 bytes would meet in the same banks of local memory,
// and suit the other methods.
bool fits(int64_t length, int64_t width, int64_t size) {
  const int64_t bytes = length * width * size;
  if (width == 1)
    return length <= unrolled_length || (bytes <= longest_row_bytes && bytes % 16 != 0);
  return length <= longest_slab && width * size < widest_slab_bytes &&
         (bytes <= 32 || bytes % 32 != 0);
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
    launch(call, ceil_div(slabs, per_block),
           SlabsKernel<T>{{},
                          slabs,
                          static_cast<int>(per_block),
                          static_cast<int>(length),
                          static_cast<int>(width),
                          task.x.data,
                          is_flat(task.x),
                          extent_of(task.x),
                          Indexer(task.x),
                          Results<Wide<T>>(call, task.out, 1)});
  });
  return true;
}

}  // namespace onepass::gpu
