#include "gpu/compression/roots.h"

namespace onepass::gpu::compression {
namespace {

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

}  // namespace

Destination destination_for(Call& call, const Compression& task, int64_t count) {
  int64_t room = 0;
  for (; count > 1; count = tiles_for(count)) room += count;
  return {room > 0 ? call.take<Root>(room) : nullptr, task.scale, RowsOfSigns(task.out)};
}

void reduce_roots(Call& call, int64_t count, Destination to) {
  for (; count > 1; count = tiles_for(count)) {
    const Root* const roots = to.roots;
    to.roots = tiles_for(count) > 1 ? to.roots + count : nullptr;
    launch(call, tiles_for(count), RootsKernel{{}, count, roots, to});
  }
}

}  // namespace onepass::gpu::compression
