// Each step converts four vectors as it loads them, applies the formula and converts as it stores.
// In the caches the branches for that would cost more than a cast or a short formula on arrays of
// one dtype, so those have loops without.
#include "cpu/map.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/map.cpp"
#include <hwy/foreach_target.h>

#include "cpu/steps-inl.h"

HWY_BEFORE_NAMESPACE();
namespace onepass::cpu::HWY_NAMESPACE {
namespace {

// In and Out are the stored types, where they are known.
template <Formula formula, class F, class In = void, class Out = void>
HWY_NOINLINE void map_loop(Source a, Source b, Sink out, int64_t count) {
  const Tag<F> d;
  Vec<Tag<F>> b0 = Zero(d), b1 = b0, b2 = b0, b3 = b0;
  if (arity_of(formula) == 2 && b.repeats) load_step(d, b.dtype, b.data, b0, b1, b2, b3);
  if constexpr (!std::is_void_v<In>) {
    a.dtype = b.dtype = dtype_of<In>();
    out.dtype = dtype_of<Out>();
  }
  const int64_t step = 4 * lanes<F>();
  const int64_t a_step = a.repeats ? 0 : step * size_of(a.dtype);
  const int64_t b_step = step * size_of(b.dtype);
  const int64_t out_step = step * size_of(out.dtype);
  for (int64_t i = 0; i < count; i += step) {
    Vec<Tag<F>> a0, a1, a2, a3;
    if (!a.cached) prefetch_beyond(a.data, a_step);
    load_step(d, a.dtype, a.data, a0, a1, a2, a3);
    a.data += a_step;
    if (arity_of(formula) == 2 && !b.repeats) {
      if (!b.cached) prefetch_beyond(b.data, b_step);
      load_step(d, b.dtype, b.data, b0, b1, b2, b3);
      b.data += b_step;
    }
    a0 = evaluate<formula>(a0, b0);
    a1 = evaluate<formula>(a1, b1);
    a2 = evaluate<formula>(a2, b2);
    a3 = evaluate<formula>(a3, b3);
    store_step(d, out, out.data, a0, a1, a2, a3);
    out.data += out_step;
  }
}

template <Formula formula, class F, bool a_repeats, bool b_repeats>
HWY_NOINLINE void native_loop(Source a, Source b, Sink out, int64_t rows, int64_t columns) {
  const Tag<F> d;
  constexpr bool reads_b = arity_of(formula) == 2;
  const int64_t bytes = lanes<F>() * sizeof(F), last = columns * int64_t{sizeof(F)} - bytes;
  for (; rows > 0; --rows, a.data += a.down, b.data += b.down, out.data += out.down) {
    if (!a_repeats && a.ahead != 0) prefetch_row(a.data + a.ahead, last + bytes);
    if (!b_repeats && b.ahead != 0) prefetch_row(b.data + b.ahead, last + bytes);
    const auto a_first = Set(d, load_unaligned<F>(a.data));
    const auto b_first = reads_b ? Set(d, load_unaligned<F>(b.data)) : a_first;
    const auto at = [&](int64_t i) ONEPASS_INLINE_LAMBDA {
      return evaluate<formula>(a_repeats ? a_first : load_bytes(d, a.data + i),
                               b_repeats ? b_first : load_bytes(d, b.data + i));
    };
    // It overlaps the vector before it, which may be written in place.
    const auto tail = at(last);
    int64_t i = 0;
    for (; i + 3 * bytes < last; i += 4 * bytes) {
      if (!a_repeats && !a.cached) prefetch_beyond(a.data + i, 4 * bytes);
      if (!b_repeats && !b.cached) prefetch_beyond(b.data + i, 4 * bytes);
      HWY_UNROLL(4)
      for (int64_t k = 0; k < 4; ++k)
        store_bytes<false>(d, at(i + k * bytes), out.data + i + k * bytes);
    }
    for (; i < last; i += bytes) store_bytes<false>(d, at(i), out.data + i);
    store_bytes<false>(d, tail, out.data + last);
  }
}

// Nothing is converted.
HWY_NOINLINE void copy_loop(Source from, Sink to, int64_t bytes) {
  const CappedTag<uint8_t, 64> d;
  const auto n = static_cast<int64_t>(Lanes(d));
  constexpr int64_t step = 2 * step_elements;
  for (int64_t i = 0; i < bytes; i += step) {
    if (!from.cached) prefetch_beyond(from.data + i, step);
    for (int64_t k = i; k < i + step; k += n) {
      const auto value = load_bytes(d, from.data + k);
      to.stream ? store_bytes<true>(d, value, to.data + k)
                : store_bytes<false>(d, value, to.data + k);
    }
  }
}

template <class Body>
HWY_INLINE void with_map(Formula formula, DType precision, const Body& body) {
  const auto run = [&](auto tag) {
    with_wide_type(precision, [&](auto number) { body(tag, number); });
  };
  arity_of(formula) == 1 ? with_formula<1>(formula, run) : with_formula<2>(formula, run);
}

}  // namespace

void map_native(Formula formula, DType precision, const Source& a, const Source& b, const Sink& out,
                int64_t rows, int64_t columns) {
  with_map(formula, precision, [&]<Formula own, class F>(FormulaTag<own>, F) {
    if constexpr (!is_long(own)) {
      const bool b_repeats = b.repeats || arity_of(own) == 1;
      (a.repeats ? (b_repeats ? native_loop<own, F, true, true> : native_loop<own, F, true, false>)
                 : (b_repeats ? native_loop<own, F, false, true>
                              : native_loop<own, F, false, false>))(a, b, out, rows, columns);
    }
  });
}

void map_any(Formula formula, DType precision, const Source& a, const Source& b, const Sink& out,
             int64_t count) {
  if (formula == Formula::identity && a.dtype == out.dtype && !a.repeats)
    return copy_loop(a, out, count * size_of(a.dtype));
  const bool is_plain = is_native(formula, precision, out.dtype) && !out.stream &&
                        a.dtype == precision && (arity_of(formula) == 1 || b.dtype == precision);
  if (is_plain) return map_native(formula, precision, a, b, out, 1, count);
  with_map(formula, precision, [&]<Formula own, class F>(FormulaTag<own>, F) {
    auto* loop = map_loop<own, F>;
    with_float_type(a.dtype, [&]<class In>(In) {
      with_float_type(out.dtype, [&]<class Out>(Out) {
        constexpr bool casts = own == Formula::identity && !std::is_same_v<In, Out>;
        constexpr bool stays =
            own != Formula::identity && !is_long(own) && std::is_same_v<In, Out> && sizeof(In) == 2;
        if constexpr ((casts || stays) &&
                      sizeof(F) == std::max(sizeof(Wide<In>), sizeof(Wide<Out>))) {
          if (arity_of(own) == 1 || b.repeats || b.dtype == a.dtype)
            loop = map_loop<own, F, In, Out>;
        }
      });
    });
    loop(a, b, out, count);
  });
}

}  // namespace onepass::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace onepass::cpu {

