// Each step converts four vectors as it loads them, applies the formula and converts as it stores.
#include "cpu/map.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/map.cpp"
#include <hwy/foreach_target.h>

#include "cpu/steps-inl.h"

HWY_BEFORE_NAMESPACE();
namespace onepass::cpu::HWY_NAMESPACE {
namespace {

template <Formula formula, class F>
HWY_NOINLINE void map_loop(Source a, Source b, Sink out, int64_t count) {
  const Tag<F> d;
  const int64_t step = 4 * lanes<F>();
  const int64_t a_step = a.repeats ? 0 : step * size_of(a.dtype);
  const int64_t b_step = b.repeats ? 0 : step * size_of(b.dtype);
  const int64_t out_step = step * size_of(out.dtype);
  for (int64_t i = 0; i < count; i += step) {
    Vec<Tag<F>> a0, a1, a2, a3;
    prefetch_beyond(a.data, a_step);
    load_step(d, a.dtype, a.data, a0, a1, a2, a3);
    a.data += a_step;
    Vec<Tag<F>> b0 = a0, b1 = a1, b2 = a2, b3 = a3;
    if constexpr (arity_of(formula) == 2) {
      prefetch_beyond(b.data, b_step);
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

}  // namespace

void map_any(Formula formula, DType precision, Source a, Source b, Sink out, int64_t count) {
  const auto run = [&](auto tag) {
    if (precision == DType::float64) return map_loop<tag.value, double>(a, b, out, count);
    map_loop<tag.value, float>(a, b, out, count);
  };
  if (arity_of(formula) == 1) return with_formula<1>(formula, run);
  with_formula<2>(formula, run);
}

}  // namespace onepass::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace onepass::cpu {

void map_steps(Formula formula, DType precision, Source a, Source b, Sink out, int64_t count) {
  ONEPASS_DISPATCH(map_any)(formula, precision, a, b, out, count);
}

void convert(Source from, Sink to, int64_t count) {
  const DType precision = std::max({from.dtype, to.dtype, DType::float32});
  const int64_t rest = count % step_elements;
  const int64_t whole = count - rest;
  if (whole > 0) map_steps(Formula::identity, precision, from, {}, to, whole);
  if (rest == 0) return;
  alignas(64) std::byte before[step_elements * sizeof(double)] = {};
  alignas(64) std::byte after[step_elements * sizeof(double)];
  std::memcpy(before, from.data + whole * size_of(from.dtype), rest * size_of(from.dtype));
  map_steps(Formula::identity, precision, {before, from.dtype}, {}, {after, to.dtype},
            step_elements);
  std::memcpy(to.data + whole * size_of(to.dtype), after, rest * size_of(to.dtype));
}

}  // namespace onepass::cpu
#endif
