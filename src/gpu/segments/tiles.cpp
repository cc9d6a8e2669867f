// The entries are cut into tiles of equal size, whatever the groups. A block finishes the groups
// that lie wholly in its tile: one read and one write. What comes before the tile's first head,
// and what follows its last, each leave a state. Once the levels above have merged those, a second
// pass finishes just the open entries.
#include "gpu/segments/levels.h"
#include "gpu/staged.h"

namespace onepass::gpu {
namespace {

// The entries whose addresses a thread keeps at once.
template <class F>
constexpr int batch_of = sizeof(F) == 4 ? 5 : 7;

// If `staged`, a tile's entries follow one another and have all columns; they then go through local
// memory, as T, so that memory sees whole packs.
template <RowFamily family, class T, bool staged>
struct TileKernel : KernelOf<T> {
  using F = Wide<T>;
  static constexpr int items = items_of<F>;
  static constexpr int batch = batch_of<F>;
  static constexpr bool has_y = family == RowFamily::project;
  static constexpr int resident_blocks = staged ? 4 : 3;

  struct Shared {
    alignas(16) T values[has_y ? 2 : 1][staged ? items * block_threads : 1];
    PiecesShared<F> pieces;
  };
  struct Wholes {
    StagedArray inputs[has_y ? 2 : 1];
    StagedArray out;
  };

  Tiling tiling;
  const uint32_t* heads;
  Level<F> above;
  EntryArrays<family> arrays;
  std::conditional_t<staged, Wholes, Nothing> wholes;

  template <class Block>
  ONEPASS_DEVICE void operator()(const Block& block, Shared& shared) const {
    TileShare<family, F> share(block, tiling, arrays.count);
    const int width = staged ? static_cast<int>(tiling.width) : 0;
    if constexpr (staged) {
      ONEPASS_ROLLED
      for (int k = 0; k <= int{has_y}; ++k)
        wholes.inputs[k].read(block, {share.start * width, share.length * width}, shared.values[k]);
    }
    const int64_t first = least(share.start + share.own, arrays.count);
    const uint32_t own_heads = funnel_right(heads[first >> 5], heads[(first >> 5) + 1], first & 31);
    T* const held = shared.values[0] + (staged ? share.own * width + share.column : 0);

    int64_t entries[batch];
    const auto find = [&](int i) -> const int64_t (&)[batch] {
      arrays.find(first + i, 1, entries);
      return entries;
    };
    F x[items], y[items];
    const auto read_held = [&](int begin, int end) {
      ONEPASS_UNROLL
      for (int i = begin; i < end; ++i) {
        x[i] = widen(held[i * width]);
        y[i] = has_y ? widen(held[items * block_threads + i * width]) : 1;
      }
    };
    if constexpr (staged) {
      await_copies();
      block.barrier();
      read_held(0, items);
    } else {
      ONEPASS_UNROLL
      for (int i = 0; i < items; i += batch) arrays.read(find(i), share.column, x + i, y + i);
    }

    State<F> states[items];
    ONEPASS_UNROLL
    for (int i = 0; i < items; ++i) states[i].shift = x[i];
    share.reduce(block, shared.pieces, tiling, above, own_heads, states, [&](int i, F shift) {
      return term_of<family>(arrays.options, x[i], has_y ? y[i] : F{1}, shift);
    });

    const uint32_t wanted = share.closed_items();
    if (arrays.totals) {
      ONEPASS_UNROLL
      for (int i = 0; i < items; i += batch)
        arrays.write_totals(find(i), share.column, (wanted & share.pieces.heads) >> i, states + i);
      return;
    }
    if (share.closed.end <= share.closed.begin) return;
    ONEPASS_UNROLL
    for (int i = 0; i < items; i += batch) {
      if (!share.live) break;
      // Reading them again takes fewer registers than keeping them.
      if constexpr (staged) read_held(i, i + batch);
      arrays.template finish<batch>([&]() -> decltype(auto) { return find(i); }, share.column,
                                    x + i, y + i, states + i);
      if constexpr (staged) {
        ONEPASS_UNROLL
        for (int k = i; k < i + batch; ++k) held[k * width] = narrow<T>(x[k]);
      } else {
        arrays.out.write(find(i), share.column, wanted >> i, x + i);
      }
    }
    if constexpr (staged) {
      block.barrier();
      const auto [begin, end] = share.closed;
      wholes.out.write(block, {(share.start + begin) * width, (end - begin) * width},
                       shared.values[0] + begin * width);
    }
  }
};

template <RowFamily family, class F>
struct OpenEntriesKernel : KernelOf<F> {
  static constexpr int batch = family == RowFamily::project || sizeof(F) == 8 ? 5 : 8;

