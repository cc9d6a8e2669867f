// The input, an array (outer, length, width), is read from memory once, a block at a time. The
// maximum and the sum are two sweeps over that block in the first cache. Vectors run
//   across slabs, if a slab (length, width) is small: the block is transposed;
//   along the length, if the width is less than a vector;
//   across the width, otherwise.
// A long reduction is cut into chunks, whose states are merged in double precision. The method and
// the cuts depend on length and width alone, and so do the bits of a result.
#include "core/threads.h"
#include "cpu/cpu.h"
#include "cpu/runs.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/logsumexp.cpp"
#include <hwy/foreach_target.h>

#include "cpu/blocks-inl.h"
#include "cpu/transpose-inl.h"

HWY_BEFORE_NAMESPACE();
namespace onepass::cpu::HWY_NAMESPACE {
namespace {

// Two blocks fit the first cache.
template <class F>
constexpr int64_t block_elements = 16384 / sizeof(F);
// The most lanes in a vector, and the least width that fills vectors well.
template <class F>
constexpr int64_t line_elements = 64 / sizeof(F);
// Longer rows earn back the cost of reducing across the lanes of a vector.
constexpr int64_t short_row = 48;
// Enough to make a chunk's state a tiny share of its input, few enough to share out a long row.
constexpr int64_t blocks_per_chunk = 8;
// Rows read side by side: as many streams as prefetchers follow, and ways in the first cache.
constexpr int64_t rows_per_step = 8;
// Float32 sums take at most this many rows before they are merged in double precision.
constexpr int64_t rows_per_chunk = 2048;
// Wide enough for each row's piece to be a page, narrow enough for the states to stay in cache.
constexpr int64_t tile_width = 1024;

// With room for the transposition to run over.
template <class F>
struct alignas(64) Block {
  F values[block_elements<F> + (line_elements<F> + 1) * line_elements<F>];
};

template <class F>
class Reduction {
 public:
  Reduction(Call& call, const LogsumexpTask& task)
      : call_(call),
        x_(task.x),
        out_(task.out),
        outer_(task.outer.size()),
        length_(task.reduced.size()),
        width_(task.inner.size()) {}

  void run() {
    const int64_t slab = length_ * width_;
    const int64_t small_slab = width_ == 1 ? short_row : block_elements<F> / line_elements<F>;
    if (slab <= small_slab) {
      parallel_for(call_, outer_, round_up(grain_for(slab), slabs_per_block()),
                   [&](int64_t begin, int64_t end) { across_slabs(begin, end); });
    } else if (width_ < line_elements<F>) {
      cut(blocks_per_chunk * rows_per_block());
      parallel_for(call_, outer_ * chunks_, grain_for(chunk_length_ * width_),
                   [&](int64_t begin, int64_t end) { along_length(begin, end); });
    } else {
      cut(rows_per_chunk);
      const int64_t tiles = ceil_div(width_, tile_width);
      parallel_for(call_, outer_ * chunks_ * tiles, grain_for(chunk_length_ * width_ / tiles),
                   [&](int64_t begin, int64_t end) { across_width(begin, end, tiles); });
    }
    if (chunks_ == 1) return;
    parallel_for(call_, outer_ * width_, grain_for(chunks_ + 64),
                 [&](int64_t begin, int64_t end) { merge_chunks(begin, end); });
  }

 private:
  [[nodiscard]] int64_t slabs_per_block() const {
    return block_elements<F> / (length_ * width_) / line_elements<F> * line_elements<F>;
  }
  [[nodiscard]] int64_t rows_per_block() const { return block_elements<F> / width_; }

  void cut(int64_t longest) {
    chunks_ = ceil_div(length_, longest);
    chunk_length_ = chunks_ == 1 ? length_ : round_up(ceil_div(length_, chunks_), 64);
    chunks_ = ceil_div(length_, chunk_length_);
    if (chunks_ > 1) partials_ = call_.take<F>(2 * chunks_ * outer_ * width_);
  }

  [[nodiscard]] Ahead ahead_of(int64_t position) const {
    return {address_of(x_, position), size_of(x_.dtype)};
  }

  // Reads `rows` rows of `columns` values, and returns them as `columns` rows of `pitch`.
  const F* read_transposed(int64_t position, int64_t rows, int64_t columns, int64_t pitch,
                           Block<F>& staged, Block<F>& turned) const {
    const int64_t count = rows * columns;
    const int64_t touched = pitch * columns + 3;
    const bool in_place = adjacent_from(x_, position) >= touched && x_.dtype == dtype_of<F>();
    const F* values = staged.values;
    if (in_place) {
      values = read_values(x_, position, touched, staged.values);
    } else {
      read_run(x_, position, count, sink_of(staged.values));
      std::fill(staged.values + count, staged.values + touched, F{0});
    }
    transpose(values, rows, columns, turned.values, pitch);
    return turned.values;
  }

