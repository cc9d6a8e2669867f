// Columns of slabs (length, width) whose rows are adjacent elements. A thread keeps a state for
// each column of one 16-byte pack, and walks down the rows. In a short slab it walks all of them.
// In a long one, a block is (slabs, rows, packs) of threads, which merge through local memory at
// the end. Narrow rows that are no whole number of packs are folded: several are read as one, and
// their states are merged like those of rows.
#include <numeric>

#include "gpu/logsumexp/results.h"

namespace onepass::gpu {
namespace {

// A thread's loads under way; it raises its shifts once for all of them.
constexpr int rows_per_step = 4;
// The fewest packs of a wide row that a block reads together: a warp's.
constexpr int64_t least_packs = 32;
// The fewest that threads read side by side, even in a short slab: half a line of the cache.
constexpr int64_t least_adjacent_packs = 4;

constexpr int resident_blocks_for(int64_t size) { return size == 4 ? 5 : 4; }

// The states of one pack of columns.
template <class T, bool aligned>
struct ColumnStates {
  using F = Wide<T>;
  static constexpr int pack = pack_size<T>;

  State<F> at[pack];

  // Of the last row, only `present` elements count. A pack that reaches past its row only brings
  // columns that nobody looks at, but none may reach past `end`.
  ONEPASS_DEVICE ColumnStates(const std::byte* address, int64_t stride, int rows, int present,
                              const std::byte* end) {
    ONEPASS_UNROLL
    for (auto& state : at) state = empty_state<F>();
    ONEPASS_ROLLED
    for (; rows > 0; --rows, present = pack) {
      const std::byte* const last = address + (rows - 1) * stride;
      if (present >= pack && last + 16 <= end) break;
      present = least(present, static_cast<int>(least<int64_t>(end - last, 16) / sizeof(T)));
      Pack<T, aligned> partial;
      partial.finish(last, least(present, pack - 1));
      ONEPASS_UNROLL
      for (int i = 0; i < pack; ++i) {
        raise_shift(at[i].shift, at[i].sum, partial[i]);
        at[i].sum += term(partial[i], at[i].shift);
      }
    }
    for (; rows >= rows_per_step; rows -= rows_per_step, address += rows_per_step * stride) {
      add<rows_per_step>(address, stride);
    }
    static_assert(rows_per_step == 4);
    if (rows == 3) add<3>(address, stride);
    if (rows == 2) add<2>(address, stride);
    if (rows == 1) add<1>(address, stride);
  }

 private:
  template <int rows>
  ONEPASS_DEVICE void add(const std::byte* address, int64_t stride) {
    Pack<T, aligned> packs[rows];
    ONEPASS_UNROLL
    for (int r = 0; r < rows; ++r) packs[r].start(address + r * stride, pack);
    ONEPASS_UNROLL
    for (int r = 0; r < rows; ++r) packs[r].finish(address + r * stride, pack);
    ONEPASS_UNROLL
    for (int i = 0; i < pack; ++i) {
      F maximum = packs[0][i];
      ONEPASS_UNROLL
      for (int r = 1; r < rows; ++r) maximum = Max(maximum, packs[r][i]);
      raise_shift(at[i].shift, at[i].sum, maximum);
      F sum = term(packs[0][i], at[i].shift);
      ONEPASS_UNROLL
      for (int r = 1; r < rows; ++r) sum += term(packs[r][i], at[i].shift);
      at[i].sum += sum;
    }
  }
};

struct Slabs {
  const std::byte* data;
  const std::byte* end;
  int64_t length;
  int64_t width;
  int64_t row_stride;
  Indexer layout;
};

template <class T, bool aligned>
struct ShortColumnsKernel : KernelOf<T> {
  using F = Wide<T>;
  static constexpr int pack = pack_size<T>;
  static constexpr int resident_blocks = resident_blocks_for(sizeof(T));