  Tiling tiling;
  Level<F> above;
  EntryArrays<family> arrays;

  template <class Block>
  ONEPASS_DEVICE void operator()(const Block& block, Nothing& /*shared*/) const {
    OpenShare<F>::for_each(
        block, tiling, arrays.count, above,
        [&](int64_t first, int step, int count, int64_t column, State<F> state, bool leads) {
          if (!arrays.totals) return finish(first, step, count, column, state);
          if (leads) arrays.write_totals({arrays.order[first]}, column, 1, &state);
        });
  }

  ONEPASS_DEVICE void finish(int64_t first, int step, int count, int64_t column,
                             State<F> state) const {
    State<F> states[batch];
    ONEPASS_UNROLL
    for (State<F>& each : states) each = state;
    ONEPASS_ROLLED
    for (; count > 0; count -= batch, first += batch * step) {
      int64_t entries[batch];
      arrays.order.read(entries, first, [&](int i) { return least(i, count - 1) * step; });
      F x[batch], y[batch];
      arrays.read(entries, column, x, y);
      arrays.template finish<batch>([&]() -> const int64_t (&)[batch] { return entries; }, column,
                                    x, y, states);
      arrays.out.write(entries, column, (1U << least(count, batch)) - 1, x);
    }
  }
};

template <RowFamily family, class F>
void reduce_tiles(Call& call, const SegmentTask& task) {
  const int64_t width = task.width();
  const int bits = bits_of(std::min<int64_t>(width, min_width) - 1);
  const Tiling tiling{bits, items_of<F> * block_threads >> bits, width,
                      Divisor(ceil_div(width, 1 << bits))};
  const int64_t tiles = ceil_div(task.count, tiling.length);
  const int64_t units = tiles * tiling.bands.value;
  // All levels' scratch is taken at once, before the first level writes.
  int64_t all_tiles = 0;
  for (int64_t count = task.count; count > tiling.length; count *= 2)
    all_tiles += count = ceil_div(count, tiling.length);
  Level<F> above{};
  if (tiles > 1) {
    auto* const states = call.take<State<F>>(all_tiles * (2 * width + 1));
    above = {states, reinterpret_cast<Closed*>(states + all_tiles * 2 * width)};
  }
  const EntryArrays<family> arrays(call, task);
  const auto* const heads = reinterpret_cast<const uint32_t*>(task.grouping.heads);
  if (task.totals) run(call, filling(task.empty_total(), task.out.all));

  if (task.grouping.order.data != nullptr || width > min_width) {
    launch(call, units, TileKernel<family, F, false>{{}, tiling, heads, above, arrays, {}});
  } else {
    const View* const out = task.totals ? &task.x.all : &task.out.all;
    with_float_type(held_type(task.precision, {&task.x.all, &task.y.all, out}), [&]<class T>(T) {
      if constexpr (std::is_same_v<Wide<T>, F>) {
        using Kernel = TileKernel<family, T, true>;
        const StagedArray x(call, task.x.all);
        const auto wholes = [&]() -> typename Kernel::Wholes {
          if constexpr (Kernel::has_y) {
            return {{x, {call, task.y.all}}, {call, *out}};
          } else {
            return {{x}, {call, *out}};
          }
        };
        launch(call, units, Kernel{{}, tiling, heads, above, arrays, wholes()});
      }
    });
  }
  if (tiles == 1) return;
  solve_level(call, family, tiling, 2 * tiles, above);
  launch(call, ceil_div(units, OpenShare<F>::teams),
         OpenEntriesKernel<family, F>{{}, tiling, above, arrays});
}

}  // namespace

void run(Call& call, const SegmentTask& task) {
  with_segment_family(task.family, [&](auto tag) {
    with_wide_type(task.precision,
                   [&]<class F>(F) { reduce_tiles<decltype(tag)::value, F>(call, task); });
  });
}

}  // namespace onepass::gpu
