// The two compressions of the 1-bit all-reduce, each in one pass: of an array, and of the mean of
// rows of signs, for which a thread reads its bytes of every row.
#include "gpu/compression/kernel.h"

namespace onepass::gpu {
namespace {

using namespace compression;

// A thread's signs from one row, with a byte for each pack.
struct ShareOfSigns {
  uint32_t word;

  ONEPASS_DEVICE bool is_plus(int i) const {
    return (word & 0x80U >> i % pack << i / pack * 8) != 0;
  }
};

ONEPASS_DEVICE ShareOfSigns join_bytes(const Tile& share,
                                       const uint32_t (&bytes)[packs_per_thread]) {
  uint32_t word = 0;
  ONEPASS_UNROLL
  for (int p = 0; p < packs_per_thread; ++p) word |= bytes[p] << 8 * p;
  return {word << (share.first & 7)};
}

template <bool can_sleep>
struct MeanSource {
  static constexpr bool sleeps = can_sleep;
  static constexpr int resident_blocks = sleeps ? 2 : 3;

  RowsOfSigns in;
  FlatFloats variances;

  ONEPASS_DEVICE void read(const Tile& share, Floats& x, Floats& variance) const {
    if constexpr (sleeps) variances.read(share, variance);
    // Rows whose loads are under way at once. One at a time, their latencies add up.
    constexpr int batch = 4;
    Floats sums = {};
    ShareOfSigns all_plus{~0U};
    for (int64_t first = 0; first < in.rows; first += batch) {
      uint32_t bytes[batch][packs_per_thread];
      float scales[batch];
      ONEPASS_UNROLL
      for (int k = 0; k < batch; ++k) {
        const int64_t row = least(first + k, in.rows - 1);
        scales[k] = load<float>(in.scale_of(row));
        ONEPASS_UNROLL
        for (int p = 0; p < packs_per_thread; ++p) bytes[k][p] = in.bits_of(row)[byte_of(share, p)];
      }
      ONEPASS_UNROLL
      for (int k = 0; k < batch; ++k) {
        if (first + k >= in.rows) continue;
        const ShareOfSigns signs = join_bytes(share, bytes[k]);
        all_plus.word &= signs.word;
        ONEPASS_UNROLL
        for (int i = 0; i < held; ++i) sums[i] = add_sign(sums[i], signs.is_plus(i), scales[k]);
      }
    }
    ONEPASS_UNROLL
    for (int i = 0; i < held; ++i) {
      x[i] = sums[i] / static_cast<float>(in.rows);
      if constexpr (sleeps) x[i] = vote_or(add_vote(0.0F, all_plus.is_plus(i)), x[i], variance[i]);
    }
  }
};

}  // namespace

void run(Call& call, const CompressTask& task) {
  with_source(call, task.x, [&](const auto& x) { compress(call, task.compression, x); });
}

void run(Call& call, const AverageTask& task) {
  const RowsOfSigns in(task.in);
  const FlatFloats variances(task.variance);
  if (task.variance.data != nullptr)
    return compress(call, task.compression, MeanSource<true>{in, variances});
  compress(call, task.compression, MeanSource<false>{in, variances});
}

}  // namespace onepass::gpu
