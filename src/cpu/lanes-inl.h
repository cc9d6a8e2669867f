// Highway vectors as the lanes of src/math. Compiled once for each target, hence the odd guard.
#if defined(ONEPASS_CPU_LANES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ONEPASS_CPU_LANES_INL_H
#undef ONEPASS_CPU_LANES_INL_H
#else
#define ONEPASS_CPU_LANES_INL_H
#endif

#include <hwy/cache_control.h>
#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

#include "core/tasks.h"
#include "cpu/targets.h"

#define ONEPASS_LANES_FN HWY_INLINE
#define ONEPASS_LANES_LAMBDA HWY_ATTR
#define ONEPASS_INLINE_LAMBDA HWY_ATTR __attribute__((always_inline))

HWY_BEFORE_NAMESPACE();
namespace onepass::cpu::HWY_NAMESPACE {

using namespace hwy::HWY_NAMESPACE;

// At most one cache line, which bounds every buffer's padding.
template <class T>
using Tag = CappedTag<T, 64 / sizeof(T)>;
template <class T>
using Vector = Vec<Tag<T>>;
template <class V>
using Lane = TFromV<V>;

template <class T>
HWY_INLINE int64_t lanes() {
  return static_cast<int64_t>(Lanes(Tag<T>()));
}

template <class V>
HWY_INLINE V splat(double value) {
  return Set(DFromV<V>(), static_cast<Lane<V>>(value));
}

// Loads and stores at any address, even one that is not a multiple of the lane's size.
template <class D>
HWY_INLINE Vec<D> load_bytes(D d, const std::byte* address) {
  return BitCast(d, LoadU(Repartition<uint8_t, D>(), reinterpret_cast<const uint8_t*>(address)));
}

// `stream` bypasses the caches, and needs an aligned address.
template <bool stream, class D>
HWY_INLINE void store_bytes(D /*d*/, Vec<D> value, std::byte* address) {
  const Repartition<uint8_t, D> d8;
  if constexpr (stream) {
    Stream(BitCast(d8, value), d8, reinterpret_cast<uint8_t*>(address));
  } else {
    StoreU(BitCast(d8, value), d8, reinterpret_cast<uint8_t*>(address));
  }
}

// Into the second cache, which can wait for more lines at once than the first.
HWY_INLINE void prefetch(const std::byte* address) { __builtin_prefetch(address, 0, 2); }

// For a loop that now reads `bytes` at `address`, and goes on upwards. The lines ahead are asked
// for from four pages by turns: the processor's prefetcher then follows four streams, and a core
// of a Xeon reads half again as fast as with one.
HWY_INLINE void prefetch_beyond(const std::byte* address, int64_t bytes) {
  constexpr uintptr_t group = 4 * 4096;
  for (int64_t done = 0; done < bytes; done += 128) {
    const uintptr_t next = reinterpret_cast<uintptr_t>(address) + group + done;
    const uintptr_t turned = (next & -group) | (next & 0x180) << 5 | (next >> 2 & 0xF80);
    const auto* const pair =
        reinterpret_cast<const std::byte*>(turned);  // NOLINT(performance-no-int-to-ptr)
    prefetch(pair);
    prefetch(pair + 64);
  }
}

// The bits of mask_at(0), mask_at(lanes), ... for 64 elements, the first in the lowest bit.
template <class D, class MaskAt>
HWY_INLINE uint64_t collect_bits(D d, const MaskAt& mask_at) {
  uint64_t word = 0;
  HWY_UNROLL(8)
  for (size_t i = 0; i < 64; i += Lanes(d)) {
    uint8_t bytes[8] = {};
    StoreMaskBits(d, mask_at(static_cast<int64_t>(i)), bytes);
    word |= little_endian(std::bit_cast<uint64_t>(bytes)) << i;
  }
  return word;
}

template <class V>
HWY_INLINE V clamp_keeping_nan(V x, V low, V high) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE2
  return Min(high, Max(low, x));  // These instructions return their second operand for a NaN.
#else
  return IfThenElse(Lt(x, low), low, IfThenElse(Gt(x, high), high, x));
#endif
}

template <int bits, class V>
HWY_INLINE V shift_bits_left(V x) {
  return BitCast(DFromV<V>(), ShiftLeft<bits>(BitCast(RebindToUnsigned<DFromV<V>>(), x)));
}

#include "math/exp-inl.h"

template <class V>
HWY_INLINE V quick_exp2(V x) {
  return polynomial_exp2(x);
}

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
// AVX-512 has instructions for 2^floor(y) and for y - floor(y) that need no clamp, which saves a
// quarter of the work. Subnormal results are masked, because they take a hundred cycles.
HWY_INLINE Vector<float> quick_exp2(Vector<float> y) {
  using V = Vector<float>;
  const V f{_mm512_reduce_ps(y.raw, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC)};
  const V power = polynomial(f, splat<V>(0.0018671302), 0.00901702995, 0.0557999135, 0.24016445,
                             0.693151312, 1.0);
  return V{_mm512_maskz_scalef_ps(_mm512_cmp_ps_mask(y.raw, splat<V>(-126).raw, _CMP_NLT_UQ),
                                  power.raw, y.raw)};
}
#endif

template <class V>
HWY_INLINE V quick_reciprocal(V x) {
  return Div(splat<V>(1), x);
}

