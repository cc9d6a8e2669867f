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
// These need it,
#include "cpu/functions-inl.h"
// and these need them.
#include "math/chain-inl.h"
#include "math/elementwise-inl.h"
#include "math/logsumexp-inl.h"
#include "math/rows-inl.h"
#include "math/segments-inl.h"

}  // namespace onepass::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
