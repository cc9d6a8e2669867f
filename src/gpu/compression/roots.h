// The scale of a compression. Each block leaves the root mean square of its tile, and further
// launches reduce those by tiles too, until one is left.
#pragma once

#include "gpu/compression/floats.h"
#include "gpu/signs.h"

namespace onepass::gpu::compression {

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

inline int64_t tiles_for(int64_t count) { return ceil_div<int64_t>(count, Tile::tile); }

// For the launch that leaves `count` roots, with scratch for all that follow it.
Destination destination_for(Call& call, const Compression& task, int64_t count);
// Those that follow.
void reduce_roots(Call& call, int64_t count, Destination to);

}  // namespace onepass::gpu::compression