void map_steps(Formula formula, DType precision, Source a, Source b, Sink out, int64_t count) {
  ONEPASS_DISPATCH(map_any)(formula, precision, a, b, out, count);
}

void map_rows(Formula formula, DType precision, Source a, Source b, Sink out, int64_t rows,
              int64_t columns) {
  ONEPASS_DISPATCH(map_native)(formula, precision, a, b, out, rows, columns);
}

void convert(Source from, Sink to, int64_t count) {
  const DType precision = std::max({from.dtype, to.dtype, DType::float32});
  const int64_t rest = count % step_elements;
  const int64_t whole = count - rest;
  if (whole > 0) map_steps(Formula::identity, precision, from, {}, to, whole);
  if (rest == 0) return;
  if (whole > 0) {
    // The last step overlaps the one before it.
    from.data += (count - step_elements) * size_of(from.dtype);
    to.data += (count - step_elements) * size_of(to.dtype);
    return map_steps(Formula::identity, precision, from, {}, to, step_elements);
  }
  alignas(64) std::byte before[step_elements * sizeof(double)] = {};
  alignas(64) std::byte after[step_elements * sizeof(double)];
  std::memcpy(before, from.data, rest * size_of(from.dtype));
  map_steps(Formula::identity, precision, {before, from.dtype}, {}, {after, to.dtype},
            step_elements);
  std::memcpy(to.data, after, rest * size_of(to.dtype));
}

}  // namespace onepass::cpu
#endif
