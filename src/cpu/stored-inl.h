// Loads of any stored type, as vectors of the type that is computed in.
#if defined(ONEPASS_CPU_STORED_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ONEPASS_CPU_STORED_INL_H
#undef ONEPASS_CPU_STORED_INL_H
#else
#define ONEPASS_CPU_STORED_INL_H
#endif

#include "cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace onepass::cpu::HWY_NAMESPACE {

// From half a vector of a 16-bit type's bits.
template <class T, class D>
HWY_INLINE Vec<D> widen(D d, Vec<Rebind<uint16_t, D>> halves) {
  if constexpr (std::is_same_v<T, BFloat16>) {
    return PromoteTo(d, BitCast(Rebind<hwy::bfloat16_t, D>(), halves));
  } else {
#if (HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2) || HWY_ARCH_ARM_A64
    return PromoteTo(d, BitCast(Rebind<hwy::float16_t, D>(), halves));
#else
    // Without an instruction for it, Highway turns infinity and NaN into numbers.
    const RebindToUnsigned<D> du;
    const auto bits = PromoteTo(du, halves);
    const auto magnitude = And(bits, Set(du, 0x7FFF));
    const auto top =
        IfThenElse(Lt(magnitude, Set(du, 0x7C00)), Set(du, 112 << 23), Set(du, 224 << 23));
    const auto tiny = Mul(ConvertTo(d, BitCast(RebindToSigned<D>(), magnitude)), Set(d, 0x1p-24F));
    const auto value = IfThenElse(Lt(magnitude, Set(du, 0x400)), BitCast(du, tiny),
                                  Add(ShiftLeft<13>(magnitude), top));
    return BitCast(d, Or(value, ShiftLeft<16>(Xor(bits, magnitude))));
#endif
  }
}

// From a whole vector of them: the elements at even and at odd places.
template <class T, class D>
HWY_INLINE void widen_pairs(D d, Vec<Repartition<uint16_t, D>> pairs, Vec<D>& even, Vec<D>& odd) {
  if constexpr (std::is_same_v<T, BFloat16>) {
    const auto values = BitCast(Repartition<hwy::bfloat16_t, D>(), pairs);
    even = PromoteEvenTo(d, values);
    odd = PromoteOddTo(d, values);
  } else {
    const Rebind<uint16_t, D> half;
    const RebindToUnsigned<D> du;
    even = widen<T>(d, TruncateTo(half, PromoteEvenTo(du, pairs)));
    odd = widen<T>(d, TruncateTo(half, PromoteOddTo(du, pairs)));
  }
}

template <class T, class D>
HWY_INLINE Vec<D> load_as(D d, const std::byte* address) {
  if constexpr (std::is_same_v<T, TFromD<D>>) {
    return load_bytes(d, address);
  } else if constexpr (sizeof(TFromD<D>) == 8) {
    return PromoteTo(d, load_as<T>(Rebind<float, D>(), address));
  } else {
    return widen<T>(d, load_bytes(Rebind<uint16_t, D>(), address));
  }
}

// Only `count` elements are read; the others are 0. The address is aligned to T.
template <class T, class D>
HWY_INLINE Vec<D> load_first(D d, const std::byte* address, size_t count) {
  if constexpr (sizeof(T) == 2) {
    return widen<T>(
        d, LoadN(Rebind<uint16_t, D>(), reinterpret_cast<const uint16_t*>(address), count));
  } else {
    return LoadN(d, reinterpret_cast<const T*>(address), count);
  }
}

// Two vectors' worth of elements, in whichever fixed order is quickest.
template <class T, class D>
HWY_INLINE void load_unordered(D d, const std::byte* address, Vec<D>& a, Vec<D>& b) {
  if constexpr (std::is_same_v<T, BFloat16>) {
    widen_pairs<T>(d, load_bytes(Repartition<uint16_t, D>(), address), a, b);
  } else {
    a = load_as<T>(d, address);
    b = load_as<T>(d, address + Lanes(d) * sizeof(T));
  }
}

}  // namespace onepass::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
