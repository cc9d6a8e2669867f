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

// A block and its transpose fit the first cache.
template <class F>
constexpr int64_t block_elements = 16384 / sizeof(F);
// The most lanes in a vector, and the least width that fills vectors well.
template <class F>
constexpr int64_t line_elements = 64 / sizeof(F);
// Longer rows earn back the cost of reducing across the lanes of a vector.
constexpr int64_t short_row = 48;
// No block or chunk of a longer row is shorter than this, so that each fills its vectors.
constexpr int64_t least_piece = 64;
// Enough to make a chunk's state a tiny share of its input, few enough to share out a long row.
constexpr int64_t blocks_per_chunk = 8;
// Float32 sums take at most this many rows before they are merged in double precision.
constexpr int64_t rows_per_chunk = 2048;
// Wide enough for each row's piece to be a page, narrow enough for the states to stay in cache.
constexpr int64_t tile_bytes = 4096;

// With room for the transposition to run over.
template <class F>
struct alignas(64) Block {
  F values[block_elements<F> + (line_elements<F> + 1) * line_elements<F>];

  std::byte* bytes() { return reinterpret_cast<std::byte*>(values); }
};

// Of `total`, the next piece of up to `most`, such that no scrap is left.
constexpr int64_t next_piece(int64_t total, int64_t most) {
  return total <= most ? total : std::min(most, total - least_piece);
}

