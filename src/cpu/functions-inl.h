// The exponentials, logarithms and tanh that src/math asks of its lanes. Included by lanes-inl.h,
// inside its namespace.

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
