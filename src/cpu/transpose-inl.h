// Transposes a small matrix in the first cache, so that vectors can run along its longer side.
#if defined(ONEPASS_CPU_TRANSPOSE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ONEPASS_CPU_TRANSPOSE_INL_H
#undef ONEPASS_CPU_TRANSPOSE_INL_H
#else
#define ONEPASS_CPU_TRANSPOSE_INL_H
#endif

#include "cpu/stored-inl.h"

HWY_BEFORE_NAMESPACE();
namespace onepass::cpu::HWY_NAMESPACE {

// Shuffles are cheap only within 16 bytes, so the loads do the work of placing those blocks.
template <class F>
using BlockTag = std::conditional_t<HWY_HAVE_SCALABLE, Full128<F>, Tag<F>>;

// Block b of the result comes from `step` * b bytes further on.
template <class D>
HWY_INLINE Vec<D> load_blocks(D d, const std::byte* from, int64_t step) {
  if constexpr (D().MaxBytes() <= 16) {
    return load_bytes(d, from);
  } else {
    const Half<D> half;
    constexpr int64_t blocks = Half<D>().MaxBytes() / 16;
    return Combine(d, load_blocks(half, from + blocks * step, step), load_blocks(half, from, step));
  }
}

// to[column * pitch + row] = from[row * columns + column], widened. It reads and writes as if the
// rows were rounded up to whole vectors, and reads up to 15 bytes past the last of them. Two
// 16-bit elements travel as one lane.
template <class T>
HWY_NOINLINE void transpose(const std::byte* from, int64_t rows, int64_t columns, Wide<T>* to,
                            int64_t pitch) {
  using F = Wide<T>;
  const BlockTag<F> d;
  using V = Vec<decltype(d)>;
  constexpr int64_t per_lane = sizeof(F) / sizeof(T);
  const int64_t row_bytes = columns * sizeof(T);
  const int64_t step = 16 / sizeof(F) * row_bytes;
  for (int64_t row = 0; row < rows; row += static_cast<int64_t>(Lanes(d))) {
    const std::byte* source = from + row * row_bytes;
    F* target = to + row;
    int64_t left = columns;
    // Stores the next lane of each row, and returns whether more are wanted.
    const auto put = [&](V lanes) HWY_ATTR {
      if constexpr (per_lane == 2) {
        V odd;
        widen_pairs<T>(d, BitCast(Repartition<uint16_t, decltype(d)>(), lanes), lanes, odd);
        if (left > 1) StoreU(odd, d, target + pitch);
      }
      StoreU(lanes, d, target);
      target += per_lane * pitch;
      return (left -= per_lane) > 0;
    };
    if (row_bytes == sizeof(F)) {
      put(load_bytes(d, source));
    } else if (row_bytes == 2 * sizeof(F)) {
      const V low = load_bytes(d, source), high = load_bytes(d, source + Lanes(d) * sizeof(F));
      put(ConcatEven(d, high, low));
      put(ConcatOdd(d, high, low));
    }
    for (const std::byte* const end = source + row_bytes; source < end && left > 0; source += 16) {
      const V a = load_blocks(d, source, step), b = load_blocks(d, source + row_bytes, step);
      if constexpr (sizeof(F) == 8) {
        if (put(InterleaveLower(d, a, b))) put(InterleaveUpper(d, a, b));
      } else {
        const V c = load_blocks(d, source + 2 * row_bytes, step),
                e = load_blocks(d, source + 3 * row_bytes, step);
        const V low_ac = InterleaveLower(d, a, c), low_be = InterleaveLower(d, b, e);
        if (!put(InterleaveLower(d, low_ac, low_be)) || !put(InterleaveUpper(d, low_ac, low_be)))
          break;
        const V high_ac = InterleaveUpper(d, a, c), high_be = InterleaveUpper(d, b, e);
        if (put(InterleaveLower(d, high_ac, high_be))) put(InterleaveUpper(d, high_ac, high_be));
      }
    }
  }
}

}  // namespace onepass::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
