// The entries are cut into tiles of equal size, whatever the groups. A tile is read into the first
// cache, and the groups that lie wholly inside it are finished there: one read and one write. A
// group that crosses a tile's edge leaves a state in each of its tiles. Those are merged in order,
// in double precision, and a second pass reads and writes just the entries of such groups.
#include "core/threads.h"
#include "cpu/cpu.h"
#include "cpu/segments/band.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/segments/tiles.cpp"
#include <hwy/foreach_target.h>

#include "cpu/segments/pieces-inl.h"

HWY_BEFORE_NAMESPACE();
namespace onepass::cpu::HWY_NAMESPACE {
namespace {

// Wider entries are taken in bands, so that a tile still has a word's worth of them.
constexpr int64_t max_band = Band::max_width;
static_assert(tile_elements / max_band >= 64);

void find_pieces(const uint64_t* heads, int64_t entries, Pieces& pieces) {
  for (int64_t base = 0; base < entries; base += 64) {
    uint64_t word = heads[base / 64] | (base == 0 ? 1 : 0);
    if (entries - base < 64) word &= (uint64_t{1} << (entries - base)) - 1;
    uint16_t* next = pieces.bounds + pieces.count;
    pieces.count += std::popcount(word);
    // Eight at a time, wanted or not: the loop's end is then mostly foreseen.
    for (; word != 0; next += 8) {
      for (int i = 0; i < 8; ++i, word &= word - 1)
        next[i] = static_cast<uint16_t>(base + std::countr_zero(word));
    }
  }
  pieces.bounds[pieces.count] = static_cast<uint16_t>(entries);
}

// The tiles of one band, and the states that they leave.
class Tiles {
 public:
  struct Edges {
    int64_t begin, end;
    // Between these, groups lie wholly in the tile.
    int64_t closed_begin, closed_end;
    bool open_after;
    bool one_piece;
  };

  // `states` has room for state_size(width) numbers for each tile.
  Tiles(const SegmentTask& task, int64_t width, double* states)
      : heads_(task.grouping.heads), entries_(task.count), width_(width), states_(states) {}

  static int64_t entries_of(int64_t width) { return tile_elements / width / 64 * 64; }
  // Shifts and sums, of the first and of the last piece, each padded to whole vectors.
  static int64_t state_size(int64_t width) { return 4 * round_up(width, lanes<double>()); }
  [[nodiscard]] int64_t count() const { return ceil_div(entries_, entries_of(width_)); }

  [[nodiscard]] Edges edges_of(int64_t tile) const {
    const int64_t begin = tile * entries_of(width_);
    const int64_t end = std::min(begin + entries_of(width_), entries_);
    const auto word_at = [&](int64_t base) { return heads_[base / 64] | (base == 0 ? 1 : 0); };
    int64_t low = begin;
    int64_t high = (end - 1) / 64 * 64;
    while (low < high && word_at(low) == 0) low += 64;
    while (low < high && word_at(high) == 0) high -= 64;
    const bool open_after = end < entries_ && (word_at(end) & 1) == 0;
    if (word_at(low) == 0) return {begin, end, end, end, open_after, true};
    const int64_t first_head = std::min(low + std::countr_zero(word_at(low)), end);
    const int64_t last_head = high + 63 - std::countl_zero(word_at(high));
    return {begin, end, first_head, open_after ? last_head : end, open_after, false};
  }

  [[nodiscard]] double* shifts_of(int64_t tile, int side) const {
    return states_ + (2 * tile + side) * (state_size(width_) / 2);
  }
  [[nodiscard]] double* sums_of(int64_t tile, int side) const {
    return shifts_of(tile, side) + state_size(width_) / 4;
  }

  // Gives every piece of a group that crosses tiles the state of the whole group.
  void merge_open() const {
    for (int64_t first = 0, last = 0; first + 1 < count(); first = std::max(last, first + 1)) {
      for (last = first;
           edges_of(last).open_after && (last == first || edges_of(last).one_piece);) {
        ++last;
        merge_states(shifts_of(first, 1), sums_of(first, 1), shifts_of(last, 0), sums_of(last, 0),
                     width_);
      }
      for (int64_t tile = first + 1; tile <= last; ++tile)
        std::copy_n(shifts_of(first, 1), state_size(width_) / 2, shifts_of(tile, 0));
    }
  }

