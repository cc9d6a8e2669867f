// A branchless power of 2 for the terms of sums, for lanes without an instruction for it. Included
// like elementwise-inl.h; it needs clamp_keeping_nan, and shift_bits_left on a number's bits.

template <class V, class... Rest>
ONEPASS_LANES_FN V polynomial(V x, V highest, double next, Rest... rest) {
  const V sum = MulAdd(highest, x, splat<V>(static_cast<Lane<V>>(next)));
  if constexpr (sizeof...(rest) == 0) {
    return sum;
  } else {
    return polynomial(x, sum, rest...);
  }
}

// Adding this rounds to a whole number, and leaves it as a biased exponent in the low bits.
template <class F>
inline constexpr F exponent_rounder =
    static_cast<F>((int64_t{3} << (std::numeric_limits<F>::digits - 2)) +
                   std::numeric_limits<F>::max_exponent - 1);

// 2^n * 2^f with n whole. The clamp lands on the exponent fields of 0 and of infinity.
template <class V>
ONEPASS_LANES_FN V polynomial_exp2(V x) {
  using F = Lane<V>;
  constexpr int fraction_bits = std::numeric_limits<F>::digits - 1;
  constexpr int bias = std::numeric_limits<F>::max_exponent - 1;
  const V rounder = splat<V>(exponent_rounder<F>);
  const V y = clamp_keeping_nan(x, splat<V>(-bias), splat<V>(bias + 1));
  const V rounded = Add(y, rounder);
  const V f = Sub(y, Sub(rounded, rounder));
  const V power = shift_bits_left<fraction_bits>(rounded);
  // Fits of 2^f for |f| <= 1/2 that are exact at 0; their errors are 9e-8 and 1e-17.
  if constexpr (sizeof(F) == 4) {
    return Mul(power, polynomial(f, splat<V>(0.00132647288), 0.00967151264, 0.0555073374,
                                 0.240222421, 0.693146978, 1.0));
  } else {
    return Mul(power,
               polynomial(f, splat<V>(4.4549605981865186e-10), 7.072585949269223e-09,
                          1.0178062445845774e-07, 1.321544258792169e-06, 1.525273382983612e-05,
                          0.0001540353044173605, 0.0013333558146416936, 0.009618129107606888,
                          0.0555041086648216, 0.24022650695910097, 0.6931471805599453, 1.0));
  }
}
