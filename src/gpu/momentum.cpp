// 1-bit Adam takes two passes. In the first, its step is the source of a compression. The second
// reads the averaged signs, and writes weights and momenta where it read them.
#include "gpu/compression/kernel.h"

namespace onepass::gpu {
namespace {

using namespace compression;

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

}  // namespace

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
    launch(call, tiles_for(kernel.count), kernel);
  });
}

}  // namespace onepass::gpu
