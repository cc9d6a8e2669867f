// The entries are cut into tiles of equal size, whatever the groups. A tile is read into the first
// cache, and the groups that lie wholly inside it are finished there: one read and one write. A
// group that crosses a tile's edge leaves a state in each of its tiles. Those are merged in order,
// in double precision, and a second pass reads and writes just the entries of such groups.
#include "core/threads.h"
#include "cpu/cpu.h"
#include "cpu/runs.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/segment_softmax.cpp"
#include <hwy/foreach_target.h>

#include "cpu/blocks-inl.h"

HWY_BEFORE_NAMESPACE();
namespace onepass::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t tile_elements = 4096;
// Wider entries are taken in bands, so that a tile still has a word's worth of them.
constexpr int64_t max_band = tile_elements / 64;
// Entries in random order are fetched this far ahead.
constexpr int64_t lookahead = 16;

template <class F>
struct alignas(64) Buffer {
  F values[tile_elements + step_elements];
};

// The columns first..first + width of an array of entries, in the order of the groups.
class Band {
 public:
  Band(const Entries& entries, const SegmentSoftmaxTask& task, int64_t first, int64_t width)
      : entries_(entries), order_(task.grouping.order), first_(first), width_(width) {
    const View& columns = entries.columns;
    if (order_.data != nullptr || width != columns.size() || columns.rank() > 1) return;
    whole_ = View(columns.data, columns.dtype, {task.count, width});
    whole_.byte_strides = {entries.stride, columns.byte_strides[0]};
    whole_ = merged(whole_);
  }

  template <class F>
  void read(int64_t position, int64_t count, F* to) const {
    if (whole_.data != nullptr)
      return read_run(whole_, position * width_, count * width_, sink_of(to));
    const DType dtype = entries_.columns.dtype;
    Buffer<F> staged;
    std::byte* const raw = sink_of(dtype == dtype_of<F>() ? to : staged.values).data;
    move_entries<true>(position, count, raw);
    if (dtype != dtype_of<F>()) convert({raw, dtype}, sink_of(to), count * width_);
  }

  template <class F>
  void write(const F* from, int64_t position, int64_t count) const {
    if (whole_.data != nullptr)
      return write_run(source_of(from), whole_, position * width_, count * width_);
    Buffer<double> staged;
    std::byte* const raw = sink_of(staged.values).data;
    convert(source_of(from), {raw, entries_.columns.dtype}, count * width_);
    move_entries<false>(position, count, raw);
  }

  [[nodiscard]] Ahead ahead_of(int64_t position) const {
    if (whole_.data == nullptr) return {entries_.columns.data, 0};
    return {address_of(whole_, position * width_), size_of(whole_.dtype)};
  }

 private:
  [[nodiscard]] int64_t offset_of(int64_t position) const {
    if (order_.data == nullptr) return position * entries_.stride;
    return entries_.stride * (order_.dtype == DType::int32
                                  ? reinterpret_cast<const int32_t*>(order_.data)[position]
                                  : reinterpret_cast<const int64_t*>(order_.data)[position]);
  }

  template <bool reading>
  void move_entries(int64_t position, int64_t count, std::byte* packed) const {
    View entry = entries_.columns;
    const int64_t bytes = width_ * size_of(entry.dtype);
    std::byte* const base = address_of(entry, first_);
    const auto for_each = [&](const auto& move) {
      for (int64_t i = 0; i < count; ++i) {
        __builtin_prefetch(base + offset_of(position + std::min(i + lookahead, count - 1)));
        move(offset_of(position + i), packed + i * bytes);
      }
    };
    const auto copy_each = [&](auto size) {
      for_each([&](int64_t offset, std::byte* at) {
        std::memcpy(reading ? at : base + offset, reading ? base + offset : at, size);
      });
    };
    if (!is_flat(entry)) {
      return for_each([&](int64_t offset, std::byte* at) {
        entry.data = entries_.columns.data + offset;
        reading ? gather(entry, first_, width_, at) : scatter(at, entry, first_, width_);
      });
    }
    if (bytes == 2) return copy_each(std::integral_constant<size_t, 2>{});
    if (bytes == 4) return copy_each(std::integral_constant<size_t, 4>{});
    if (bytes == 8) return copy_each(std::integral_constant<size_t, 8>{});
    copy_each(bytes);
  }

  const Entries& entries_;
  const View& order_;
  const int64_t first_;
  const int64_t width_;
  View whole_;  // All of the band as one view, where that exists.
};

// The pieces into which the heads cut one tile. Piece i is from bounds[i] to bounds[i + 1].
struct Pieces {
  int64_t count = 0;
  uint16_t bounds[tile_elements + 8];