// Blocks hold T, which is the input's type unless the result is wider.
template <class T>
class Reduction {
  using F = Wide<T>;
  static constexpr int64_t tile_width = tile_bytes / sizeof(T);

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
    const int64_t whole = std::max<int64_t>(length_ - least_piece + 1, 1);
    chunk_length_ = round_up(ceil_div(whole, ceil_div(whole, longest)), least_piece);
    chunks_ = ceil_div(whole, chunk_length_);
    if (chunks_ > 1) partials_ = call_.take<F>(2 * chunks_ * outer_ * width_);
  }

  [[nodiscard]] int64_t chunk_end(int64_t chunk) const {
    return chunk + 1 < chunks_ ? (chunk + 1) * chunk_length_ : length_;
  }

  [[nodiscard]] Ahead ahead_of(int64_t position) const {
    return {address_of(x_, position), size_of(x_.dtype)};
  }

  // `count` elements, with readable memory up to `touched`: in place if possible, else in `buffer`.
  const std::byte* read(int64_t position, int64_t count, int64_t touched, std::byte* buffer) const {
    if (x_.dtype == dtype_of<T>() && adjacent_from(x_, position) >= touched)
      return address_of(x_, position);
    read_run(x_, position, count, {buffer, dtype_of<T>()});
    std::fill(buffer + count * sizeof(T), buffer + touched * sizeof(T), std::byte{});
    return buffer;
  }

  // Reads `rows` rows of `columns` values into `turned`, as `columns` rows of `pitch`.
  void read_transposed(int64_t position, int64_t rows, int64_t columns, int64_t pitch,
                       Block<F>& turned) const {
    Block<F> staged;
    const std::byte* values =
        read(position, rows * columns, pitch * columns + 16 / sizeof(T), staged.bytes());
    transpose<T>(values, rows, columns, turned.values, pitch);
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
    Block<F> turned, shifts, sums;
    const int64_t slab = length_ * width_;
    for (int64_t first = begin, count = 0; first < end; first += count) {
      count = std::min(slabs_per_block(), end - first);
      const int64_t pitch = round_up(count, lanes<F>());
      const int64_t columns = width_ * pitch;
      read_transposed(first * slab, count, slab, pitch, turned);
      F* const results = shifts.values;
      add_columns<F, true>({turned.bytes(), length_, columns, columns * size_of(dtype_of<F>()),
                            ahead_of((first + count) * slab), columns},
                           results, sums.values);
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
    Block<F> block;
    const int64_t count = pieces * rows * width_;
    const int64_t pitch = round_up(pieces * rows, lanes<F>());
    const Ahead ahead = ahead_of(position + count);
    const auto reduce = [&]<class U>(U, const std::byte* values, auto width) HWY_ATTR {
      const auto for_each = [&](const auto& step) HWY_ATTR {
        for (int64_t piece = 0, i = 0; piece < pieces; ++piece) {
          for (int64_t column = 0; column < width; ++column)
            step(i++, values + (column * pitch + piece * rows) * sizeof(U));
        }
      };
      // All maxima first: no sum then waits for the reduction just before it.
      for_each([&](int64_t i, const std::byte* row)
                   HWY_ATTR { shifts[i] = row_shift<U>(row, rows); });
      for_each([&](int64_t i, const std::byte* row)
                   HWY_ATTR { sums[i] = row_sum<U>(row, rows, shifts[i], ahead.from(i * rows)); });
    };
    if (width_ == 1)
      return reduce(T{}, read(position, count, count, block.bytes()),
                    std::integral_constant<int64_t, 1>{});
    read_transposed(position, pieces * rows, width_, pitch, block);
    reduce(F{}, block.bytes(), width_);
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
      const int64_t stop = chunk_end(chunk);
      for (int64_t row = start, rows = 0; row < stop; row += rows) {
        const bool first = row == start;
        rows = next_piece(stop - row, rows_per_block());
        reduce_pieces((slab * length_ + row) * width_, pieces, rows, first ? shifts : next_shifts,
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
  Tile read_tile(int64_t position, int64_t rows, int64_t width, std::byte* buffer) const {
    constexpr int64_t size = sizeof(T);
    rows = std::min(rows, (width == width_ ? tile_width / width : 1) * rows_per_step);
    Tile tile{nullptr, rows, width, width_ * size, ahead_of(position + rows * width_), width_};
    const int64_t span = (rows - 1) * width_ + width;
    if (width == width_ || (x_.dtype == dtype_of<T>() && adjacent_from(x_, position) >= span)) {
      tile.values = read(position, span, span, buffer);
      return tile;
    }
    // A pitch that is no power of two spreads the rows over the cache's sets.
    tile.values = buffer;
    tile.pitch = tile_bytes + 64;
    for (int64_t row = 0; row < rows; ++row) {
      read_run(x_, position + row * width_, width, {buffer + row * tile.pitch, dtype_of<T>()});
    }
    return tile;
  }

  // Tiles are about equally wide, and start at whole lines.
  [[nodiscard]] int64_t tile_start(int64_t tile, int64_t tiles) const {
    const int64_t steps = ceil_div(width_, step_elements);
    return std::min((steps / tiles * tile + std::min(tile, steps % tiles)) * step_elements, width_);
  }

  // Units are tiles of chunks, in the order of memory.
  void across_width(int64_t begin, int64_t end, int64_t tiles) const {
    alignas(64) std::byte buffer[rows_per_step * (tile_bytes + 64)];
    alignas(64) F shifts[tile_width] = {}, sums[tile_width] = {};
    for (int64_t unit = begin; unit < end; ++unit) {
      const int64_t column = tile_start(unit % tiles, tiles);
      const int64_t width = tile_start(unit % tiles + 1, tiles) - column;
      const int64_t chunk = unit / tiles % chunks_;
      const int64_t slab = unit / tiles / chunks_;
      const int64_t start = chunk * chunk_length_;
      const int64_t stop = chunk_end(chunk);
      const int64_t corner = (slab * length_ + start) * width_ + column;
      for (int64_t row = start; row < stop;) {
        Tile tile = read_tile(corner + (row - start) * width_, stop - row, width, buffer);
        const int64_t tile_end = row + tile.rows;
        if (tiles > 1 && tile_end == stop) tile.ahead = ahead_of(corner + width);
        for (; row < tile_end; row += tile.rows) {
          tile.rows = std::min(rows_per_step, tile_end - row);
          row == start ? add_columns<T, true>(tile, shifts, sums)
                       : add_columns<T, false>(tile, shifts, sums);
          tile.values += tile.rows * tile.pitch;
          tile.ahead = tile.ahead.from(tile.rows * width_);
        }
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
        const auto shift = Set(d, *std::max_element(states, states + chunks_));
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
  with_float_type(task.out.dtype == DType::float64 ? DType::float64 : task.x.dtype,
                  [&]<class T>(T) { Reduction<T>(call, task).run(); });
}

}  // namespace onepass::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace onepass::cpu {

void run(Call& call, const LogsumexpTask& task) { ONEPASS_DISPATCH(reduce)(call, task); }

}  // namespace onepass::cpu
#endif
