// Groups that lie side by side in a tile of the first cache. Loops over the pieces only reduce each
// and spread its total over it; all other arithmetic runs across the whole tile.
#if defined(ONEPASS_CPU_PIECES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ONEPASS_CPU_PIECES_INL_H
#undef ONEPASS_CPU_PIECES_INL_H
#else
#define ONEPASS_CPU_PIECES_INL_H
#endif

#include "cpu/blocks-inl.h"
#include "cpu/segments/band.h"

HWY_BEFORE_NAMESPACE();
namespace onepass::cpu::HWY_NAMESPACE {

inline constexpr int64_t tile_elements = 4096;

// Piece i has the entries from bounds[i] up to bounds[i + 1], of `width` values each.
struct Pieces {
  int64_t width;
  int64_t count = 0;
  uint16_t bounds[tile_elements + 8];

  explicit Pieces(int64_t width) : width(width) {}
  [[nodiscard]] int64_t elements() const { return bounds[count] * width; }
};

// The maximum or the sum of `count` vectors, and of `rest`.
template <bool maximum, class V>
HWY_INLINE V combine_vectors(const Lane<V>* from, int64_t count, int64_t step, V rest) {
  const DFromV<V> d;
  const auto combine = [](V a, V b) HWY_ATTR { return maximum ? Max(a, b) : Add(a, b); };
  // Eight at a time, so that few operations follow one another, and sums do not drift.
  for (; count >= 8; count -= 8, from += 8 * step) {
    const auto pair = [&](int64_t i) HWY_ATTR {
      return combine(LoadU(d, from + i * step), LoadU(d, from + (i + 1) * step));
    };
    rest = combine(rest, combine(combine(pair(0), pair(2)), combine(pair(4), pair(6))));
  }
  for (; count > 0; --count, from += step) rest = combine(rest, LoadU(d, from));
  return rest;
}

// Gives each value of `to` the maximum or the sum of its piece and column in `from`. It writes
// whole vectors past a piece's end, which the next piece then overwrites.
template <bool maximum, class F>
HWY_NOINLINE void spread_totals(const Pieces& pieces, const F* from, F* to) {
  const Tag<F> d;
  const int64_t n = lanes<F>();
  const int64_t width = pieces.width, count = pieces.count;
  const auto nothing = Set(d, maximum ? -infinity<F> : 0);
  for (int64_t piece = 0; width == 1 && piece < count; ++piece) {
    const int64_t start = pieces.bounds[piece], rows = pieces.bounds[piece + 1] - start;
    const int64_t whole = (rows - 1) & -n;
    auto total = IfThenElse(FirstN(d, rows - whole), LoadU(d, from + start + whole), nothing);
    if (whole > 0) total = combine_vectors<maximum>(from + start, whole / n, n, total);
    total = maximum ? MaxOfLanes(d, total) : SumOfLanes(d, total);
    StoreU(total, d, to + start);
    for (int64_t i = n; i <= whole; i += n) StoreU(total, d, to + start + i);
  }
  for (int64_t piece = 0; width > 1 && piece < count; ++piece) {
    const int64_t start = pieces.bounds[piece] * width;
    const int64_t rows = pieces.bounds[piece + 1] - pieces.bounds[piece];
    // The last, partial vector of columns first, since it runs over into the next row.
    for (int64_t at = start + ((width - 1) & -n); at >= start; at -= n) {
      const auto total =
          combine_vectors<maximum>(from + at + width, rows - 1, width, LoadU(d, from + at));
      for (int64_t i = 0; i < rows; ++i) StoreU(total, d, to + at + i * width);
    }
  }
}

// Gives each entry of `to` its piece's row in `from`, and runs over in the same way.
template <class F>
HWY_NOINLINE void spread_rows(const Pieces& pieces, const F* from, F* to) {
  const Tag<F> d;
  const int64_t n = lanes<F>(), width = pieces.width, step = width == 1 ? n : width;
  for (int64_t piece = 0, count = pieces.count; piece < count; ++piece, from += width) {
    const int64_t start = pieces.bounds[piece] * width, stop = pieces.bounds[piece + 1] * width;
    for (int64_t column = (width - 1) & -n; column >= 0; column -= n) {
      const auto row = width == 1 ? Set(d, *from) : LoadU(d, from + column);
      for (int64_t at = start + column; at < stop; at += step) StoreU(row, d, to + at);
    }
  }
}

template <class F>
struct alignas(64) Buffer {
  F values[tile_elements + step_elements];
};

// Fill x, and y or the given numbers; call reduce, and then one of the other two.
template <RowFamily family, class F>
class PieceTile {
  using V = Vector<F>;