  Pieces(const uint64_t* heads, int64_t entries) {
    for (int64_t base = 0; base < entries; base += 64) {
      uint64_t word = heads[base / 64] | (base == 0 ? 1 : 0);
      if (entries - base < 64) word &= (uint64_t{1} << (entries - base)) - 1;
      uint16_t* next = bounds + count;
      count += std::popcount(word);
      // Eight at a time, wanted or not: the loop's end is then mostly foreseen.
      for (; word != 0; next += 8) {
        for (int i = 0; i < 8; ++i, word &= word - 1) {
          next[i] = static_cast<uint16_t>(base + std::countr_zero(word));
        }
      }
    }
    bounds[count] = static_cast<uint16_t>(entries);
  }
};

// These write whole vectors past a piece's end, which the next piece then overwrites. They read
// from one buffer and write to another, so no load waits for a store.

// to = from - shift. The shifts go to `shifts`.
template <class F>
HWY_INLINE void subtract_shift(const F* from, F* to, int64_t rows, int64_t width, F* shifts) {
  const Tag<F> d;
  const int64_t n = lanes<F>();
  if (width == 1) {
    int64_t i = 0;
    auto maximum = Set(d, -infinity<F>);
    for (; i + n < rows; i += n) maximum = Max(maximum, LoadU(d, from + i));
    maximum = IfThenElse(FirstN(d, rows - i), Max(maximum, LoadU(d, from + i)), maximum);
    const auto shift = shift_for(MaxOfLanes(d, maximum));
    StoreU(Sub(LoadU(d, from + i), shift), d, to + i);
    while ((i -= n) >= 0) StoreU(Sub(LoadU(d, from + i), shift), d, to + i);
    return StoreU(shift, d, shifts);
  }
  // The last, partial vector of columns first, since it runs over into the next row.
  for (int64_t column = (width - 1) / n * n; column >= 0; column -= n) {
    auto maximum = LoadU(d, from + column);
    for (int64_t i = column + width; i < rows * width; i += width)
      maximum = Max(maximum, LoadU(d, from + i));
    const auto shift = shift_for(maximum);
    for (int64_t i = column; i < rows * width; i += width)
      StoreU(Sub(LoadU(d, from + i), shift), d, to + i);
    StoreU(shift, d, shifts + column);
  }
}

// The sum of `count` vectors, in batches, so that few additions follow one another.
template <class F>
HWY_INLINE Vector<F> sum_vectors(const F* from, int64_t count, int64_t step) {
  constexpr int64_t batch = 32;
  const Tag<F> d;
  auto total = Zero(d);
  for (int64_t first = 0; first < count; first += batch) {
    auto sum = Zero(d);
    for (int64_t i = first; i < std::min(first + batch, count); ++i)
      sum = Add(sum, LoadU(d, from + i * step));
    total = Add(total, sum);
  }
  return total;
}

// to = from / sum. The sums go to `sums`.
template <class F>
HWY_INLINE void divide_by_sum(const F* from, F* to, int64_t rows, int64_t width, F* sums) {
  const Tag<F> d;
  const int64_t n = lanes<F>();
  if (width == 1) {
    int64_t i = (rows - 1) / n * n;
    const auto rest = IfThenElseZero(FirstN(d, rows - i), LoadU(d, from + i));
    const auto sum = SumOfLanes(d, Add(rest, sum_vectors(from, i / n, n)));
    // One lane divides several times faster than a whole vector.
    const auto factor = Set(d, GetLane(softmax_factor(Set(CappedTag<F, 1>(), GetLane(sum)))));
    for (; i >= 0; i -= n) StoreU(Mul(LoadU(d, from + i), factor), d, to + i);
    return StoreU(sum, d, sums);
  }
  for (int64_t column = (width - 1) / n * n; column >= 0; column -= n) {
    const auto sum = sum_vectors(from + column, rows, width);
    const auto factor = softmax_factor(sum);
    for (int64_t i = column; i < rows * width; i += width)
      StoreU(Mul(LoadU(d, from + i), factor), d, to + i);
    StoreU(sum, d, sums + column);
  }
}

template <class F>
class BandSoftmax {
 public:
  // `states` has room for state_size(width) numbers for each tile.
  BandSoftmax(const SegmentSoftmaxTask& task, int64_t first, int64_t width, double* states)
      : values_(task.values, task, first, width),
        out_(task.out, task, first, width),
        heads_(task.grouping.heads),
        count_(task.count),
        width_(width),
        states_(states) {}