  int64_t count;  // Of packs of results.
  Divisor row_packs;
  Slabs slabs;
  bool packed;  // Whether each of them can be stored at once.
  Results<F> results;

  template <class Block>
  ONEPASS_DEVICE void operator()(const Block& block, Nothing& /*shared*/) const {
    const int64_t index = block.index() * block_threads + block.thread();
    if (index >= count) return;
    int64_t column;
    const int64_t slab = row_packs.divide(index, column);
    column *= pack;
    const ColumnStates<T, aligned> states(
        slabs.data + slabs.layout.offset(slab) + column * sizeof(T), slabs.row_stride,
        static_cast<int>(slabs.length), pack, slabs.end);
    F values[pack];
    ONEPASS_UNROLL
    for (int i = 0; i < pack; ++i) values[i] = logsumexp_of(states.at[i].shift, states.at[i].sum);
    const int present = static_cast<int>(least<int64_t>(slabs.width - column, pack));
    with_stored_type<F>(results.dtype, [&](auto stored) {
      using Out = decltype(stored);
      std::byte* const address = results.out + (slab * slabs.width + column) * sizeof(Out);
      if constexpr (sizeof(Out) == sizeof(T)) {
        if (packed && present == pack) return store(address, to_words<Out, pack>(values));
      }
      ONEPASS_UNROLL
      for (int i = 0; i < pack; ++i) {
        if (i < present) store(address + i * sizeof(Out), narrow<Out>(values[i]));
      }
    });
  }
};

struct Geometry {
  int packs;  // Threads along a row,
  int rows;   // down the rows,
  int slabs;  // and across slabs.
  int fold;
  int tile_width;  // The columns that a block covers.
  int chunk_length;
};

template <class T, bool aligned>
struct ColumnsKernel : KernelOf<T> {
  using F = Wide<T>;
  static constexpr int pack = pack_size<T>;
  static constexpr int resident_blocks = resident_blocks_for(sizeof(T));

  // A state for each column of each thread, placed so that no access meets another in a bank.
  struct Shared {
    static constexpr int pitch = block_threads + 16 / pack;
    State<F> states[pack * pitch];
    ONEPASS_DEVICE State<F>& operator[](unsigned i) { return states[i % pack * pitch + i / pack]; }
  };

  Geometry geometry;
  int64_t units;  // Slabs times chunks.
  Divisor tiles;
  Divisor chunks;
  Divisor parts;
  Slabs slabs;
  Results<F> results;

  struct Place {
    int lane;  // Among the threads of its slab.
    int base;  // The first state of those.
    bool live;
    int64_t unit;
    int64_t column;
    int columns;
  };

  template <class Block>
  ONEPASS_DEVICE Place place_of(const Block& block) const {
    const int team = geometry.packs * geometry.rows;
    const int z = geometry.slabs > 1 ? block.thread() / team : block.thread() >= team;
    int64_t tile;
    const int64_t unit = tiles.divide(block.index(), tile) * geometry.slabs + z;
    const int64_t column = tile * geometry.tile_width;
    return {block.thread() - z * team,
            z * team * pack,
            z < geometry.slabs && unit < units,
            unit,
            column,
            static_cast<int>(least<int64_t>(geometry.tile_width, slabs.width - column))};
  }

