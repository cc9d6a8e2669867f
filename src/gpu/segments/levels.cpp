// The states at the tiles' edges are a far shorter problem of the same kind, solved in the same
// way.
#include "gpu/segments/levels.h"

namespace onepass::gpu {
namespace {

template <RowFamily family, class F>
struct StateItems {
  Level<F> level;
  int64_t count;
  int64_t width;

  template <int bits = 32>
  ONEPASS_DEVICE uint32_t heads_at(int64_t item) const {
    uint32_t heads = 0;
    ONEPASS_UNROLL
    for (int i = 0; i < ceil_div(bits, 2); ++i)
      heads |= uint32_t{level.heads[least(item / 2 + i, count / 2 - 1)]} << 2 * i;
    return item % 2 == 0 ? heads << 1 : heads;
  }

  ONEPASS_DEVICE State<F>& at(int64_t item, int64_t column) const {
    return level.states[least(item, count - 1) * width + column];
  }

  ONEPASS_DEVICE State<F> reduce(int64_t first, int step, int items, int64_t column) const {
    constexpr int batch = 12;
    State<F> state = empty_state<F>();
    ONEPASS_ROLLED
    for (; items > 0; items -= batch, first += batch * step) {
      State<F> found[batch];
      ONEPASS_UNROLL
      for (int i = 0; i < batch; ++i) found[i] = at(first + i * step, column);
      ONEPASS_UNROLL
      for (int i = 0; i < batch; ++i) {
        if (i < items) state = merged<family>(state, found[i]);
      }
    }
    return state;
  }
};

template <RowFamily family, class F>
struct LevelKernel : KernelOf<F> {
  using Shared = PiecesShared<F>;
  static constexpr int resident_blocks = 1;

  Tiling tiling;
  StateItems<family, F> items;
  Level<F> above;

  template <class Block>
  ONEPASS_DEVICE void operator()(const Block& block, Shared& shared) const {
    constexpr int count = items_of<F>;
    const TileShare<F> share(block, tiling, items.count);
    const Outside<F> outside = share.outside(tiling, above);
    Pieces<family, F> pieces(
        share.complete(items.template heads_at<count>(share.start + share.own)));
    // The states go through local memory, so that neighbouring threads move neighbouring ones.
    const int bits = tiling.column_bits;
    auto* const column =
        reinterpret_cast<State<F>*>(block.local()) + (block.thread() & ((1 << bits) - 1));
    const auto for_each_row = [&](const auto& visit) {
      ONEPASS_UNROLL
      for (int i = 0; i < count; ++i) {
        const int row = (block.thread() + i * block_threads) >> bits;
        visit(row, column[row << bits], items.at(share.start + row, share.column));
      }
    };
    for_each_row(
        [](int, State<F>& held, const State<F>& stored) { copy_to_local(&held, &stored); });
    await_copies();
    block.barrier();
    const auto own = [&](int i) -> State<F>& { return column[(share.own + i) << bits]; };
    ONEPASS_UNROLL
    for (int i = 0; i < count; ++i) pieces.shifts[i] = own(i).shift;
    pieces.reduce(block, shared, bits, outside, [&](int i, F shift) {
      return has_shift(family) ? own(i).sum * term(own(i).shift, shift) : own(i).sum;
    });
    ONEPASS_UNROLL
    for (int i = 0; i < count; ++i) own(i) = pieces.state_of(i);
    block.barrier();
    for_each_row([&](int row, const State<F>& held, State<F>& stored) {
      if (share.live && row < share.length) stored = held;
    });
  }
};

}  // namespace

template <class F>
void solve_level(Call& call, RowFamily family, const Tiling& tiling, int64_t count,
                 Level<F> level) {
  const int64_t tiles = ceil_div(count, tiling.length);
  const Level<F> above =
      tiles > 1 ? Level<F>{level.states + count * tiling.width, level.heads + count / 2}
                : Level<F>{};
  with_segment_family(family, [&](auto tag) {
    constexpr RowFamily fixed = decltype(tag)::value;
    const StateItems<fixed, F> items{level, count, tiling.width};
    solve_above<fixed>(call, tiling, count, items, above);
    launch(call, tiles * tiling.bands.value, LevelKernel<fixed, F>{{}, tiling, items, above},
           {.local_bytes = items_of<F> * block_threads * int{sizeof(State<F>)}});
  });
}

template void solve_level(Call&, RowFamily, const Tiling&, int64_t, Level<float>);
template void solve_level(Call&, RowFamily, const Tiling&, int64_t, Level<double>);

}  // namespace onepass::gpu