  void write_results(F* shifts, const F* sums, int64_t position, int64_t count) const {
    finish_states(shifts, sums, count);
    write_run(source_of(shifts), out_, position, count);
  }

  // The states of `count` results from `position` on, for one of their chunks.
  void keep_partials(const F* shifts, const F* sums, int64_t position, int64_t count,
                     int64_t chunk) const {
    for (int64_t i = 0; i < count; ++i) {
      F* const states = partials_ + 2 * chunks_ * (position + i);
      states[chunk] = shifts[i];
      states[chunks_ + chunk] = sums[i];
    }
  }

  void across_slabs(int64_t begin, int64_t end) const {
    Block<F> staged, turned, sums;
    const int64_t slab = length_ * width_;
    for (int64_t first = begin, count = 0; first < end; first += count) {
      count = std::min(slabs_per_block(), end - first);
      const int64_t pitch = round_up(count, lanes<F>());
      const int64_t columns = width_ * pitch;
      const F* values = read_transposed(first * slab, count, slab, pitch, staged, turned);
      F* const results = staged.values;
      add_columns(Tile<F>{values, length_, columns, columns}, true, results, sums.values,
                  ahead_of((first + count) * slab), columns);
      finish_states(results, sums.values, columns);
      for (int64_t column = 0; width_ > 1 && column < width_; ++column) {
        for (int64_t i = 0; i < count; ++i)
          sums.values[i * width_ + column] = results[column * pitch + i];
      }
      write_run(source_of(width_ > 1 ? sums.values : results), out_, first * width_,
                count * width_);
    }
  }

  // The states of `pieces` pieces of `rows` rows each, which together fit a block.
  void reduce_pieces(int64_t position, int64_t pieces, int64_t rows, F* shifts, F* sums) const {
    Block<F> staged, turned;
    const int64_t count = pieces * rows * width_;
    const int64_t pitch = round_up(pieces * rows, lanes<F>());
    const F* values = width_ == 1
                          ? read_values(x_, position, count, staged.values)
                          : read_transposed(position, pieces * rows, width_, pitch, staged, turned);
    // All maxima first: no sum then waits for the reduction just before it.
    for (int64_t piece = 0, i = 0; piece < pieces; ++piece) {
      for (int64_t column = 0; column < width_; ++column, ++i) {
        shifts[i] = GetLane(row_shift(values + column * pitch + piece * rows, rows));
      }
    }
    const Ahead ahead = ahead_of(position + count);
    for (int64_t piece = 0, i = 0; piece < pieces; ++piece) {
      for (int64_t column = 0; column < width_; ++column, ++i) {
        sums[i] = row_sum(values + column * pitch + piece * rows, rows, Set(Tag<F>(), shifts[i]),
                          ahead.from(i * rows));
      }
    }
  }

  // Units are chunks, in the order of memory.
  void along_length(int64_t begin, int64_t end) const {
    // A block holds no more results than this, since slabs that are shorter go the other way.
    constexpr int64_t most = block_elements<F> / 16 + line_elements<F>;
    alignas(64) F shifts[most] = {}, sums[most] = {};
    alignas(64) F next_shifts[line_elements<F>] = {}, next_sums[line_elements<F>] = {};
    const int64_t together = std::max<int64_t>(rows_per_block() / length_, 1);
    for (int64_t unit = begin, pieces = 0; unit < end; unit += pieces) {
      pieces = std::min(together, end - unit);
      const int64_t slab = unit / chunks_;
      const int64_t chunk = unit % chunks_;
      const int64_t start = chunk * chunk_length_;
      const int64_t stop = std::min(start + chunk_length_, length_);
      for (int64_t row = start; row < stop; row += rows_per_block()) {
        const bool first = row == start;
        reduce_pieces((slab * length_ + row) * width_, pieces,
                      std::min(rows_per_block(), stop - row), first ? shifts : next_shifts,
                      first ? sums : next_sums);
        if (!first) merge_states(shifts, sums, next_shifts, next_sums, width_);
      }
      if (chunks_ == 1) {
        write_results(shifts, sums, slab * width_, pieces * width_);
      } else {
        keep_partials(shifts, sums, slab * width_, width_, chunk);
      }
    }
  }