 public:
  Buffer<F> x;
  Buffer<F> y;
  // The shifts and then the sums of the first and of the last piece.
  F edges[2][2][Band::max_width];

  PieceTile(const RowOptions& options, bool totals)
      : options_(options),
        keeps_x_(family == RowFamily::project || options.logarithm),
        terms_(keeps_x_ ? spare_[1].values : x.values),
        sums_(has_shift(family) && (keeps_x_ || totals) ? spare_[2].values : shifts_) {}

  // Meanwhile it fetches what lies `ahead`.
  void reduce(const Pieces& pieces, std::span<const Ahead> ahead) {
    const Tag<F> d;
    const int64_t elements = pieces.elements(), width = pieces.width;
    const auto keep_edges = [&](const F* values, int which) {
      std::copy_n(values, width, edges[0][which]);
      std::copy_n(values + elements - width, width, edges[1][which]);
    };
    for (F* values : {x.values, y.values}) std::fill_n(values + elements, step_elements, F{0});
    if constexpr (has_shift(family)) spread_totals<true>(pieces, x.values, shifts_);
    for (F* values : {shifts_, terms_}) std::fill_n(values + elements, step_elements, F{0});
    with_fixed_options<family>(options_, [&](const RowOptions& options) HWY_ATTR {
      constexpr int64_t step = 32;
      F* const terms = terms_;
      for (int64_t first = 0; first < elements; first += step) {
        for (const Ahead& next : ahead) next.fetch<F>(first, step);
        for (int64_t i = first; i < first + step; i += lanes<F>()) {
          const V shift = has_shift(family) ? shift_for(Load(d, shifts_ + i)) : Zero(d);
          Store(term_of<family>(options, Load(d, x.values + i), y_at(i), shift), d, terms + i);
        }
      }
    });
    keep_edges(has_shift(family) ? shifts_ : terms_, 0);
    spread_totals<false>(pieces, terms_, sums_);
    std::fill_n(sums_ + elements, step_elements, F{1});
    keep_edges(sums_, 1);
  }

  // Leaves the results of these elements in x.
  void finish(int64_t begin, int64_t end) {
    with_fixed_options<family>(options_, [&](const RowOptions& options) HWY_ATTR {
      const Tag<F> d;
      const F* const sums = sums_;
      for (int64_t i = begin & -lanes<F>(); i < end; i += lanes<F>()) {
        const V own = Load(d, x.values + i), sum = Load(d, sums + i);
        const V other = options.given_planes > 0 ? Load(d, y.values + i) : y_at(i);
        if (family == RowFamily::normalize && !options.logarithm) {
          Store(Mul(own, factor_of_terms(options, sum, other)), d, x.values + i);
        } else {
          const V shift = has_shift(family) ? shift_for(Load(d, shifts_ + i)) : Zero(d);
          Store(result_of<family>(options, own, other, shift, sum, other), d, x.values + i);
        }
      }
    });
  }

  // Leaves the totals of these pieces in x, side by side.
  void total(const Pieces& pieces, int64_t begin, int64_t end) {
    const Tag<F> d;
    const int64_t width = pieces.width, count = (end - begin) * width;
    for (int64_t piece = begin; piece < end; ++piece) {
      for (int64_t column = 0; column < width; column += lanes<F>()) {
        const int64_t from = pieces.bounds[piece] * width + column;
        const int64_t to = (piece - begin) * width + column;
        StoreU(LoadU(d, shifts_ + from), d, x.values + to);
        StoreU(LoadU(d, sums_ + from), d, y.values + to);
      }
    }
    for (int64_t i = 0; i < count; i += lanes<F>()) {
      Store(total_of<family>(shift_for(Load(d, x.values + i)), Load(d, y.values + i)), d,
            x.values + i);
    }
  }

 private:
  [[nodiscard]] HWY_INLINE V y_at(int64_t i) const {
    return family == RowFamily::project ? Load(Tag<F>(), y.values + i) : Set(Tag<F>(), 1);
  }

  // Where it can, a step writes over what is no longer needed, to stay in the first cache.
  Buffer<F> spare_[3];
  const RowOptions options_;
  const bool keeps_x_;
  F* const shifts_ = spare_[0].values;  // Not yet held within the finite numbers.
  F* const terms_;
  F* const sums_;
};

}  // namespace onepass::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
