// Four vectors at a time between memory of any dtype and registers. The dtypes are branches that
// always go the same way, so they do not multiply the loops.
#if defined(ONEPASS_CPU_STEPS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ONEPASS_CPU_STEPS_INL_H
#undef ONEPASS_CPU_STEPS_INL_H
#else
#define ONEPASS_CPU_STEPS_INL_H
#endif

#include "cpu/map.h"
#include "cpu/stored-inl.h"

HWY_BEFORE_NAMESPACE();
namespace onepass::cpu::HWY_NAMESPACE {

template <class T, class D>
HWY_INLINE void load_four(D d, const std::byte* at, Vec<D>& a, Vec<D>& b, Vec<D>& c, Vec<D>& e) {
  const size_t bytes = Lanes(d) * sizeof(T);
  a = load_as<T>(d, at);
  b = load_as<T>(d, at + bytes);
  c = load_as<T>(d, at + 2 * bytes);
  e = load_as<T>(d, at + 3 * bytes);
}

template <class D>
HWY_INLINE void load_step(D d, DType dtype, const std::byte* at, Vec<D>& a, Vec<D>& b, Vec<D>& c,
                          Vec<D>& e) {
  if (dtype == dtype_of<TFromD<D>>()) return load_four<TFromD<D>>(d, at, a, b, c, e);
  if (dtype == DType::bfloat16) return load_four<BFloat16>(d, at, a, b, c, e);
  if (dtype == DType::float16) return load_four<Float16>(d, at, a, b, c, e);
  load_four<float>(d, at, a, b, c, e);
}

// Doubles reach 16 bits by way of float32, as they do in PyTorch.
template <bool stream, class D>
HWY_INLINE void store_narrow(D d, DType dtype, std::byte* at, Vec<D> a, Vec<D> b, Vec<D> c,
                             Vec<D> e) {
  const size_t bytes = Lanes(d) * sizeof(float);
  if (dtype == DType::float32) {
    store_bytes<stream>(d, a, at);
    store_bytes<stream>(d, b, at + bytes);
    store_bytes<stream>(d, c, at + 2 * bytes);
    store_bytes<stream>(d, e, at + 3 * bytes);
  } else if (dtype == DType::bfloat16) {
    const Repartition<hwy::bfloat16_t, D> both;
    store_bytes<stream>(both, OrderedDemote2To(both, a, b), at);
    store_bytes<stream>(both, OrderedDemote2To(both, c, e), at + bytes);
  } else {
    const Rebind<hwy::float16_t, D> half;
    const Repartition<hwy::float16_t, D> both;
    store_bytes<stream>(both, Combine(both, DemoteTo(half, b), DemoteTo(half, a)), at);
    store_bytes<stream>(both, Combine(both, DemoteTo(half, e), DemoteTo(half, c)), at + bytes);
  }
}

template <bool stream, class D>
HWY_INLINE void store_step(D d, DType dtype, std::byte* at, Vec<D> a, Vec<D> b, Vec<D> c,
                           Vec<D> e) {
  if constexpr (sizeof(TFromD<D>) == 4) {
    store_narrow<stream>(d, dtype, at, a, b, c, e);
  } else if (dtype == DType::float64) {
    const size_t bytes = Lanes(d) * sizeof(double);
    store_bytes<stream>(d, a, at);
    store_bytes<stream>(d, b, at + bytes);
    store_bytes<stream>(d, c, at + 2 * bytes);
    store_bytes<stream>(d, e, at + 3 * bytes);
  } else {
    const Rebind<float, D> df;
    // Only whole vectors of 16 bytes or more can be streamed.
    constexpr bool can_stream = stream && !HWY_HAVE_SCALABLE && df.MaxBytes() >= 16;
    store_narrow<can_stream>(df, dtype, at, DemoteTo(df, a), DemoteTo(df, b), DemoteTo(df, c),
                             DemoteTo(df, e));
  }
}

template <class D>
HWY_INLINE void store_step(D d, const Sink& out, std::byte* at, Vec<D> a, Vec<D> b, Vec<D> c,
                           Vec<D> e) {
  if (out.stream) return store_step<true>(d, out.dtype, at, a, b, c, e);
  store_step<false>(d, out.dtype, at, a, b, c, e);
}

}  // namespace onepass::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