template <class V>
HWY_INLINE V tanh_of(V x) {
  if constexpr (sizeof(Lane<V>) == 8) {
    return IfThenElse(IsNaN(x), x, Tanh(DFromV<V>(), x));
  } else {
    // Half the work of Highway's. Below 5/8, where the quotient would cancel, a fit takes over.
    const V one = splat<V>(1);
    const V size = Abs(x);
    const V square = Mul(x, x);
    const V fit = polynomial(square, splat<V>(-0.00570498825), 0.0206390884, -0.0537397155,
                             0.133314422, -0.333332819);
    const V far = Sub(
        one, Div(splat<V>(2), Add(quick_exp2(Mul(size, splat<V>(2 * std::numbers::log2e))), one)));
    return CopySignToAbs(
        IfThenElse(Lt(size, splat<V>(0.625)), MulAdd(Mul(fit, square), size, size), far), x);
  }
}

// 2^n * exp(r) with n whole. The fits of (exp(r) - 1 - r) / r^2 leave errors of 7e-9 and 1e-17.
template <class V>
HWY_INLINE V exp_of(V x) {
  using F = Lane<V>;
  constexpr bool is_single = sizeof(F) == 4;
  // Just past the underflow and the overflow, which further arguments then meet in the same way.
  x = clamp_keeping_nan(x, splat<V>(is_single ? -105 : -746), splat<V>(is_single ? 89 : 710));
  const V rounder = splat<V>(exponent_rounder<F>);
  const V rounded = MulAdd(x, splat<V>(std::numbers::log2e), rounder);
  const V n = Sub(rounded, rounder);
  // ln 2 in two parts, the first so short that its product is exact.
  V r = NegMulAdd(n, splat<V>(is_single ? 0.693359375 : 0.6931471803691238), x);
  r = NegMulAdd(n, splat<V>(is_single ? -2.1219444005469057e-4 : 1.9082149292705877e-10), r);
  const V power =
      is_single ? polynomial(r, splat<V>(0.00139262249), 0.00836321214, 0.0416665544, 0.166665768,
                             0.5, 1.0, 1.0)
                : polynomial(r, splat<V>(2.5100438997155366e-08), 2.762015799026084e-07,
                             2.7557268347448823e-06, 2.4801521149665657e-05, 0.00019841269863126097,
                             0.0013888888917307917, 0.008333333333330048, 0.04166666666662394,
                             0.16666666666666669, 0.5000000000000001, 1.0, 1.0);
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  return MulByFloorPow2(power, n);
#else
  // In two factors, since 2^n itself may be out of range.
  constexpr int fraction_bits = std::numeric_limits<F>::digits - 1;
  const V half = MulAdd(n, splat<V>(0.5), rounder);
  return Mul(Mul(power, shift_bits_left<fraction_bits>(half)),
             shift_bits_left<fraction_bits>(Sub(rounded, Sub(half, rounder))));
#endif
}

// Of x / 2^scaled = 2^n * (1 + f) with 1 + f near 1, for a normal float x. The fit of
// (log(1 + f) - f) / f^2 leaves an error of 2e-8.
template <class V>
HWY_INLINE V log_of_normal(V x, V scaled) {
  constexpr int32_t root_half = 0x3F3504F3;
  const DFromV<V> d;
  const RebindToSigned<decltype(d)> di;
  const auto n = ShiftRight<23>(Sub(BitCast(di, x), Set(di, root_half)));
  const V f = Sub(BitCast(d, Sub(BitCast(di, x), ShiftLeft<23>(n))), splat<V>(1));
  const V fit = polynomial(f, splat<V>(0.0878726543), -0.14159647, 0.148347868, -0.165884885,
                           0.199720497, -0.250011477, 0.333336706, -0.499999971);
  return MulAdd(Sub(ConvertTo(d, n), scaled), splat<V>(std::numbers::ln2),
                MulAdd(Mul(f, f), fit, f));
}

template <class V>
HWY_INLINE V log_of(V x) {
  const V zero = splat<V>(0);
  const V top = splat<V>(infinity<double>);
  const V special = IfThenElse(Eq(x, zero), Neg(top), Or(x, VecFromMask(DFromV<V>(), Lt(x, zero))));
  const auto is_ordinary = And(Gt(x, zero), Lt(x, top));
  if constexpr (sizeof(Lane<V>) == 8) {
    return IfThenElse(is_ordinary, Log(DFromV<V>(), x), special);
  } else {
    const auto is_tiny = Lt(x, splat<V>(0x1p-126));
    const V log = log_of_normal(IfThenElse(is_tiny, Mul(x, splat<V>(0x1p24)), x),
                                IfThenElseZero(is_tiny, splat<V>(24)));
    return IfThenElse(is_ordinary, log, special);
  }
}

template <class V>
HWY_INLINE V quick_log(V x) {
  if constexpr (sizeof(Lane<V>) == 8) {
    return log_of(x);
  } else {
    const V zero = splat<V>(0), top = splat<V>(infinity<double>);
    return IfThenElse(Eq(x, zero), Neg(top), IfThenElse(Lt(x, top), log_of_normal(x, zero), x));
  }
}

#include "math/chain-inl.h"
#include "math/elementwise-inl.h"
#include "math/logsumexp-inl.h"
#include "math/rows-inl.h"
#include "math/segments-inl.h"

}  // namespace onepass::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
