// Compression takes one pass. A source gives a tile of x: an array, the mean of rows of signs, or
// Adam's step. The block adds the carried error, stores the sum where that was, packs its signs and
// leaves its root mean square. Further launches reduce those by tiles too, until one is left.
#include "gpu/signs.h"

namespace onepass::gpu {
namespace {

using Tile = Share<float>;
using Floats = Values<float>;
constexpr int pack = pack_size<float>;
constexpr int held = packs_per_thread * pack;

// The distance from a thread's first element to its element i, and to the array's end.
ONEPASS_DEVICE int step_to(int i) { return i / pack * Tile::pack_step + i % pack; }
ONEPASS_DEVICE int left_from(const Tile& share) {
  return static_cast<int>(least(share.count - share.first, Tile::tile));
}

// Flat float32, without the general loader's code for other dtypes. Past the end it reads 0.
class FlatFloats {
 public:
  explicit FlatFloats(const View& view)
      : data_(array_of<float>(view)), aligned_(is_aligned(view.data, 16)) {}

  ONEPASS_DEVICE void read(const Tile& share, Floats& values) const {
    for_each(
        share,
        [&](std::byte* run, int p) {
          const auto words = load<Words<16>>(run);
          ONEPASS_UNROLL
          for (int i = 0; i < pack; ++i) values[p * pack + i] = element<float>(words.at, i);
        },
        [&](float* value, int i, bool exists) { values[i] = exists ? *value : 0; });
  }

  ONEPASS_DEVICE void write(const Tile& share, const Floats& values) const {
    for_each(
        share, [&](std::byte* run, int p) { store(run, to_words<float, pack>(values + p * pack)); },
        [&](float* value, int i, bool exists) {
          if (exists) *value = values[i];
        });
  }

 private:
  template <class Packed, class Single>
  ONEPASS_DEVICE void for_each(const Tile& share, const Packed& packed,
                               const Single& single) const {
    float* const first = data_ + share.first;
    if (aligned_ && share.whole) {
      ONEPASS_UNROLL
      for (int p = 0; p < packs_per_thread; ++p)
        packed(reinterpret_cast<std::byte*>(first + p * Tile::pack_step), p);
      return;
    }
    const int left = left_from(share);
    ONEPASS_UNROLL
    for (int i = 0; i < held; ++i) single(first + step_to(i), i, step_to(i) < left);
  }

  float* data_;
  bool aligned_;
};

// A root mean square, and how many elements it stands for.
struct alignas(8) Root {
  float value;
  float count;
};

struct Exchange {
  float sums[3][block_threads / min_width];
};

template <class Block>
ONEPASS_DEVICE float add_up(const Block& block, float own, float* exchange) {
  return reduce_lanes(block, own, block_threads, exchange, [](float a, float b) { return a + b; });
}

// `count` is the block's sum of weight_of(i).
template <class Block, class WeightOf>
ONEPASS_DEVICE Root root_of(const Block& block, const Floats& values, const WeightOf& weight_of,
                            float count, Exchange& exchange) {
  const auto squares = [&](float factor, float* place) {
    float sum = 0;
    ONEPASS_UNROLL
    for (int i = 0; i < held; ++i) sum = add_square(values[i] * factor, weight_of(i), sum);
    return add_up(block, sum, place);
  };
  float sum = squares(1, exchange.sums[0]);
  const float factor = rescaling_for(sum, count);
  if (factor != 1) sum = squares(factor, exchange.sums[1]);
  return {Sqrt(sum / Max(count, 1.0F)) / factor, count};
}

// Where the blocks of a launch leave their roots. That of a lone block is the scale.
struct Destination {
  Root* roots;
  std::byte* scale;
  RowsOfSigns out;

  template <class Block>
  ONEPASS_DEVICE void put(const Block& block, Root root) const {
    if (roots != nullptr) {
      if (block.thread() == 0) roots[block.index()] = root;
      return;
    }
    if (block.thread() == 0) store(scale, root.value);
    for (int64_t row = block.thread(); row < out.rows; row += block_threads)
      store(out.scale_of(row), root.value);
  }
};

struct RootsKernel : KernelOf<> {
  using Shared = Exchange;

  int64_t count;
  const Root* roots;
  Destination to;

  template <class Block>
  ONEPASS_DEVICE void operator()(const Block& block, Exchange& exchange) const {
    Floats values, weights;
    float own = 0;
    ONEPASS_UNROLL
    for (int i = 0; i < held; ++i) {
      const int64_t index = block.index() * Tile::tile + i * block_threads + block.thread();
      const Root root = index < count ? roots[index] : Root{0, 0};
      values[i] = root.value;
      own += weights[i] = root.count;
    }
    const auto weight_of = [&](int i) { return weights[i]; };
    to.put(block,
           root_of(block, values, weight_of, add_up(block, own, exchange.sums[2]), exchange));
  }
};

// A source has read(share, x, variance), and sets the variance if weights can be asleep.
template <class Source>
struct CompressKernel : KernelOf<> {
  static constexpr int resident_blocks = Source::resident_blocks;
  using Shared = Exchange;

  int64_t count;
  Source source;
  FlatFloats carried;
  Destination to;

