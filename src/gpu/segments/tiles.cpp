// The entries are cut into tiles of equal size, whatever the groups. A first pass reads just what
// comes before each tile's first head and from its last head on, and the levels above merge those
// states across tiles. The second pass then finishes whole tiles: one read and one write.
#include "gpu/segments/entries.h"
#include "gpu/segments/levels.h"
#include "gpu/staged.h"

namespace onepass::gpu {
namespace {

template <RowFamily family, class F>
struct EntryItems {
  const uint32_t* heads;
  EntryArrays<family> arrays;

  ONEPASS_DEVICE uint32_t heads_at(int64_t entry) const {
    return funnel_right(heads[entry >> 5], heads[(entry >> 5) + 1], entry & 31);
  }

  ONEPASS_DEVICE State<F> reduce(int64_t first, int step, int count, int64_t column) const {
    constexpr int many = (family == RowFamily::project ? 32 : 64) / sizeof(F), few = 4;
    State<F> state = empty_state<F>();
    ONEPASS_ROLLED
    for (; count >= many; count -= many, first += many * step)
      add<many>(first, step, many, column, state);
    ONEPASS_ROLLED
    for (; count > 0; count -= few, first += few * step)
      add<few>(first, step, count, column, state);
    return state;
  }

  template <int n>
  ONEPASS_DEVICE void add(int64_t first, int step, int count, int64_t column,
                          State<F>& state) const {
    F x[n], y[n] = {};
    const auto place = [&](int i) { return least(i, count - 1) * step; };
    if (arrays.order.data == nullptr) {
      arrays.template read_from<n>(first, place, column, x, y);
    } else {
      int64_t entries[n];
      arrays.order.read(entries, first, place);
      arrays.read(entries, column, x, y);
    }
    if constexpr (has_shift(family)) {
      F maximum = x[0];
      ONEPASS_UNROLL
      for (int i = 1; i < n; ++i) maximum = Max(maximum, x[i]);
      raise_shift(state.shift, state.sum, maximum);
    }
    F sum = 0;
    ONEPASS_UNROLL
    for (int i = 0; i < n; ++i) {
      if (i < count) sum += term_of<family>(arrays.options, x[i], y[i], state.shift);
    }
    state.sum += sum;
  }
};

// The entries whose addresses a thread keeps at once.
constexpr int batch = 5;

// A tile goes through local memory, as T. If it is `whole`, its entries follow one another and have
// all columns, so that memory sees packs; else they are gathered.
template <RowFamily family, class T>
struct TileKernel : KernelOf<T> {
  using F = Wide<T>;
  static constexpr int count = items_of<F>;
  static constexpr int tile = count * block_threads;
  static constexpr bool has_y = family == RowFamily::project;
  static constexpr int resident_blocks = 3;

  struct Shared {
    PiecesShared<F> pieces;
    int pitch;
  };

  Tiling tiling;
  Level<F> above;
  Guard guard;
  bool whole;
  EntryItems<family, F> items;
  StagedArray wholes[3];  // x, y and out.

  template <class Block>
  ONEPASS_DEVICE void operator()(const Block& block, Shared& shared) const {
    const EntryArrays<family>& arrays = items.arrays;
    const TileShare<F> share(block, tiling, arrays.count);
    const uint32_t heads = items.heads_at(share.start + least(share.own, share.length));
    const Outside<F> outside = share.outside(tiling, above);
    const bool failed = guard.failed();
    const int pitch = static_cast<int>(least<int64_t>(tiling.width, min_width));
    const Lines lines{share.start * pitch, share.length * pitch};
    T* const values = reinterpret_cast<T*>(block.local());
    T* const column = values + (share.column & (min_width - 1));
    if (block.thread() == 0) shared.pitch = pitch;
    if (whole) {
      ONEPASS_ROLLED
      for (int k = 0; k <= int{has_y}; ++k) wholes[k].read(block, lines, values + k * tile);
      await_copies();
    } else if constexpr (sizeof(T) > 2) {
      gather(block, share, column, pitch);
    }
    block.barrier();
    if (failed) return;
    Pieces<family, F> pieces(share.complete(heads));
    finish(block, shared, pieces, outside, share.live, column + share.own * pitch);
    block.barrier();
    if (whole && !arrays.numbered()) return wholes[2].write(block, lines, values);
    if constexpr (sizeof(T) > 2) scatter(block, share, column, pitch);
  }

