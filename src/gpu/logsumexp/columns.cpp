// Columns of slabs (length, width) whose rows are adjacent elements. A thread keeps a state for
// each column of one 16-byte pack, and walks down the rows. A block is (slabs, rows, packs) of such
// threads, which merge through local memory at the end. Narrow rows that are no whole number of
// packs are folded: several are read as one, and their states are merged like those of rows.
#include <numeric>

#include "gpu/logsumexp/results.h"

namespace onepass::gpu {
namespace {

// A thread's loads under way; it raises its shifts once for all of them.
constexpr int rows_per_step = 4;
// Enough for the merge at the end to cost little.
constexpr int64_t rows_per_thread = 16;
// The fewest packs of a wide row that a block reads together: two lines of the cache.
constexpr int64_t least_packs = 16;

struct Geometry {
  int packs;  // Threads along a row,
  int rows;   // down the rows,
  int slabs;  // and across slabs.
  int fold;
  int tile_width;  // The columns that a block covers.
};

template <class T, bool aligned>
struct ColumnsKernel : KernelOf<T> {
  using F = Wide<T>;
  using Reader = PackReader<T, aligned>;
  static constexpr int pack = pack_size<T>;
  static constexpr int resident_blocks = aligned && sizeof(T) < 8 ? 4 : 3;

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
  int64_t length;
  int64_t chunk_length;
  int64_t width;
  int64_t row_stride;
  const std::byte* data;
  Reader reader;
  Indexer slabs;
  Results<F> results;

  template <class Block>
  ONEPASS_DEVICE void operator()(const Block& block, Shared& shared) const {
    const int team = geometry.packs * geometry.rows;
    const int z = block.thread() / team;
    const int lane = block.thread() - z * team;
    const int y = lane / geometry.packs;
    const int x = lane - y * geometry.packs;
    int64_t tile;
    int64_t chunk;
    const int64_t unit = tiles.divide(block.index(), tile) * geometry.slabs + z;
    const int64_t slab = chunks.divide(unit, chunk);
    const bool live = z < geometry.slabs && unit < units;
    const int64_t column = tile * geometry.tile_width;
    const int columns = static_cast<int>(least<int64_t>(geometry.tile_width, width - column));

    State<F> states[pack];
    ONEPASS_UNROLL
    for (auto& state : states) state = empty_state<F>();
    if (live && (geometry.fold > 1 || x * pack < columns)) {
      const int64_t start = chunk * chunk_length;
      // Elements are counted as if the tile were an array of its own.
      const int rows = static_cast<int>(least(chunk_length, length - start));
      const int step = team * pack;
      const int64_t stride = row_stride * geometry.fold * geometry.rows;
      const std::byte* next = data + slabs.offset(slab) + (start + y * geometry.fold) * row_stride +
                              (column + x * pack) * sizeof(T);
      for (int left = rows * geometry.tile_width - lane * pack; left > 0;
           left -= rows_per_step * step) {
        add_step(next, stride, left, step, states);
        next += rows_per_step * stride;
      }
    }
    ONEPASS_UNROLL
    for (int i = 0; i < pack; ++i) shared[block.thread() * pack + i] = states[i];

    const int base = z * team * pack;
    for (int count = geometry.rows * geometry.fold; count > 1; count = (count + 1) / 2) {
      block.barrier();
      const int distance = (count + 1) / 2 * geometry.tile_width;
      for (int i = lane; live && i < count / 2 * geometry.tile_width; i += team) {
        const State<F> other = shared[base + i + distance];
        State<F> state = shared[base + i];
        merge_state(state.shift, state.sum, other.shift, other.sum);
        shared[base + i] = state;
      }
    }
    block.barrier();
    int64_t part;
    const int64_t first_result = parts.divide(unit, part) * width + column;
    for (int i = lane; live && i < columns; i += team) {
      results.put((first_result + i) * parts.value + part, shared[base + i]);
    }
  }

