// Rows that are reduced and then written, held in local memory between one read and one write. A
// block holds a tile of rows, and a team of threads takes each. A long row is shared by the blocks
// of a cluster, which merge through each other's local memory.
#include "gpu/rows/state.h"
#include "gpu/rows/tiling.h"

namespace onepass::gpu {
namespace {

template <RowFamily family, class T>
struct HeldKernel : KernelOf<T> {
  using F = Wide<T>;
  using Merger = RowMerger<family, F>;
  using Shared = typename Merger::Shared;
  static constexpr bool has_y = family == RowFamily::project;
  static constexpr int resident_blocks = sizeof(T) == 8 ? 4 : 5;

  // Up to this length, loops would cost more than a row's arithmetic does.
  static constexpr int short_row = 8;

  RowTiling tiling;
  Divisor cuts;
  DivisorOf<int> tile_width;
  int64_t outer;
  int64_t length;
  int64_t width;
  Merger merger;
  StagedArray x;
  StagedArray y;
  StagedArray out;
  NumberLayout given;

  struct Tile {
    int64_t first;  // Of all rows.
    int rows;
    int length;
    int part;
  };

  ONEPASS_DEVICE bool in_cluster() const { return cuts.value > 1 && width == 1; }

  template <class Block>
  ONEPASS_DEVICE void operator()(const Block& block, Shared& shared) const {
    if constexpr (Block::has_clusters) {
      if (in_cluster()) block.cluster_started();
    }
    Tile tile;
    const Lines lines = locate(block.index(), tile);
    T* const values = reinterpret_cast<T*>(block.local());
    ONEPASS_ROLLED
    for (int k = 0; k <= int{has_y}; ++k)
      (k == 0 ? x : y).read(block, lines, values + k * tiling.room);
    await_copies();
    block.barrier();
    if (tiling.team.bits == 0 && tiling.grain < 16 && length <= short_row) {
      finish_short<2>(block, tile, values);
    } else {
      finish<sizeof(T)>(block, shared, tile, values);
    }
    block.barrier();
    out.write(block, lines, values);
  }

  ONEPASS_DEVICE Lines locate(int64_t index, Tile& tile) const {
    int64_t cut = 0;
    const int64_t slab = cuts.value > 1 ? cuts.divide(index, cut) : index * tiling.slabs;
    const int slabs = static_cast<int>(least<int64_t>(tiling.slabs, outer - slab));
    const int64_t begin = width == 1 ? cut * tiling.length : 0;
    const int64_t column = width == 1 ? 0 : cut * tiling.width;
    const int columns = static_cast<int>(least<int64_t>(tiling.width, width - column));
    tile = {slab * width + column, slabs * columns,
            static_cast<int>(least<int64_t>(tiling.length, length - begin)), static_cast<int>(cut)};
    const int64_t position = (slab * length + begin) * width + column;
    if (!tiling.by_lines) return {position, tile.rows * tile.length};
    if (width > 1) return {position, columns, tile.length, tiling.step, width, tiling.line_team};
    return {position, tile.length, slabs, tiling.slab_pitch, length, tiling.line_team};
  }

  ONEPASS_DEVICE int start_of(int row, bool may_be_wide) const {
    int column = 0;
    const int slab = may_be_wide && width > 1 ? tile_width.divide(row, column) : row;
    return slab * tiling.slab_pitch + column;
  }

  // A thread holds a whole row in registers.
  template <int most, class Block>
  ONEPASS_DEVICE void finish_short(const Block& block, const Tile& tile, T* values) const {
    if constexpr (most < short_row) {
      if (tile.length > most) return finish_short<2 * most>(block, tile, values);
    }
    ONEPASS_ROLLED
    for (int row = block.thread(); row < tile.rows; row += block_threads) {
      T* const own = values + start_of(row, true);
      F x_values[most], y_values[most];
      RowState<F> state = empty_row<F>();
      ONEPASS_UNROLL
      for (int i = 0; i < most; ++i) {
        x_values[i] = i < tile.length ? widen(own[i * tiling.step]) : -infinity<F>;
        y_values[i] = has_y && i < tile.length ? widen(own[tiling.room + i * tiling.step]) : 0;
        state.shift = Max(state.shift, x_values[i]);
      }
      state.shift = shift_for(state.shift);
      ONEPASS_UNROLL
      for (int i = 0; i < most; ++i) add(x_values[i], y_values[i], state);
      with_writer(state, tile.first + row, [&](const auto& value_of) {
        ONEPASS_UNROLL
        for (int i = 0; i < most; ++i) {
          if (i < tile.length) own[i * tiling.step] = narrow<T>(value_of(x_values[i], y_values[i]));
        }
      });
    }
  }

  ONEPASS_DEVICE void add(F x_value, F y_value, RowState<F>& state) const {
    add_to_row<family, 0>(merger.options, F{1}, x_value, y_value, state.shift, state.sum,
                          state.moment, state.total, state.weight);
  }

  // Calls `body` with the function from x and y to the result.
  template <class Body>
  ONEPASS_DEVICE void with_writer(RowState<F> state, int64_t index, const Body& body) const {
    const auto number = given.reader<F>(index);
    F offset, a, b, c, peak;
    prepare_row<family>(merger.options, F{1}, state.sum, number, number, state.shift, offset, a, b,
                        c, peak);
    const auto write = [&](bool logarithm) {
      body([&](F x_value, F y_value) {
        return write_to_row<family>(logarithm, F{1}, x_value, y_value, state.shift, offset, a, b,
                                    c);
      });
    };
    merger.options.logarithm ? write(true) : write(false);
  }

