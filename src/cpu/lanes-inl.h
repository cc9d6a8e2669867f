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

HWY_BEFORE_NAMESPACE();
namespace onepass::cpu::HWY_NAMESPACE {

using namespace hwy::HWY_NAMESPACE;  // NOLINT(google-build-using-namespace)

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

// Highway's functions are right for ordinary arguments only.
template <class V>
HWY_INLINE V exp_of(V x) {
  // Just past the overflow, so that larger arguments overflow in the same way.
  const V limit = splat<V>(sizeof(Lane<V>) == 4 ? 89 : 710);
  return IfThenElse(IsNaN(x), x, Exp(DFromV<V>(), Min(x, limit)));
}

template <class V>
HWY_INLINE V log_of(V x) {
  const V zero = splat<V>(0);
  const V top = splat<V>(infinity<double>);
  const V special = IfThenElse(Eq(x, zero), Neg(top), Or(x, VecFromMask(DFromV<V>(), Lt(x, zero))));
  return IfThenElse(And(Gt(x, zero), Lt(x, top)), Log(DFromV<V>(), x), special);
}

template <class V>
HWY_INLINE V tanh_of(V x) {
  return IfThenElse(IsNaN(x), x, Tanh(DFromV<V>(), x));
}

template <class V>
HWY_INLINE V clamp_keeping_nan(V x, V low, V high) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE2
  return Min(high, Max(low, x));  // These instructions return their second operand for a NaN.
#else
  return IfThenElse(Lt(x, low), low, IfThenElse(Gt(x, high), high, x));
#endif
}

template <class V, size_t n>
HWY_INLINE V polynomial(V x, const double (&coefficients)[n]) {
  V sum = splat<V>(coefficients[0]);
  HWY_UNROLL(12)
  for (size_t i = 1; i < n; ++i) sum = MulAdd(sum, x, splat<V>(coefficients[i]));
  return sum;
}

// 2^n * 2^f with n whole. The clamp lands on the exponent fields of 0 and of infinity.
template <class V>
HWY_INLINE V quick_exp(V x) {
  // Fits of 2^f for |f| <= 1/2 that are exact at 0; their errors are 9e-8 and 1e-17.
  static constexpr double narrow[] = {0.00132647288, 0.00967151264, 0.0555073374,
                                      0.240222421,   0.693146978,   1};
  static constexpr double wide[] = {
      4.4549605981865186e-10, 7.072585949269223e-09, 1.0178062445845774e-07, 1.321544258792169e-06,
      1.525273382983612e-05,  0.0001540353044173605, 0.0013333558146416936,  0.009618129107606888,
      0.0555041086648216,     0.24022650695910097,   0.6931471805599453,     1};
  using F = Lane<V>;
  const DFromV<V> d;
  constexpr int fraction_bits = std::numeric_limits<F>::digits - 1;
  constexpr int bias = std::numeric_limits<F>::max_exponent - 1;
  // Adding this rounds to a whole number, and leaves the biased exponent in the low bits.
  const V rounder = splat<V>(static_cast<double>((int64_t{3} << (fraction_bits - 1)) + bias));
  const V y =
      clamp_keeping_nan(Mul(x, splat<V>(std::numbers::log2e)), splat<V>(-bias), splat<V>(bias + 1));
  const V rounded = Add(y, rounder);
  const V f = Sub(y, Sub(rounded, rounder));
  const V power =
      BitCast(d, ShiftLeft<fraction_bits>(BitCast(RebindToUnsigned<decltype(d)>(), rounded)));
  return Mul(sizeof(F) == 4 ? polynomial(f, narrow) : polynomial(f, wide), power);
}

// log(2^n * (1 + f)) with 1 + f near 1, without the division that a small relative error needs.
template <class V>
HWY_INLINE V quick_log(V x) {
  if constexpr (sizeof(Lane<V>) == 8) {
    return log_of(x);
  } else {
    // A fit of log(1 + f) / f; the error of the logarithm is 3e-8.
    static constexpr double fit[] = {-0.10102254,  0.164199952, -0.173334619, 0.198730457,
                                     -0.249593441, 0.33336182,  -0.500006674, 0.999999814};
    constexpr int32_t root_half = 0x3F3504F3;
    const DFromV<V> d;
    const RebindToSigned<decltype(d)> di;
    const auto n = ShiftRight<23>(Sub(BitCast(di, x), Set(di, root_half)));
    const V f = Sub(BitCast(d, Sub(BitCast(di, x), ShiftLeft<23>(n))), splat<V>(1));
    const V log = MulAdd(ConvertTo(d, n), splat<V>(std::numbers::ln2), Mul(f, polynomial(f, fit)));
    const V top = splat<V>(infinity<double>);
    return IfThenElse(Eq(x, splat<V>(0)), Neg(top), IfThenElse(Lt(x, top), log, x));
  }
}

#include "math/elementwise-inl.h"
#include "math/logsumexp-inl.h"

}  // namespace onepass::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
