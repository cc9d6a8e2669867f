// Running logsumexp over a block of values that is in the first cache. While they compute, these
// loops prefetch the block that comes next, so that memory and arithmetic overlap.
#if defined(ONEPASS_CPU_BLOCKS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ONEPASS_CPU_BLOCKS_INL_H
#undef ONEPASS_CPU_BLOCKS_INL_H
#else
#define ONEPASS_CPU_BLOCKS_INL_H
#endif

#include "cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace onepass::cpu::HWY_NAMESPACE {

// Where the next block's elements are, in their stored type. It may point anywhere.
struct Ahead {
  const std::byte* data;
  int64_t element_bytes;

  // Into the second cache, so as not to push the present block out of the first.
  HWY_INLINE void fetch(int64_t i) const { __builtin_prefetch(data + i * element_bytes, 0, 2); }
  [[nodiscard]] Ahead from(int64_t i) const { return {data + i * element_bytes, element_bytes}; }
};

// The last, partial vector of a row, filled up with -inf.
template <class F>
HWY_INLINE Vector<F> load_rest(const F* values, int64_t count) {
  const Tag<F> d;
  const auto n = static_cast<size_t>(count);
  return IfThenElse(FirstN(d, n), LoadN(d, values, n), Set(d, -infinity<F>));
}

// In every lane.
template <class F>
HWY_INLINE Vector<F> row_shift(const F* values, int64_t count) {
  const Tag<F> d;
  const int64_t n = lanes<F>();
  auto a = Set(d, -infinity<F>);
  int64_t i = 0;
  if (count >= 4 * n) {
    auto b = a, c = a, e = a;
    for (; i + 4 * n <= count; i += 4 * n) {
      a = Max(a, LoadU(d, values + i));
      b = Max(b, LoadU(d, values + i + n));
      c = Max(c, LoadU(d, values + i + 2 * n));
      e = Max(e, LoadU(d, values + i + 3 * n));
    }
    a = Max(Max(a, b), Max(c, e));
  }
  for (; i + n <= count; i += n) a = Max(a, LoadU(d, values + i));
  if (i < count) a = Max(a, load_rest(values + i, count - i));
  return shift_for(MaxOfLanes(d, a));
}

// The order of the sum depends on `count` alone.
template <class F>
HWY_INLINE F row_sum(const F* values, int64_t count, Vector<F> shift, Ahead ahead) {
  const Tag<F> d;
  const int64_t n = lanes<F>();
  auto a = Zero(d), b = a, c = a, e = a;
  int64_t i = 0;
  for (; i + 4 * n <= count; i += 4 * n) {
    for (int64_t line = 0; line < 4 * n; line += 64 / sizeof(F)) ahead.fetch(i + line);
    a = Add(a, term(LoadU(d, values + i), shift));
    b = Add(b, term(LoadU(d, values + i + n), shift));
    c = Add(c, term(LoadU(d, values + i + 2 * n), shift));
    e = Add(e, term(LoadU(d, values + i + 3 * n), shift));
  }
  for (; i + n <= count; i += n) {
    ahead.fetch(i);
    a = Add(a, term(LoadU(d, values + i), shift));
  }
  if (i < count) {
    ahead.fetch(i);
    b = Add(b, term(load_rest(values + i, count - i), shift));
  }
  return ReduceSum(d, Add(Add(a, b), Add(c, e)));
}

template <class F>
struct Tile {
  const F* values;
  int64_t rows;
  int64_t width;
  int64_t pitch;
};

// One vector of columns, read with load(address).
template <class F, class Load>
HWY_INLINE void add_column_vector(const Tile<F>& tile, int64_t column, const Load& load, bool first,
                                  F* shifts, F* sums, Ahead ahead, int64_t ahead_pitch) {
  const Tag<F> d;
  const F* const top = tile.values + column;
  auto maximum = load(top);
  for (int64_t row = 1; row < tile.rows; ++row)
    maximum = Max(maximum, load(top + row * tile.pitch));
  auto shift = shift_for(maximum);
  auto before = Zero(d);
  if (!first) {
    shift = LoadU(d, shifts + column);
    before = LoadU(d, sums + column);
    raise_shift(shift, before, maximum);
  }
  auto sum = Zero(d);
  for (int64_t row = 0; row < tile.rows; ++row) {
    ahead.fetch(row * ahead_pitch + column);
    sum = Add(sum, term(load(top + row * tile.pitch), shift));
  }
  StoreU(shift, d, shifts + column);
  StoreU(Add(before, sum), d, sums + column);
}

// Adds a tile to a state for each column, or starts those. The states have room for whole vectors.
template <class F>
HWY_NOINLINE void add_columns(Tile<F> tile, bool first, F* shifts, F* sums, Ahead ahead,
                              int64_t ahead_pitch) {
  int64_t column = 0;
  for (; column + lanes<F>() <= tile.width; column += lanes<F>()) {
    const auto load = [](const F* at) HWY_ATTR { return LoadU(Tag<F>(), at); };
    add_column_vector(tile, column, load, first, shifts, sums, ahead, ahead_pitch);
  }
  if (column == tile.width) return;
  const auto load = [&](const F* at) HWY_ATTR { return load_rest(at, tile.width - column); };
  add_column_vector(tile, column, load, first, shifts, sums, ahead, ahead_pitch);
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