 private:
  const uint64_t* const heads_;
  const int64_t entries_;
  const int64_t width_;
  double* const states_;
};

template <RowFamily family, class F>
class BandWork {
 public:
  const Tiles tiles;

  BandWork(const SegmentTask& task, int64_t first, int64_t width, double* states)
      : tiles(task, width, states),
        task_(task),
        width_(width),
        x_(task.x, task.grouping.order, none_, first, width),
        y_(family == RowFamily::project ? task.y : task.given, task.grouping.order,
           family == RowFamily::project ? none_ : task.grouping.index, first, width),
        out_(task.out, task.grouping.order, task.totals ? task.grouping.index : none_, first,
             width) {}

  void finish_closed(int64_t index) const {
    const Tiles::Edges edges = tiles.edges_of(index);
    Pieces pieces(width_);
    find_pieces(task_.grouping.heads + edges.begin / 64, edges.end - edges.begin, pieces);
    PieceTile<family, F> tile(task_.options, task_.totals);
    if (task_.options.given_planes > 0) {
      y_.read_at(edges.begin, pieces.bounds, pieces.count, sink_of(tile.x.values));
      spread_rows(pieces, tile.x.values, tile.y.values);
    }
    read(edges.begin, edges.end - edges.begin, tile);
    Ahead ahead[2];
    tile.reduce(pieces, ahead_of(edges.end, ahead));
    if (tiles.count() > 1) keep_edges(index, tile);

    const int64_t from = edges.closed_begin - edges.begin;
    const int64_t count = edges.closed_end - edges.closed_begin;
    if (count <= 0) return;
    if (task_.totals) {
      const int64_t first = from > 0 ? 1 : 0, last = pieces.count - (edges.open_after ? 1 : 0);
      tile.total(pieces, first, last);
      return out_.write_at(source_of(tile.x.values), edges.begin, pieces.bounds + first,
                           last - first, task_.grouping.count);
    }
    tile.finish(from * width_, (from + count) * width_);
    out_.write(source_of(tile.x.values + from * width_), edges.closed_begin, count, stream_);
  }

  void finish_open(int64_t index) const {
    const Tiles::Edges edges = tiles.edges_of(index);
    if (!task_.totals) finish_piece(edges.begin, edges.closed_begin, index, 0);
    finish_piece(std::max(edges.closed_end, edges.closed_begin), edges.end, index, 1);
  }

 private:
  template <class Arrays>
  void read(int64_t position, int64_t count, Arrays& arrays) const {
    x_.read(position, count, sink_of(arrays.x.values));
    if (family == RowFamily::project) y_.read(position, count, sink_of(arrays.y.values));
  }

  std::span<const Ahead> ahead_of(int64_t position, Ahead (&ahead)[2]) const {
    ahead[0] = {x_.address_at(position), size_of(task_.x.all.dtype)};
    if (family == RowFamily::project)
      ahead[1] = {y_.address_at(position), size_of(task_.y.all.dtype)};
    return {ahead, ahead[0].data == nullptr ? 0U : family == RowFamily::project ? 2U : 1U};
  }

  void keep_edges(int64_t index, const PieceTile<family, F>& tile) const {
    std::fill_n(tiles.shifts_of(index, 0), Tiles::state_size(width_), 0.0);
    for (int side = 0; side < 2; ++side) {
      for (int64_t column = 0; has_shift(family) && column < width_; ++column)
        tiles.shifts_of(index, side)[column] =
            GetLane(shift_for(Set(Tag<F>(), tile.edges[side][0][column])));
      std::copy_n(tile.edges[side][1], width_, tiles.sums_of(index, side));
    }
  }