  template <int bytes, class Block>
  ONEPASS_DEVICE void finish(const Block& block, Shared& shared, const Tile& tile,
                             T* values) const {
    if constexpr (bytes < 16) {
      if (tiling.grain > bytes) return finish<2 * bytes>(block, shared, tile, values);
    }
    const int bits = tiling.team.bits;
    ONEPASS_ROLLED
    for (int round = 0; round << (block_bits - bits) < tile.rows; ++round) {
      const int row = (round << (block_bits - bits)) + (block.thread() >> bits);
      const bool live = row < tile.rows;
      if (tiling.team.size() <= Block::width && block.ballot(live) == 0) return;
      const Row own{values + start_of(row, bytes == sizeof(T)), live ? tile.length : 0,
                    tiling.team.lane(block)};
      finish_row<bytes / sizeof(T)>(block, shared, own, tile.first + (live ? row : 0), tile.part,
                                    round);
    }
  }

  struct Row {
    T* values;
    int length;
    int lane;
  };

  // Calls visit(run, n) for each of the thread's runs of n elements, with n a constant.
  template <int n, class Visit>
  ONEPASS_DEVICE void sweep(const Row& row, const Visit& visit) const {
    constexpr std::integral_constant<int, n> size;
    const int step = n > 1 ? n : tiling.step;
    const int runs = row.length / n;
    const int jump = step << tiling.team.bits;
    T* run = row.values + row.lane * step;
    int left = (runs - row.lane + tiling.team.size() - 1) >> tiling.team.bits;
    constexpr int together = n <= 2 ? 4 : 2;
    ONEPASS_ROLLED
    for (; left >= together; left -= together) {
      ONEPASS_UNROLL
      for (int k = 0; k < together; ++k, run += jump) visit(run, size);
    }
    ONEPASS_ROLLED
    for (; left > 0; --left, run += jump) visit(run, size);
    if constexpr (n == pack_size<T>) {
      ONEPASS_ROLLED
      for (int i = runs * n + row.lane; i < row.length; i += tiling.team.size())
        visit(row.values + i, std::integral_constant<int, 1>{});
    }
  }

  // The same for visit(x, y) on each element. If it `writes`, what it leaves in x is kept.
  template <int n, bool writes, class Visit>
  ONEPASS_DEVICE void for_each(const Row& row, const Visit& visit) const {
    sweep<n>(row, [&](T* run, auto size) {
      F x_values[size], y_values[size] = {};
      load_run(run, x_values);
      if constexpr (has_y) load_run(run + tiling.room, y_values);
      ONEPASS_UNROLL
      for (int i = 0; i < size; ++i) visit(x_values[i], y_values[i]);
      if constexpr (writes) store_run(run, x_values);
    });
  }

  template <int n, class Block>
  ONEPASS_DEVICE void finish_row(const Block& block, Shared& shared, const Row& row, int64_t index,
                                 [[maybe_unused]] int part, int round) const {
    const int lanes = tiling.team.size();
    RowState<F> state = empty_row<F>();
    if constexpr (has_shift(family)) {
      sweep<n>(row, [&](const T* run, auto size) {
        state.shift = Max(state.shift, maximum_of_run<size>(run));
      });
      state.shift = shift_for(Merger::maximum(block, state.shift, lanes, shared));
    }
    for_each<n, false>(row, [&](F x_value, F y_value) { add(x_value, y_value, state); });
    // A place of the exchange is free again only after the next barrier.
    state.sum = Merger::sum(block, state.sum, lanes, shared, 1 + round % 2);
    if constexpr (Block::has_clusters && n == pack_size<T>) {
      if (in_cluster())
        state = merger.merge_cluster(block, part, static_cast<int>(cuts.value), state, shared);
    }
    with_writer(state, index, [&](const auto& value_of) {
      for_each<n, true>(row, [&](F& x_value, F y_value) { x_value = value_of(x_value, y_value); });
    });
  }
};

}  // namespace

bool run_held(Call& call, const RowTask& task) {
  if (!reduces(task.family) || !writes(task.family)) return false;
  const int64_t width = slab_width(task);
  if (width == 1 && runs_across(task.x)) return false;
  if (runs_across(task.x) && !runs_across(task.out) && task.length >= long_crossing) return false;
  const View x = as_slabs(task.x, width), y = as_slabs(task.y, width),
             out = as_slabs(task.out, width);
  const bool has_y = task.family == RowFamily::project;
  const DType held = held_type(task.precision, {&x, &y, &out});
  const RowProblem problem{
      task.count / width, task.length,   width,
      size_of(held),      has_y ? 2 : 1, is_flat(x) && is_flat(out) && (!has_y || is_flat(y))};
  const std::optional<RowTiling> tiling = tile_rows(problem, abilities_of(call.name, call.device));
  if (!tiling) return false;
  const LaunchOptions options{width == 1 ? static_cast<int>(tiling->cuts) : 1,
                              static_cast<int>(tiling->room * problem.size * problem.inputs)};
  with_float_type(held, [&](auto stored) {
    const auto launch_as = [&](auto family) {
      launch(call, ceil_div(problem.outer, tiling->slabs) * tiling->cuts,
             HeldKernel<decltype(family)::value, decltype(stored)>{{},
                                                                   *tiling,
                                                                   Divisor(tiling->cuts),
                                                                   DivisorOf<int>(tiling->width),
                                                                   problem.outer,
                                                                   task.length,
                                                                   width,
                                                                   {task.options, 1},
                                                                   {call, x},
                                                                   {call, y},
                                                                   {call, out},
                                                                   {call, task.given}},
             options);
    };
    has_y ? launch_as(RowFamilyTag<RowFamily::project>{})
          : launch_as(RowFamilyTag<RowFamily::normalize>{});
  });
  return true;
}

}  // namespace onepass::gpu