  static int64_t tile_entries(int64_t width) { return tile_elements / width / 64 * 64; }
  // Shifts and sums, of the first and of the last piece, each padded to whole vectors.
  static int64_t state_size(int64_t width) { return 4 * round_up(width, lanes<double>()); }

  void finish_closed(int64_t tile) const {
    const Tag<F> d;
    const Edges edges = edges_of(tile);
    const Pieces pieces(heads_ + edges.begin / 64, edges.end - edges.begin);
    const int64_t elements = (edges.end - edges.begin) * width_;
    Buffer<F> a, b;
    alignas(64) F shifts[2][max_band], sums[2][max_band];
    values_.read(edges.begin, edges.end - edges.begin, a.values);
    std::fill_n(a.values + elements, 2 * lanes<F>(), F{0});
    std::fill_n(b.values + elements, 2 * lanes<F>(), F{0});

    const auto for_each_piece = [&](const auto& step) HWY_ATTR {
      const auto sweep = [&](auto width) HWY_ATTR {
        for (int64_t i = 0; i < pieces.count; ++i) {
          const int64_t start = pieces.bounds[i];
          step(start * width, pieces.bounds[i + 1] - start, width, i > 0 ? 1 : 0);
        }
      };
      width_ == 1 ? sweep(std::integral_constant<int64_t, 1>{}) : sweep(width_);
    };
    for_each_piece([&](int64_t at, int64_t rows, auto width, int side) HWY_ATTR {
      subtract_shift(a.values + at, b.values + at, rows, width, shifts[side]);
    });
    const Ahead ahead = values_.ahead_of(edges.end);
    for (int64_t i = 0; i < elements; i += lanes<F>()) {
      if (i * sizeof(F) % 128 == 0) ahead.fetch<F>(i, 1);
      Store(quick_exp(Load(d, b.values + i)), d, b.values + i);
    }
    for_each_piece([&](int64_t at, int64_t rows, auto width, int side) HWY_ATTR {
      divide_by_sum(b.values + at, a.values + at, rows, width, sums[side]);
    });

    const int64_t from = edges.closed_begin - edges.begin;
    if (edges.closed_end > edges.closed_begin) {
      out_.write(a.values + from * width_, edges.closed_begin,
                 edges.closed_end - edges.closed_begin);
    }
    if (states_ == nullptr) return;
    std::fill_n(state_of(tile, 0), state_size(width_), 0.0);
    for (int side = 0; side < 2; ++side) {
      const int piece = pieces.count > 1 ? side : 0;
      std::copy_n(shifts[piece], width_, state_of(tile, side));
      std::copy_n(sums[piece], width_, state_of(tile, side) + padded_width());
    }
  }

  // Gives every piece of a group that crosses tiles the state of the whole group.
  void merge_open(int64_t tiles) const {
    for (int64_t first = 0, last = 0; first + 1 < tiles; first = std::max(last, first + 1)) {
      double* const total = state_of(first, 1);
      for (last = first;
           edges_of(last).open_after && (last == first || edges_of(last).one_piece);) {
        const double* const next = state_of(++last, 0);
        merge_states(total, total + padded_width(), next, next + padded_width(), width_);
      }
      for (int64_t tile = first + 1; tile <= last; ++tile) {
        std::copy_n(total, 2 * padded_width(), state_of(tile, 0));
      }
    }
  }

  void finish_open(int64_t tile) const {
    const Edges edges = edges_of(tile);
    finish_piece(edges.begin, edges.closed_begin, state_of(tile, 0));
    finish_piece(std::max(edges.closed_end, edges.closed_begin), edges.end, state_of(tile, 1));
  }

 private:
  struct Edges {
    int64_t begin, end;
    // Between these, groups lie wholly in the tile.
    int64_t closed_begin, closed_end;
    bool open_after;
    bool one_piece;
  };

  [[nodiscard]] Edges edges_of(int64_t tile) const {
    const int64_t begin = tile * tile_entries(width_);
    const int64_t end = std::min(begin + tile_entries(width_), count_);
    const auto word_at = [&](int64_t base) { return heads_[base / 64] | (base == 0 ? 1 : 0); };
    int64_t low = begin;
    int64_t high = (end - 1) / 64 * 64;
    while (low < high && word_at(low) == 0) low += 64;
    while (low < high && word_at(high) == 0) high -= 64;
    const bool open_after = end < count_ && (word_at(end) & 1) == 0;
    if (word_at(low) == 0) return {begin, end, end, end, open_after, true};
    const int64_t first_head = std::min(low + std::countr_zero(word_at(low)), end);
    const int64_t last_head = high + 63 - std::countl_zero(word_at(high));
    return {begin, end, first_head, open_after ? last_head : end, open_after, false};
  }

