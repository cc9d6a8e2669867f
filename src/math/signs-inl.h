// Compression with error feedback, and 1-bit Adam, on float32 lanes. Included like
// elementwise-inl.h, by the kernels that need it.
//
// One bit cannot say 0, so a weight that has never had a gradient would wander. Such a weight is
// *asleep*, which a variance of 0 marks on all ranks. It stays out of the scale and carries no
// error, and its sign is a vote instead: negative to wake up.

inline constexpr float least_variance = std::numeric_limits<float>::min();

template <class V>
ONEPASS_LANES_FN auto is_finite(V x) {
  return Lt(Abs(x), splat<V>(infinity<float>));
}

template <class V>
ONEPASS_LANES_FN auto is_asleep(V variance) {
  return Eq(variance, splat<V>(0));
}

// The next values c, from the last ones and the scale with which their signs were sent.
template <class V>
ONEPASS_LANES_FN V feed_back(V x, V last, V scale) {
  const V sent = IfThenElse(Lt(last, splat<V>(0)), Neg(scale), scale);
  return Add(x, IfThenElse(is_finite(scale), Sub(last, sent), splat<V>(0)));
}

// The same where weights may be asleep. Returns the values whose signs are sent.
template <class V>
ONEPASS_LANES_FN V feed_back_awake(V x, V variance, V& carried, V scale) {
  carried = IfThenElse(is_asleep(variance), Mul(x, splat<V>(0)), feed_back(x, carried, scale));
  return IfThenElse(is_asleep(variance), x, carried);
}

template <class V, class Mask>
ONEPASS_LANES_FN V add_sign(V sum, Mask plus, V scale) {
  return Add(sum, IfThenElse(plus, scale, Neg(scale)));
}

// Votes start at 0, and one rank is enough to wake a weight.
template <class V, class Mask>
ONEPASS_LANES_FN V add_vote(V votes, Mask plus) {
  return IfThenElse(plus, votes, splat<V>(-1));
}

// `vote` for a weight that is asleep, but never in place of an infinity or a NaN.
template <class V>
ONEPASS_LANES_FN V vote_or(V vote, V x, V variance) {
  return IfThenElse(And(is_asleep(variance), is_finite(x)), vote, x);
}

// Squares leave the range of float32 long before their root does. If the sum of `count` of them has
// come near either end, this is the factor with which to add them again; else it is 1.
ONEPASS_LANES_FN float rescaling_for(float sum, float count) {
  return sum > largest<float> ? 0x1p-90F : sum < count * 0x1p-100F ? 0x1p90F : 1.0F;
}

template <class V>
ONEPASS_LANES_FN V add_square(V x, V weight, V sum) {
  return MulAdd(Mul(x, weight), x, sum);
}

// An error can lift a scale a little past the range of the dtype that the input had.
ONEPASS_LANES_FN float saturate(float scale, float limit) {
  return scale > limit && scale <= largest<float> ? limit : scale;
}

// Adam's denominator. A weight that woke after the warm-up has no frozen variance. Each rank keeps
// the negated, decaying peak of its squared gradients instead, which has no bias to correct.
template <class V>
ONEPASS_LANES_FN V size_for(const MomentumRates& rates, V variance) {
  const V square = Max(Mul(variance, splat<V>(rates.correction)), Neg(variance));
  return Add(Sqrt(Min(square, splat<V>(largest<float>))), splat<V>(rates.eps));
}

// The step that this rank's gradient asks for, in units of the learning rate. Steps are compressed,
// not momenta: they are of one size, so that one scale suits them all. `share` is 1 / ranks, by
// which the variance of the ranks' mean is less than that of one.
template <class V>
ONEPASS_LANES_FN V propose_step(const MomentumRates& rates, float share, V grad, V mean,
                                V& variance) {
  // About the longest step of exact Adam. A variance that was frozen too low would allow any.
  constexpr float longest = 3;
  // Noise peaks at two to three standard deviations.
  constexpr float variance_per_peak = 0.25F;
  const V fresh =
      Min(Mul(Mul(grad, splat<V>(share * variance_per_peak)), grad), splat<V>(largest<float>));
  const V peak = Max(Max(Mul(variance, splat<V>(-rates.beta2)), fresh), splat<V>(least_variance));
  variance = IfThenElse(And(Lt(variance, splat<V>(0)), is_finite(grad)), Neg(peak), variance);
  const V next = MulAdd(mean, splat<V>(rates.beta1), Mul(grad, splat<V>(rates.rest1)));
  const V step =
      Max(Min(Div(next, size_for(rates, variance)), splat<V>(longest)), splat<V>(-longest));
  return vote_or(Neg(Abs(grad)), IfThenElse(is_finite(grad), step, grad), variance);
}

// Takes the step that the ranks have agreed on, which also becomes the momentum. There are no
// multiply-adds, so that ranks with and without that instruction keep the same weights.
template <class V, class Mask>
ONEPASS_LANES_FN void take_step(const MomentumRates& rates, Mask plus, V scale, V& weight, V& mean,
                                V& variance) {
  const V zero = splat<V>(0);
  const auto counts = is_finite(scale);
  const V step = IfThenElse(is_asleep(variance), zero, add_sign(zero, plus, scale));
  const V moved = Sub(Mul(weight, splat<V>(rates.kept)), Mul(step, splat<V>(rates.step)));
  weight = IfThenElse(counts, moved, weight);
  mean = IfThenElse(counts, Mul(step, size_for(rates, variance)), mean);
  const auto wakes = And(And(is_asleep(variance), Not(plus)), counts);
  variance = IfThenElse(wakes, splat<V>(-least_variance), variance);
}