  // Replaces the thread's items with their results, but for the given numbers, or their totals.
  template <class Block>
  ONEPASS_DEVICE void finish(const Block& block, Shared& shared, Pieces<family, F>& pieces,
                             const Outside<F>& outside, bool live, T* own) const {
    const RowOptions& options = items.arrays.options;
    // Calls visit(i, item). The pitch is read anew, or each address would be kept in a register.
    const auto for_each = [&](const auto& visit) {
      const int pitch = static_cast<volatile int&>(shared.pitch);
      ONEPASS_UNROLL
      for (int i = 0; i < count; ++i) visit(i, own + i * pitch);
    };
    const auto y_of = [](const T* item) { return has_y ? widen(item[has_y ? tile : 0]) : F{1}; };
    F x[count];
    for_each([&](int i, const T* item) {
      x[i] = has_y ? projected(options, widen(*item), y_of(item)) : widen(*item);
      pieces.shifts[i] = x[i];
    });
    const auto reduce = [&](const auto& term_at) {
      pieces.reduce(block, shared.pieces, tiling.column_bits, outside, term_at);
    };
    const auto put = [&](const auto& result_at) {
      if (live) for_each([&](int i, T* item) { *item = narrow<T>(result_at(i, item)); });
    };
    if (!has_y && !options.logarithm && !items.arrays.totals) {
      reduce([&](int i, F shift) { return x[i] = term(x[i], shift); });
      const auto scale = [&](const RowOptions& fixed) {
        put([&](int i, const T*) { return x[i] * pieces.factor_of(fixed, i); });
      };
      return sizeof(T) > 2 && options.given_planes > 0 ? scale({.given_planes = 1}) : scale({});
    }
    reduce([&](int i, F shift) { return has_y ? x[i] : term(x[i], shift); });
    const auto put_results = [&](const RowOptions& fixed) {
      put([&](int i, const T* item) {
        const State<F> state = pieces.state_of(i);
        return result_of<family>(fixed, widen(*item), y_of(item), state.shift, state.sum, F{0});
      });
    };
    if (sizeof(T) > 2 && items.arrays.totals) {
      put([&](int i, const T*) {
        return total_of<family>(pieces.state_of(i).shift, pieces.state_of(i).sum);
      });
    } else {
      !has_y || options.logarithm ? put_results({.logarithm = true}) : put_results({});
    }
  }

  // Calls visit(entries, rows, present) for batches of the tile's rows; neighbouring threads get
  // neighbouring ones. `present` has a bit for each that exists, and the last stands in for others.
  template <class Block, class Visit>
  ONEPASS_DEVICE void for_each_batch(const Block& block, const TileShare<F>& share,
                                     const Visit& visit) const {
    const int step = block_threads >> tiling.column_bits;
    ONEPASS_ROLLED
    for (int first = block.thread() >> tiling.column_bits; share.live && first < share.length;
         first += batch * step) {
      int rows[batch];
      uint32_t present = 0;
      ONEPASS_UNROLL
      for (int i = 0; i < batch; ++i) {
        if (first + i * step < share.length) present |= 1U << i;
        rows[i] = least(first + i * step, share.length - 1);
      }
      int64_t entries[batch];
      items.arrays.order.read(entries, share.start, [&](int i) { return rows[i]; });
      visit(entries, rows, present);
    }
  }