  [[nodiscard]] int64_t padded_width() const { return state_size(width_) / 4; }
  [[nodiscard]] double* state_of(int64_t tile, int side) const {
    return states_ + (4 * tile + 2 * side) * padded_width();
  }

  void finish_piece(int64_t begin, int64_t end, const double* state) const {
    if (begin == end) return;
    const Tag<F> d;
    const int64_t n = lanes<F>();
    const int64_t elements = (end - begin) * width_;
    // The state repeated, so that vectors can run across entries.
    alignas(64) F shifts[max_band + step_elements], sums[max_band + step_elements];
    for (int64_t i = 0, column = 0; i < width_ + n;
         ++i, column = column + 1 == width_ ? 0 : column + 1) {
      shifts[i] = static_cast<F>(state[column]);
      sums[i] = static_cast<F>(state[padded_width() + column]);
    }
    std::fill_n(sums + width_ + n, n, F{1});
    for (int64_t i = 0; i < width_ + n; i += n)
      Store(softmax_factor(Load(d, sums + i)), d, sums + i);

    Buffer<F> buffer;
    values_.read(begin, end - begin, buffer.values);
    std::fill_n(buffer.values + elements, n, F{0});
    const Ahead ahead = values_.ahead_of(end);
    const int64_t advance = n % width_;
    for (int64_t i = 0, column = 0; i < elements; i += n) {
      if (i * sizeof(F) % 128 == 0) ahead.fetch<F>(i, 1);
      const auto weight = term(Load(d, buffer.values + i), LoadU(d, shifts + column));
      Store(Mul(weight, LoadU(d, sums + column)), d, buffer.values + i);
      column += advance - (column + advance >= width_ ? width_ : 0);
    }
    out_.write(buffer.values, begin, end - begin);
  }

  const Band values_;
  const Band out_;
  const uint64_t* const heads_;
  const int64_t count_;
  const int64_t width_;
  double* const states_;
};

template <class F>
void softmax_bands(Call& call, const SegmentSoftmaxTask& task) {
  using Softmax = BandSoftmax<F>;
  const int64_t columns = task.values.columns.size();
  const int64_t bands = ceil_div(columns, max_band);
  const int64_t widest = std::min(columns, max_band);
  // The last band may be narrower; it then has no more tiles, and no larger states.
  const int64_t tiles = ceil_div(task.count, Softmax::tile_entries(widest));
  const int64_t band_states = tiles * Softmax::state_size(widest);
  double* const states = tiles > 1 ? call.take<double>(bands * band_states) : nullptr;

  // Units are tiles of bands. step(softmax, tile, tiles) gets each one.
  const auto for_each = [&](int64_t units_per_band, int64_t grain, const auto& step) {
    parallel_for(call, bands * units_per_band, grain, [&](int64_t begin, int64_t end) {
      for (int64_t band = begin / units_per_band; band * units_per_band < end; ++band) {
        const int64_t width = std::min(max_band, columns - band * max_band);
        const Softmax softmax(task, band * max_band, width,
                              states != nullptr ? states + band * band_states : nullptr);
        const int64_t own_tiles = ceil_div(task.count, Softmax::tile_entries(width));
        const int64_t stop = std::min({end - band * units_per_band, units_per_band, own_tiles});
        for (int64_t tile = std::max<int64_t>(begin - band * units_per_band, 0); tile < stop;
             ++tile) {
          step(softmax, tile, own_tiles);
        }
      }
    });
  };
  const int64_t grain = grain_for(4 * tile_elements);
  for_each(tiles, grain, [](const Softmax& s, int64_t tile, int64_t) { s.finish_closed(tile); });
  if (tiles == 1) return;
  for_each(1, 1, [](const Softmax& s, int64_t, int64_t count) { s.merge_open(count); });
  for_each(tiles, 4 * grain, [](const Softmax& s, int64_t tile, int64_t) { s.finish_open(tile); });
}

}  // namespace

void segment_softmax(Call& call, const SegmentSoftmaxTask& task) {
  with_wide_type(std::max(task.values.columns.dtype, task.out.columns.dtype),
                 [&]<class F>(F) { softmax_bands<F>(call, task); });
}

}  // namespace onepass::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace onepass::cpu {

void run(Call& call, const SegmentSoftmaxTask& task) {
  ONEPASS_DISPATCH(segment_softmax)(call, task);
}

}  // namespace onepass::cpu
#endif