  void finish_piece(int64_t begin, int64_t end, int64_t index, int side) const {
    if (begin == end) return;
    const Tag<F> d;
    const int64_t n = lanes<F>();
    // The state repeated, so that vectors can run across entries.
    alignas(64) F shifts[max_band + step_elements], sums[max_band + step_elements];
    alignas(64) F given[max_band + step_elements];
    std::fill_n(given, width_, F{1});
    if (task_.options.given_planes > 0) y_.read(begin, 1, sink_of(given));
    for (int64_t i = 0, column = 0; i < width_ + n;
         ++i, column = column + 1 == width_ ? 0 : column + 1) {
      shifts[i] = static_cast<F>(tiles.shifts_of(index, side)[column]);
      sums[i] = static_cast<F>(tiles.sums_of(index, side)[column]);
      given[i] = given[column];
    }
    if (task_.totals) {
      for (int64_t i = 0; i < width_; i += n)
        Store(total_of<family>(Load(d, shifts + i), Load(d, sums + i)), d, sums + i);
      const uint16_t place = 0;
      return out_.write_at(source_of(sums), begin, &place, 1, task_.grouping.count);
    }

    struct {
      Buffer<F> x, y;
    } arrays;
    const int64_t elements = (end - begin) * width_;
    read(begin, end - begin, arrays);
    for (F* values : {arrays.x.values, arrays.y.values})
      std::fill_n(values + elements, step_elements, F{0});
    Ahead storage[2];
    const std::span<const Ahead> ahead = ahead_of(end, storage);
    with_fixed_options<family>(task_.options, [&](const RowOptions& options) HWY_ATTR {
      const int64_t width = width_, advance = n % width;
      for (int64_t i = 0, column = 0; i < elements; i += n) {
        if (i * sizeof(F) % 128 == 0) {
          for (const Ahead& next : ahead) next.fetch<F>(i, 1);
        }
        const auto other =
            family == RowFamily::project ? Load(d, arrays.y.values + i) : LoadU(d, given + column);
        Store(result_of<family>(options, Load(d, arrays.x.values + i), other,
                                LoadU(d, shifts + column), LoadU(d, sums + column), other),
              d, arrays.x.values + i);
        column += advance - (column + advance >= width ? width : 0);
      }
    });
    out_.write(source_of(arrays.x.values), begin, end - begin, stream_);
  }

  const SegmentTask& task_;
  const int64_t width_;
  const View none_;
  const Band x_;
  const Band y_;  // Or the given numbers.
  const Band out_;
  const bool stream_ = task_.out.all.data != task_.x.all.data && worth_streaming(task_.out.all);
};

template <RowFamily family, class F>
void reduce_bands(Call& call, const SegmentTask& task) {
  using Work = BandWork<family, F>;
  const int64_t columns = task.width();
  const int64_t bands = ceil_div(columns, max_band);
  const int64_t widest = std::min(columns, max_band);
  // The last band may be narrower; it then has no more tiles, and no larger states.
  const int64_t tiles = ceil_div(task.count, Tiles::entries_of(widest));
  const int64_t band_states = tiles * Tiles::state_size(widest);
  double* const states = tiles > 1 ? call.take<double>(bands * band_states) : nullptr;
  if (task.totals) run(call, filling(task.empty_total(), task.out.all));

  // Units are tiles of bands. step(work, tile) gets each one.
  const auto for_each = [&](int64_t units_per_band, int64_t grain, const auto& step) {
    parallel_for(call, bands * units_per_band, grain, [&](int64_t begin, int64_t end) {
      for (int64_t band = begin / units_per_band; band * units_per_band < end; ++band) {
        const int64_t width = std::min(max_band, columns - band * max_band);
        const Work work(task, band * max_band, width,
                        states != nullptr ? states + band * band_states : nullptr);
        const int64_t stop =
            std::min({end - band * units_per_band, units_per_band, work.tiles.count()});
        for (int64_t tile = std::max<int64_t>(begin - band * units_per_band, 0); tile < stop;
             ++tile) {
          step(work, tile);
        }
      }
    });
  };
  const int64_t grain = grain_for(4 * tile_elements);
  for_each(tiles, grain, [](const Work& work, int64_t tile) { work.finish_closed(tile); });
  if (tiles == 1) return;
  for_each(1, 1, [](const Work& work, int64_t) { work.tiles.merge_open(); });
  for_each(tiles, 4 * grain, [](const Work& work, int64_t tile) { work.finish_open(tile); });
}

}  // namespace

void reduce_tiles(Call& call, const SegmentTask& task) {
  with_segment_family(task.family, [&](auto tag) {
    with_wide_type(task.precision,
                   [&]<class F>(F) { reduce_bands<decltype(tag)::value, F>(call, task); });
  });
}

}  // namespace onepass::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace onepass::cpu {

void run(Call& call, const SegmentTask& task) { ONEPASS_DISPATCH(reduce_tiles)(call, task); }

}  // namespace onepass::cpu
#endif
