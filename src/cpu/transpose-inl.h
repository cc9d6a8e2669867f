// Transposes a small matrix in the first cache, so that vectors can run along its longer side.
#if defined(ONEPASS_CPU_TRANSPOSE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ONEPASS_CPU_TRANSPOSE_INL_H
#undef ONEPASS_CPU_TRANSPOSE_INL_H
#else
#define ONEPASS_CPU_TRANSPOSE_INL_H
#endif

#include "cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace onepass::cpu::HWY_NAMESPACE {

// Shuffles are cheap only within 16 bytes, so the loads do the work of placing those blocks.
template <class F>
using BlockTag = std::conditional_t<HWY_HAVE_SCALABLE, Full128<F>, Tag<F>>;

// Block b of the result comes from `step` * b elements further on.
template <class D>
HWY_INLINE Vec<D> load_blocks(D d, const TFromD<D>* from, int64_t step) {
  if constexpr (D().MaxBytes() <= 16) {
    return LoadU(d, from);
  } else {
    const Half<D> half;
    constexpr int64_t blocks = Half<D>().MaxBytes() / 16;
    return Combine(d, load_blocks(half, from + blocks * step, step), load_blocks(half, from, step));
  }
}

// to[column * to_pitch + row] = from[row * columns + column]. It reads and writes as if the rows
// were rounded up to whole vectors, and reads up to three elements past the last of them.
template <class F>
HWY_NOINLINE void transpose(const F* from, int64_t rows, int64_t columns, F* to, int64_t to_pitch) {
  const BlockTag<F> d;
  constexpr int64_t side = 16 / sizeof(F);
  const int64_t step = side * columns;
  for (int64_t row = 0; row < rows; row += static_cast<int64_t>(Lanes(d))) {
    for (int64_t column = 0; column < columns; column += side) {
      const F* const source = from + row * columns + column;
      F* const target = to + column * to_pitch + row;
      const int64_t left = columns - column;
      const auto a = load_blocks(d, source, step);
      const auto b = load_blocks(d, source + columns, step);
      if constexpr (side == 2) {
        StoreU(InterleaveLower(d, a, b), d, target);
        if (left > 1) StoreU(InterleaveUpper(d, a, b), d, target + to_pitch);
      } else {
        const auto c = load_blocks(d, source + 2 * columns, step);
        const auto e = load_blocks(d, source + 3 * columns, step);
        const auto low_ac = InterleaveLower(d, a, c), low_be = InterleaveLower(d, b, e);
        StoreU(InterleaveLower(d, low_ac, low_be), d, target);
        if (left > 1) StoreU(InterleaveUpper(d, low_ac, low_be), d, target + to_pitch);
        if (left <= 2) continue;
        const auto high_ac = InterleaveUpper(d, a, c), high_be = InterleaveUpper(d, b, e);
        StoreU(InterleaveLower(d, high_ac, high_be), d, target + 2 * to_pitch);
        if (left > 3) StoreU(InterleaveUpper(d, high_ac, high_be), d, target + 3 * to_pitch);
      }
    }
  }
}

}  // namespace onepass::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