  ONEPASS_DEVICE void add_step(const std::byte* address, int64_t stride, int left, int step,
                               State<F> (&states)[pack]) const {
    typename Reader::Loaded loaded[rows_per_step];
    ONEPASS_UNROLL
    for (int r = 0; r < rows_per_step; ++r) {
      if (r * step < left) loaded[r] = reader.start(address + r * stride);
    }
    Words<16> packs[rows_per_step];
    ONEPASS_UNROLL
    for (int r = 0; r < rows_per_step; ++r) packs[r] = Reader::finish(loaded[r]);
    if (left < (rows_per_step - 1) * step + pack) {
      ONEPASS_UNROLL
      for (int r = 0; r < rows_per_step; ++r) keep_first<T>(packs[r], left - r * step);
    }
    ONEPASS_UNROLL
    for (int i = 0; i < pack; ++i) {
      F maximum = element<T>(packs[0].at, i);
      ONEPASS_UNROLL
      for (int r = 1; r < rows_per_step; ++r) maximum = Max(maximum, element<T>(packs[r].at, i));
      raise_shift(states[i].shift, states[i].sum, maximum);
      F sum = term(element<T>(packs[0].at, i), states[i].shift);
      ONEPASS_UNROLL
      for (int r = 1; r < rows_per_step; ++r)
        sum += term(element<T>(packs[r].at, i), states[i].shift);
      states[i].sum += sum;
    }
  }
};

Geometry geometry_for(int64_t length, int64_t width, int pack, bool contiguous) {
  int64_t fold = pack / std::gcd<int64_t>(width, pack);
  if (!contiguous || fold * width > block_threads / 2 * pack || length < rows_per_step * fold)
    fold = 1;
  const int64_t row_packs = ceil_div(fold * width, pack);
  const int64_t long_rows = length / fold;
  // Even a short slab gets enough threads to read a line of the cache together.
  const int64_t wanted_rows =
      std::max(long_rows / rows_per_thread, std::min(ceil_div<int64_t>(8, row_packs), long_rows));
  const int64_t most_packs =
      fold > 1 ? row_packs : std::max(block_threads / ceil_pow2(wanted_rows), least_packs);
  const int64_t tiles = ceil_div(row_packs, most_packs);
  const int64_t packs = tiles > 1 ? round_up(ceil_div(row_packs, tiles), 2) : row_packs;
  const int64_t most_rows = block_threads / packs;
  // Rows are spread so that the slabs of a block use up its threads.
  const int64_t rows = most_rows / std::max<int64_t>(most_rows / wanted_rows, 1);
  return {static_cast<int>(packs), static_cast<int>(rows), static_cast<int>(most_rows / rows),
          static_cast<int>(fold), static_cast<int>(fold > 1 ? width : packs * pack)};
}

template <class T, bool aligned>
void launch_columns(Call& call, const LogsumexpTask& task, const View& slabs, Geometry geometry) {
  const int64_t length = task.reduced.shape.back();
  const int64_t width = task.inner.shape.back();
  const int64_t rows_at_once = int64_t{geometry.rows} * geometry.fold;
  const int64_t wanted = std::max(rows_per_thread * rows_at_once, least_part_length(task.x.dtype));
  const int64_t chunk_length = round_up(ceil_div(length, std::max<int64_t>(length / wanted, 1)),
                                        rows_per_step * rows_at_once);
  const int64_t chunks = ceil_div(length, chunk_length);
  const int64_t tiles = ceil_div(width, geometry.tile_width);
  const int64_t units = slabs.size() * chunks;
  const Results<Wide<T>> results(call, task.out, task.reduced.size() / length * chunks);
  launch(call, ceil_div(units, geometry.slabs) * tiles,
         ColumnsKernel<T, aligned>{{},
                                   geometry,
                                   units,
                                   Divisor(tiles),
                                   Divisor(chunks),
                                   Divisor(results.parts),
                                   length,
                                   chunk_length,
                                   width,
                                   task.reduced.byte_strides.back(),
                                   task.x.data,
                                   {extent_of(task.x)},
                                   Indexer(slabs),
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
      geometry_for(length, width, static_cast<int>(16 / size), row_stride == width * size);
  const bool aligned = is_aligned(slabs, 16) && row_stride * geometry.fold % 16 == 0 &&
                       width * (geometry.fold > 1 ? length : 1) * size % 16 == 0;
  with_float_type(task.x.dtype, [&](auto stored) {
    using T = decltype(stored);
    aligned ? launch_columns<T, true>(call, task, slabs, geometry)
            : launch_columns<T, false>(call, task, slabs, geometry);
  });
  return true;
}

}  // namespace onepass::gpu