  template <class Block>
  ONEPASS_DEVICE void operator()(const Block& block, Exchange& exchange) const {
    const Tile share(block.index(), block.thread(), count);
    const auto scale = load<float>(to.scale);
    Floats x, values, variance;
    carried.read(share, values);
    source.read(share, x, variance);
    float counted = 0;
    ONEPASS_UNROLL
    for (int i = 0; i < held; ++i) {
      if constexpr (Source::sleeps) {
        x[i] = feed_back_awake(x[i], variance[i], values[i], scale);
        if (!is_asleep(variance[i])) ++counted;
      } else {
        x[i] = values[i] = feed_back(x[i], values[i], scale);
      }
    }
    carried.write(share, values);
    write_signs(block, share, x, [&](int64_t byte) { return to.out.address_of(byte); });

    if (!share.whole) {
      const int left = left_from(share);
      ONEPASS_UNROLL
      for (int i = 0; i < held; ++i) values[i] = step_to(i) < left ? values[i] : 0;
    }
    counted = Source::sleeps
                  ? add_up(block, counted, exchange.sums[2])
                  : static_cast<float>(least(count - block.index() * Tile::tile, Tile::tile));
    to.put(block, root_of(block, values, [](int) { return 1.0F; }, counted, exchange));
  }
};

template <bool strided>
struct ArraySource {
  static constexpr bool sleeps = false;
  static constexpr int resident_blocks = 4;

  ArrayOperand<float, strided> array;

  ONEPASS_DEVICE void read(const Tile& share, Floats& x, Floats& /*variance*/) const {
    typename ArrayOperand<float, strided>::Loaded loaded;
    array.start(share, loaded);
    array.finish(share, loaded, x);
  }
};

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

struct FlatMoments {
  FlatFloats means;
  FlatFloats variances;
  MomentumRates rates;

  explicit FlatMoments(const Moments& moments)
      : means(moments.mean), variances(moments.variance), rates(moments.rates) {}

  // Calls step(i, mean, variance) for each element. Few variances change, so few are written.
  template <class Step>
  ONEPASS_DEVICE void update(const Tile& share, Floats& mean, Floats& variance,
                             const Step& step) const {
    bool changed = false;
    ONEPASS_UNROLL
    for (int i = 0; i < held; ++i) {
      const float before = variance[i];
      step(i, mean[i], variance[i]);
      changed |= variance[i] != before;
    }
    if (changed) variances.write(share, variance);
  }
};

template <bool strided>
struct StepSource {
  static constexpr bool sleeps = true;
  static constexpr int resident_blocks = 2;

  ArraySource<strided> grad;
  FlatMoments moments;
  float rank_share;

  ONEPASS_DEVICE void read(const Tile& share, Floats& x, Floats& variance) const {
    Floats mean;
    moments.means.read(share, mean);
    moments.variances.read(share, variance);
    grad.read(share, x, variance);
    moments.update(share, mean, variance, [&](int i, float own_mean, float& own_variance) {
      x[i] = propose_step(moments.rates, rank_share, x[i], own_mean, own_variance);
    });
  }
};

template <bool strided>
struct DescendKernel : KernelOf<> {
  static constexpr int resident_blocks = strided ? 2 : 3;

  int64_t count;
  RowsOfSigns in;
  FlatMoments moments;
  ArrayOperand<float, strided> weights;

  template <class Block>
  ONEPASS_DEVICE void operator()(const Block& block, Nothing& /*shared*/) const {
    const Tile share(block.index(), block.thread(), count);
    Floats weight, mean, variance;
    moments.means.read(share, mean);
    moments.variances.read(share, variance);
    typename ArrayOperand<float, strided>::Loaded loaded;
    weights.start(share, loaded);
    PackOfSigns signs[packs_per_thread];
    ONEPASS_UNROLL
    for (int p = 0; p < packs_per_thread; ++p) signs[p] = in.read(share, p);
    weights.finish(share, loaded, weight);
    moments.update(share, mean, variance, [&](int i, float& own_mean, float& own_variance) {
      const PackOfSigns own = signs[i / pack];
      take_step(moments.rates, own.is_plus(i % pack), own.scale, weight[i], own_mean, own_variance);
    });
    moments.means.write(share, mean);
    weights.write(share, weight);
  }
};

template <class Source>
void compress(Call& call, const Compression& task, const Source& source) {
  // All scratch is taken before anything is written.
  const auto tiles_for = [](int64_t count) { return ceil_div<int64_t>(count, Tile::tile); };
  int64_t tiles = tiles_for(task.carried.size()), room = 0;
  for (int64_t count = tiles; count > 1; count = tiles_for(count)) room += count;
  Destination to{room > 0 ? call.take<Root>(room) : nullptr, task.scale, RowsOfSigns(task.out)};
  launch(call, tiles,
         CompressKernel<Source>{{}, task.carried.size(), source, FlatFloats(task.carried), to});
  for (; tiles > 1; tiles = tiles_for(tiles)) {
    const Root* const roots = to.roots;
    to.roots = tiles_for(tiles) > 1 ? to.roots + tiles : nullptr;
    launch(call, tiles_for(tiles), RootsKernel{{}, tiles, roots, to});
  }
}

template <class Body>
void with_source(Call& call, const View& view, const Body& body) {
  if (ArrayOperand<float, false>::needs_strides(view)) return body(ArraySource<true>{{call, view}});
  body(ArraySource<false>{{call, view}});
}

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

void run(Call& call, const MomentumTask& task) {
  const float share = 1 / static_cast<float>(task.compression.out.rows);
  with_source(call, task.grad, [&]<bool strided>(const ArraySource<strided>& grad) {
    compress(call, task.compression, StepSource<strided>{grad, FlatMoments(task.moments), share});
  });
}

void run(Call& call, const DescendTask& task) {
  with_source(call, task.weight, [&]<bool strided>(const ArraySource<strided>& weights) {
    const DescendKernel<strided> kernel{
        {}, task.weight.size(), RowsOfSigns(task.in), FlatMoments(task.moments), weights.array};
    launch(call, ceil_div(kernel.count, Tile::tile), kernel);
  });
}

}  // namespace onepass::gpu
