// The states that tiles leave open are a far shorter problem of the same kind, solved in the same
// way: a tile finishes its closed groups, and leaves the rest to the next level.
#include "gpu/segments/levels.h"

namespace onepass::gpu {
namespace {

template <RowFamily family, class F>
struct LevelKernel : KernelOf<F> {
  using Shared = PiecesShared<F>;
  static constexpr int items = items_of<F>;
  static constexpr int resident_blocks = 2;

  Tiling tiling;
  int64_t count;
  Level<F> level;
  Level<F> above;

  template <class Block>
  ONEPASS_DEVICE void operator()(const Block& block, Shared& shared) const {
    TileShare<family, F> share(block, tiling, count);
    const auto item = [&](int i) { return least(share.start + share.own + i, count - 1); };
    State<F> own[items], states[items];
    uint32_t heads = 0;
    ONEPASS_UNROLL
    for (int i = 0; i < items; ++i) {
      // The second of a tile's items is a head if the tile has one.
      heads |= (item(i) & (level.closed[item(i) / 2].end >= 0 ? 1 : 0)) << i;
      states[i] = own[i] = level.states[item(i) * tiling.width + share.column];
    }
    share.reduce(block, shared, tiling, above, heads, states, [&](int i, F shift) {
      return has_shift(family) ? own[i].sum * term(own[i].shift, shift) : own[i].sum;
    });
    const uint32_t wanted = share.closed_items();
    ONEPASS_UNROLL
    for (int i = 0; i < items; ++i) {
      if ((wanted >> i & 1) != 0) level.states[item(i) * tiling.width + share.column] = states[i];
    }
  }
};

template <class F>
struct OpenStatesKernel : KernelOf<F> {
  Tiling tiling;
  int64_t count;
  Level<F> level;
  Level<F> above;

  template <class Block>
  ONEPASS_DEVICE void operator()(const Block& block, Nothing& /*shared*/) const {
    OpenShare<F>::for_each(
        block, tiling, count, above,
        [&](int64_t first, int step, int items, int64_t column, State<F> state, bool /*leads*/) {
          for (int i = 0; i < items; ++i)
            level.states[(first + i * step) * tiling.width + column] = state;
        });
  }
};

}  // namespace

template <class F>
void solve_level(Call& call, RowFamily family, const Tiling& tiling, int64_t count,
                 Level<F> level) {
  const int64_t tiles = ceil_div(count, tiling.length);
  const int64_t units = tiles * tiling.bands.value;
  const Level<F> above =
      tiles > 1 ? Level<F>{level.states + count * tiling.width, level.closed + count / 2}
                : Level<F>{};
  with_segment_family(family, [&](auto tag) {
    launch(call, units, LevelKernel<decltype(tag)::value, F>{{}, tiling, count, level, above});
  });
  if (tiles == 1) return;
  solve_level(call, family, tiling, 2 * tiles, above);
  launch(call, ceil_div(units, OpenShare<F>::teams),
         OpenStatesKernel<F>{{}, tiling, count, level, above});
}

template void solve_level(Call&, RowFamily, const Tiling&, int64_t, Level<float>);
template void solve_level(Call&, RowFamily, const Tiling&, int64_t, Level<double>);

}  // namespace onepass::gpu