  // Up to `rows` rows of `width` values, as many as lie in place or fit the buffer.
  Tile<F> read_tile(int64_t position, int64_t rows, int64_t width, F* buffer) const {
    if (width == width_) {
      rows = std::min(rows, tile_width / width * rows_per_step);
      return {read_values(x_, position, rows * width, buffer), rows, width, width};
    }
    rows = std::min(rows, rows_per_step);
    const std::byte* address = address_of(x_, position);
    if (x_.dtype == dtype_of<F>() && is_aligned(address, sizeof(F)) &&
        adjacent_from(x_, position) >= (rows - 1) * width_ + width) {
      return {reinterpret_cast<const F*>(address), rows, width, width_};
    }
    // A pitch that is no power of two spreads the rows over the cache's sets.
    const int64_t pitch = tile_width + line_elements<F>;
    for (int64_t row = 0; row < rows; ++row) {
      read_run(x_, position + row * width_, width, sink_of(buffer + row * pitch));
    }
    return {buffer, rows, width, pitch};
  }

  // Units are tiles of chunks, in the order of memory.
  void across_width(int64_t begin, int64_t end, int64_t tiles) const {
    alignas(64) F buffer[rows_per_step * (tile_width + line_elements<F>)];
    alignas(64) F shifts[tile_width], sums[tile_width];
    const int64_t even_width = round_up(ceil_div(width_, tiles), step_elements);
    for (int64_t unit = begin; unit < end; ++unit) {
      const int64_t column = unit % tiles * even_width;
      const int64_t chunk = unit / tiles % chunks_;
      const int64_t slab = unit / tiles / chunks_;
      const int64_t width = std::min(even_width, width_ - column);
      const int64_t start = chunk * chunk_length_;
      const int64_t stop = std::min(start + chunk_length_, length_);
      for (int64_t row = start; row < stop;) {
        const int64_t position = (slab * length_ + row) * width_ + column;
        const Tile<F> tile = read_tile(position, stop - row, width, buffer);
        const bool tile_ends = tiles > 1 && row + tile.rows == stop;
        const Ahead ahead = ahead_of(tile_ends ? position - (row - start) * width_ + width
                                               : position + tile.rows * width_);
        for (int64_t i = 0; i < tile.rows; i += rows_per_step) {
          const Tile<F> step{tile.values + i * tile.pitch, std::min(rows_per_step, tile.rows - i),
                             width, tile.pitch};
          add_columns(step, row + i == start, shifts, sums, ahead.from(i * width_), width_);
        }
        row += tile.rows;
      }
      if (chunks_ == 1) {
        write_results(shifts, sums, slab * width_ + column, width);
      } else {
        keep_partials(shifts, sums, slab * width_ + column, width, chunk);
      }
    }
  }

  void merge_chunks(int64_t begin, int64_t end) const {
    constexpr int64_t batch = 256;
    const Tag<double> d;
    const Rebind<F, Tag<double>> narrow;
    const auto load = [&](const F* from, int64_t count, F padding) HWY_ATTR {
      const auto values = LoadNOr(Set(narrow, padding), narrow, from, static_cast<size_t>(count));
      if constexpr (sizeof(F) == 8) {
        return values;
      } else {
        return PromoteTo(d, values);
      }
    };
    alignas(64) double shifts[batch] = {}, sums[batch] = {};
    for (int64_t first = begin; first < end; first += batch) {
      const int64_t count = std::min(batch, end - first);
      for (int64_t result = 0; result < count; ++result) {
        const F* const states = partials_ + 2 * chunks_ * (first + result);
        const auto shift = Set(d, GetLane(row_shift(states, chunks_)));
        auto sum = Zero(d);
        for (int64_t i = 0; i < chunks_; i += lanes<double>()) {
          const auto weight = term(load(states + i, chunks_ - i, -infinity<F>), shift);
          sum = MulAdd(load(states + chunks_ + i, chunks_ - i, 0), weight, sum);
        }
        shifts[result] = GetLane(shift);
        sums[result] = ReduceSum(d, sum);
      }
      finish_states(shifts, sums, count);
      write_run(source_of(shifts), out_, first, count);
    }
  }

  Call& call_;
  const View& x_;
  const View& out_;
  const int64_t outer_;
  const int64_t length_;
  const int64_t width_;
  int64_t chunks_ = 1;
  int64_t chunk_length_ = 0;
  F* partials_ = nullptr;  // For each result, the shifts of its chunks and then their sums.
};

}  // namespace

void reduce(Call& call, const LogsumexpTask& task) {
  with_wide_type(std::max(task.x.dtype, task.out.dtype),
                 [&]<class F>(F) { Reduction<F>(call, task).run(); });
}

}  // namespace onepass::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace onepass::cpu {

void run(Call& call, const LogsumexpTask& task) { ONEPASS_DISPATCH(reduce)(call, task); }

}  // namespace onepass::cpu
#endif
