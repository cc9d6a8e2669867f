// Running logsumexp over a block of stored values that is in the first cache. While they compute,
// these loops prefetch the block that comes next, so that memory and arithmetic overlap.
#if defined(ONEPASS_CPU_BLOCKS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ONEPASS_CPU_BLOCKS_INL_H
#undef ONEPASS_CPU_BLOCKS_INL_H
#else
#define ONEPASS_CPU_BLOCKS_INL_H
#endif

#include "cpu/stored-inl.h"

HWY_BEFORE_NAMESPACE();
namespace onepass::cpu::HWY_NAMESPACE {

// Where the next block's elements are. It may point anywhere.
struct Ahead {
  const std::byte* data;
  int64_t element_bytes;

  // For `count` elements, stored as T unless they were converted on the way.
  template <class T>
  HWY_INLINE void fetch(int64_t i, int64_t count) const {
    prefetch_beyond(data + i * element_bytes, count * sizeof(T));
  }
  [[nodiscard]] Ahead from(int64_t i) const { return {data + i * element_bytes, element_bytes}; }
};

// A row has at least two vectors of 16-bit elements, or one of others. The last vector of a row
// overlaps the one before it, so nothing is read past the row's end.
template <class T>
HWY_INLINE Wide<T> row_shift(const std::byte* row, int64_t count) {
  const Tag<Wide<T>> d;
  const std::byte* const last = row + count * sizeof(T) - Lanes(d) * sizeof(Wide<T>);
  const size_t step = Lanes(d) * sizeof(Wide<T>);
  if constexpr (sizeof(T) == 2) {
    // As integers, positive values rise with their bits, and negative ones fall.
    const Repartition<int16_t, decltype(d)> di;
    auto high = load_bytes(di, last), low = high;
    for (; row < last; row += step) {
      high = Max(high, load_bytes(di, row));
      low = Min(low, load_bytes(di, row));
    }
    Vec<decltype(d)> a, b;
    widen_pairs<T>(
        d, BitCast(RebindToUnsigned<decltype(di)>(), IfNegativeThenElse(high, low, high)), a, b);
    return GetLane(shift_for(MaxOfLanes(d, Max(a, b))));
  } else {
    auto a = load_bytes(d, last), b = a, c = a, e = a;
    for (; row + 3 * step < last; row += 4 * step) {
      a = Max(a, load_bytes(d, row));
      b = Max(b, load_bytes(d, row + step));
      c = Max(c, load_bytes(d, row + 2 * step));
      e = Max(e, load_bytes(d, row + 3 * step));
    }
    for (; row < last; row += step) a = Max(a, load_bytes(d, row));
    return GetLane(shift_for(MaxOfLanes(d, Max(Max(a, b), Max(c, e)))));
  }
}

// The order of the sum depends on `count` alone.
template <class T>
HWY_INLINE Wide<T> row_sum(const std::byte* row, int64_t count, Wide<T> row_shift, Ahead ahead) {
  const Tag<Wide<T>> d;
  const int64_t n = lanes<Wide<T>>();
  const auto shift = Set(d, row_shift);
  auto a = Zero(d), b = a, c = a, e = a;
  int64_t i = 0;
  for (; i + 4 * n <= count; i += 4 * n) {
    ahead.fetch<T>(i, 4 * n);
    Vec<decltype(d)> w, x, y, z;
    load_unordered<T>(d, row + i * sizeof(T), w, x);
    load_unordered<T>(d, row + (i + 2 * n) * sizeof(T), y, z);
    a = Add(a, term(w, shift));
    b = Add(b, term(x, shift));
    c = Add(c, term(y, shift));
    e = Add(e, term(z, shift));
  }
  a = Add(Add(a, b), Add(c, e));
  ahead.fetch<T>(i, count - i);
  for (; i + n <= count; i += n) a = Add(a, term(load_as<T>(d, row + i * sizeof(T)), shift));
  if (i < count) {
    const auto rest = term(load_as<T>(d, row + (count - n) * sizeof(T)), shift);
    a = Add(a, IfThenZeroElse(FirstN(d, i + n - count), rest));
  }
  return ReduceSum(d, a);
}

// Rows read side by side: as many streams as prefetchers follow, and ways in the first cache.
inline constexpr int64_t rows_per_step = 8;

// At least one vector wide.
struct Tile {
  const std::byte* values;
  int64_t rows;
  int64_t width;
  int64_t pitch;  // In bytes.
  Ahead ahead;
  int64_t ahead_pitch;  // In elements.
};

// Adds one vector of a tile's columns to their states, or starts those if `first`.
template <class T, class V>
HWY_INLINE void add_column_vector(const Tile& tile, int64_t column, bool first, V& shift, V& sum) {
  const DFromV<V> d;
  const std::byte* const top = tile.values + column * sizeof(T);
  const auto at = [&](int64_t row) HWY_ATTR { return load_as<T>(d, top + row * tile.pitch); };
  const auto raise = [&](V maximum) HWY_ATTR {
    if (!first) return raise_shift(shift, sum, maximum);
    shift = shift_for(maximum);
    sum = Zero(d);
  };
  const auto weigh = [&](V x) HWY_ATTR { return term(x, shift); };
  if (tile.rows == rows_per_step) {
    const V a = at(0), b = at(1), c = at(2), e = at(3), f = at(4), g = at(5), h = at(6), k = at(7);
    raise(Max(Max(Max(a, b), Max(c, e)), Max(Max(f, g), Max(h, k))));
    const V upper = Add(Add(weigh(a), weigh(b)), Add(weigh(c), weigh(e)));
    sum = Add(sum, Add(upper, Add(Add(weigh(f), weigh(g)), Add(weigh(h), weigh(k)))));
    return;
  }
  V even = at(0), odd = at(tile.rows - 1);
  for (int64_t row = 1; row + 1 < tile.rows; row += 2) {
    odd = Max(odd, at(row));
    even = Max(even, at(row + 1));
  }
  raise(Max(even, odd));
  V added = tile.rows % 2 == 1 ? weigh(at(0)) : Zero(d);
  for (int64_t row = tile.rows % 2; row < tile.rows; row += 2) {
    added = Add(added, Add(weigh(at(row)), weigh(at(row + 1))));
  }
  sum = Add(sum, added);
}

template <class T, bool first>
HWY_NOINLINE void add_columns(Tile tile, Wide<T>* shifts, Wide<T>* sums) {
  const Tag<Wide<T>> d;
  // The last vector may overlap the one before it, so it starts from the states as they were.
  const int64_t last = tile.width - lanes<Wide<T>>();
  const auto old = [&](const Wide<T>* state) HWY_ATTR { return first ? Zero(d) : LoadU(d, state); };
  const auto last_shift = old(shifts + last), last_sum = old(sums + last);
  for (int64_t next = 0; next < tile.width; next += lanes<Wide<T>>()) {
    const int64_t column = std::min(next, last);
    auto shift = last_shift, sum = last_sum;
    if (next < last) {
      shift = old(shifts + column);
      sum = old(sums + column);
    }
    if (tile.ahead_pitch == tile.width) {
      prefetch_beyond(tile.ahead.from(next * tile.rows).data,
                      lanes<Wide<T>>() * tile.rows * tile.ahead.element_bytes);
    } else if (next * sizeof(T) % 64 == 0) {
      for (int64_t row = 0; row < tile.rows; ++row)
        prefetch(tile.ahead.from(row * tile.ahead_pitch + next).data);
    }
    add_column_vector<T>(tile, column, first, shift, sum);
    StoreU(shift, d, shifts + column);
    StoreU(sum, d, sums + column);
  }
}

// The remaining loops take arrays with room for whole vectors.
template <class F>
HWY_INLINE void merge_states(F* shifts, F* sums, const F* other_shifts, const F* other_sums,
                             int64_t count) {
  const Tag<F> d;
  for (int64_t i = 0; i < count; i += lanes<F>()) {
    auto shift = LoadU(d, shifts + i);
    auto sum = LoadU(d, sums + i);
    merge_state(shift, sum, LoadU(d, other_shifts + i), LoadU(d, other_sums + i));
    StoreU(shift, d, shifts + i);
    StoreU(sum, d, sums + i);
  }
}

// Leaves each state's logsumexp in place of its shift.
template <class F>
HWY_NOINLINE void finish_states(F* shifts, const F* sums, int64_t count) {
  const Tag<F> d;
  for (int64_t i = 0; i < count; i += lanes<F>()) {
    StoreU(logsumexp_of(LoadU(d, shifts + i), LoadU(d, sums + i)), d, shifts + i);
  }
}

}  // namespace onepass::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