  template <class Block>
  ONEPASS_DEVICE void gather(const Block& block, const TileShare<F>& share, F* column,
                             int pitch) const {
    for_each_batch(block, share, [&](const auto& entries, const int* rows, uint32_t present) {
      F x[batch], y[batch];
      items.arrays.read(entries, share.column, x, y);
      ONEPASS_UNROLL
      for (int i = 0; i < batch; ++i) {
        if ((present >> i & 1) == 0) continue;
        column[rows[i] * pitch] = x[i];
        if constexpr (has_y) column[tile + rows[i] * pitch] = y[i];
      }
    });
  }

  template <class Block>
  ONEPASS_DEVICE void scatter(const Block& block, const TileShare<F>& share, const F* column,
                              int pitch) const {
    const EntryArrays<family>& arrays = items.arrays;
    for_each_batch(block, share, [&](const auto& entries, const int* rows, uint32_t wanted) {
      F results[batch];
      ONEPASS_UNROLL
      for (int i = 0; i < batch; ++i) results[i] = column[rows[i] * pitch];
      int64_t segments[batch];
      if (arrays.totals) {
        ONEPASS_UNROLL
        for (int i = 0; i < batch; ++i) {
          const int64_t position = share.start + rows[i];
          if (position > 0 && (items.heads[position >> 5] >> (position & 31) & 1) == 0)
            wanted &= ~(1U << i);
        }
        if (wanted == 0) return;
        wanted &= arrays.find_segments(entries, segments);
        return arrays.out.write(segments, share.column, wanted, results);
      }
      if constexpr (!has_y) {
        if (arrays.numbered() && arrays.find_segments(entries, segments) != 0) {
          F given[batch];
          arrays.given.read(segments, share.column, given);
          ONEPASS_UNROLL
          for (int i = 0; i < batch; ++i) results[i] = weighted(given[i], results[i]);
        }
      }
      arrays.out.write(entries, share.column, wanted, results);
    });
  }
};

template <RowFamily family, class F>
void reduce_tiles(Call& call, const SegmentTask& task) {
  const int64_t width = task.width();
  const int bits = bits_of(std::min<int64_t>(width, min_width) - 1);
  const Tiling tiling{bits, items_of<F> * block_threads >> bits, width,
                      Divisor(ceil_div(width, 1 << bits))};
  const int64_t units = ceil_div(task.count, tiling.length) * tiling.bands.value;
  int64_t all_tiles = 0;
  for (int64_t count = task.count; count > tiling.length; count *= 2)
    all_tiles += count = ceil_div(count, tiling.length);
  Level<F> above{};
  if (all_tiles > 0) {
    auto* const states = call.take<State<F>>(all_tiles * (2 * width + 1));
    above = {states, reinterpret_cast<uint8_t*>(states + all_tiles * 2 * width)};
  }
  const EntryItems<family, F> items{reinterpret_cast<const uint32_t*>(task.grouping.heads),
                                    {call, task}};
  if (task.totals) run(call, filling(task.empty_total(), task.out.all));
  solve_above<family>(call, tiling, task.count, items, above);

  const bool whole = task.grouping.order.data == nullptr && width <= min_width;
  const DType held = whole && !items.arrays.numbered()
                         ? held_type(task.precision, {&task.x.all, &task.y.all, &task.out.all})
                         : task.precision;
  with_float_type(held, [&]<class T>(T) {
    if constexpr (std::is_same_v<Wide<T>, F>) {
      using Kernel = TileKernel<family, T>;
      launch(call, units,
             Kernel{{},
                    tiling,
                    above,
                    task.guard,
                    whole,
                    items,
                    {{call, task.x.all}, {call, task.y.all}, {call, task.out.all}}},
             {.local_bytes = (Kernel::has_y ? 2 : 1) * Kernel::tile * int{sizeof(T)}});
    }
  });
}

}  // namespace

void run(Call& call, const SegmentTask& task) {
  with_segment_family(task.family, [&](auto tag) {
    with_wide_type(task.precision,
                   [&]<class F>(F) { reduce_tiles<decltype(tag)::value, F>(call, task); });
  });
}

}  // namespace onepass::gpu
