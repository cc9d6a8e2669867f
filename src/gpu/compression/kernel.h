// Compression takes one pass. A source gives a tile of x. The block adds the carried error, stores
// the sum where that was, packs its signs and leaves its root mean square.
#pragma once

#include "gpu/compression/roots.h"

namespace onepass::gpu::compression {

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

template <class Source>
void compress(Call& call, const Compression& task, const Source& source) {
  const int64_t count = task.carried.size(), tiles = tiles_for(count);
  // All scratch is taken before anything is written.
  const Destination to = destination_for(call, task, tiles);
  launch(call, tiles, CompressKernel<Source>{{}, count, source, FlatFloats(task.carried), to});
  reduce_roots(call, tiles, to);
}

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

template <class Body>
void with_source(Call& call, const View& view, const Body& body) {
  if (ArrayOperand<float, false>::needs_strides(view)) return body(ArraySource<true>{{call, view}});
  body(ArraySource<false>{{call, view}});
}

}  // namespace onepass::gpu::compression