  template <class Block>
  ONEPASS_DEVICE void operator()(const Block& block, Shared& shared) const {
    const Place place = place_of(block);
    const int team = geometry.packs * geometry.rows;
    const int y = place.lane / geometry.packs;
    const int x = place.lane - y * geometry.packs;
    int64_t chunk;
    const int64_t slab = chunks.divide(place.unit, chunk);
    const int64_t start = chunk * geometry.chunk_length;
    // Elements are counted as if the tile were an array of its own.
    const int left = static_cast<int>(least<int64_t>(geometry.chunk_length, slabs.length - start)) *
                         geometry.tile_width -
                     place.lane * pack;
    const bool busy = place.live && left > 0 && (geometry.fold > 1 || x * pack < place.columns);
    const int rows = busy ? ceil_div(left, team * pack) : 0;
    const ColumnStates<T, aligned> states(slabs.data + slabs.layout.offset(slab) +
                                              (start + y * geometry.fold) * slabs.row_stride +
                                              (place.column + x * pack) * sizeof(T),
                                          slabs.row_stride * geometry.fold * geometry.rows, rows,
                                          left - (rows - 1) * team * pack, slabs.end);
    ONEPASS_UNROLL
    for (int i = 0; i < pack; ++i) shared[block.thread() * pack + i] = states.at[i];

    for (int count = geometry.rows * geometry.fold; count > 1; count = (count + 1) / 2) {
      block.barrier();
      const int distance = (count + 1) / 2 * geometry.tile_width;
      for (int i = place.lane; place.live && i < count / 2 * geometry.tile_width; i += team) {
        const State<F> other = shared[place.base + i + distance];
        State<F> state = shared[place.base + i];
        merge_state(state.shift, state.sum, other.shift, other.sum);
        shared[place.base + i] = state;
      }
    }
    block.barrier();
    int64_t part;
    const int64_t first_result = parts.divide(place.unit, part) * slabs.width + place.column;
    for (int i = place.lane; place.live && i < place.columns; i += team) {
      results.put((first_result + i) * parts.value + part, shared[place.base + i]);
    }
  }
};

// For threads that take about `own_rows` rows each.
Geometry geometry_for(int64_t length, int64_t width, DType dtype, bool contiguous,
                      int64_t own_rows) {
  const int64_t pack = 16 / size_of(dtype);
  int64_t fold = pack / std::gcd(width, pack);
  if (!contiguous || fold * width > block_threads / 2 * pack || length < rows_per_step * fold)
    fold = 1;
  const int64_t row_packs = ceil_div(fold * width, pack);
  const int64_t long_rows = length / fold;
  const int64_t wanted_rows = std::max(
      long_rows / own_rows, std::min(ceil_div(least_adjacent_packs, row_packs), long_rows));
  const int64_t most_packs =
      fold > 1 ? row_packs : std::max(block_threads / ceil_pow2(wanted_rows), least_packs);
  // A little over is better than one more tile.
  const int64_t tiles =
      ceil_div(row_packs, std::min<int64_t>(most_packs + most_packs / 2, block_threads));
  const int64_t packs = tiles == 1                    ? row_packs
                        : row_packs >= 8 * most_packs ? most_packs
                                                      : round_up(ceil_div(row_packs, tiles), 2);
  const int64_t most_rows = block_threads / packs;
  // Rows are spread so that the slabs of a block use up its threads.
  const int64_t rows = most_rows / std::max<int64_t>(most_rows / wanted_rows, 1);
  const int64_t wanted = std::max(own_rows * rows * fold, least_part_length(dtype));
  const int64_t chunk_length = round_up(ceil_div(length, std::max<int64_t>(length / wanted, 1)),
                                        rows_per_step * rows * fold);
  return {static_cast<int>(packs),
          static_cast<int>(rows),
          static_cast<int>(most_rows / rows),
          static_cast<int>(fold),
          static_cast<int>(fold > 1 ? width : packs * pack),
          static_cast<int>(chunk_length)};
}

// Threads with many rows spend least on merging, but their blocks are few and long, and a last
// wave of them takes most of a full wave's time however little of the device it fills.
// This tries several counts of rows, and estimates the time in rows read.
Geometry best_geometry(int64_t processors, int64_t slabs, int64_t length, int64_t width,
                       DType dtype, bool contiguous) {
  constexpr double merge_cost = 8;
  constexpr double launch_cost = 4;
  constexpr double least_share = 0.8;
  const int64_t wave = processors * resident_blocks_for(size_of(dtype));
  Geometry best{};
  double least_time = infinity<double>;
  for (const int64_t own_rows : {4, 16, 32, 48, 64, 80, 96, 112, 128, 160, 192, 256}) {
    const Geometry next = geometry_for(length, width, dtype, contiguous, own_rows);
    const int64_t chunks = ceil_div(length, next.chunk_length);
    const int64_t blocks = ceil_div(slabs * chunks, next.slabs) * ceil_div(width, next.tile_width);
    const double busy = static_cast<double>(next.packs * next.rows * next.slabs) / block_threads;
    const double last_wave = static_cast<double>(blocks % wave) / static_cast<double>(wave);
    const int64_t full_waves = blocks / wave;
    const double waves = static_cast<double>(full_waves) * std::max(busy, least_share) +
                         (last_wave > 0 ? std::max(busy * last_wave, least_share) : 0);
    const int64_t merged = int64_t{next.rows} * next.fold;
    const auto rows =
        static_cast<double>(ceil_div(std::min<int64_t>(length, next.chunk_length), merged));
    const double time =
        waves * (rows + (merged > 1 ? merge_cost : 0)) + (chunks > 1 ? launch_cost : 0);
    if (time < least_time) best = next;
    least_time = std::min(time, least_time);
    if (2 * blocks <= wave) break;
  }
  return best;
}

template <class T, bool aligned>
void launch_columns(Call& call, const LogsumexpTask& task, const View& layout, Geometry geometry) {
  constexpr int pack = pack_size<T>;
  const Slabs slabs{task.x.data,
                    extent_of(task.x).end,
                    task.reduced.shape.back(),
                    task.inner.shape.back(),
                    task.reduced.byte_strides.back(),
                    Indexer(call, layout)};
  const int64_t chunks = ceil_div(slabs.length, geometry.chunk_length);
  const Results<Wide<T>> results(call, task.out, task.reduced.size() / slabs.length * chunks);
  if (geometry.rows * geometry.fold * results.parts == 1 && is_flat(task.out)) {
    const int64_t row_packs = ceil_div(slabs.width, pack);
    const int64_t count = layout.size() * row_packs;
    const bool packed =
        is_aligned(task.out.data, 16) && (slabs.width % pack == 0 || layout.size() == 1);
    return launch(
        call, ceil_div(count, block_threads),
        ShortColumnsKernel<T, aligned>{{}, count, Divisor(row_packs), slabs, packed, results});
  }
  const int64_t tiles = ceil_div(slabs.width, geometry.tile_width);
  const int64_t units = layout.size() * chunks;
  launch(call, ceil_div(units, geometry.slabs) * tiles,
         ColumnsKernel<T, aligned>{{},
                                   geometry,
                                   units,
                                   Divisor(tiles),
                                   Divisor(chunks),
                                   Divisor(results.parts),
                                   slabs,
                                   results});
  merge_parts(call, results, task.out);
}

}  // namespace

bool reduce_columns(Call& call, const LogsumexpTask& task) {
  const int64_t size = size_of(task.x.dtype);
  const int64_t length = task.reduced.shape.back();
  const int64_t width = task.inner.shape.back();
  const int64_t row_stride = task.reduced.byte_strides.back();
  if (width == 1 || task.inner.byte_strides.back() != size ||
      (task.reduced.rank() > 1 && length < least_part_length(task.x.dtype))) {
    return false;
  }
  const View slabs = join_axes({{&task.outer, 0}, {&task.inner, 1}, {&task.reduced, 1}});
  const Geometry geometry =
      best_geometry(abilities_of(call.name, call.device).processors, slabs.size(), length, width,
                    task.x.dtype, row_stride == width * size);
  const bool aligned = is_aligned(slabs, 16) && row_stride * geometry.fold % 16 == 0;
  with_float_type(task.x.dtype, [&](auto stored) {
    using T = decltype(stored);
    aligned ? launch_columns<T, true>(call, task, slabs, geometry)
            : launch_columns<T, false>(call, task, slabs, geometry);
  });
  return true;
}

}  // namespace onepass::gpu
