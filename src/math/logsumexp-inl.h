// The running logsumexp, over a CPU vector or a GPU lane V. Included like elementwise-inl.h; it
// needs quick_exp2 (arguments up to 0, +inf and NaN) and, for 0, 1 and above, and NaN, quick_log
// and quick_reciprocal.
//
// The state of some values x is a pair: `shift`, their maximum held within the finite numbers, and
// `sum`, that of exp(x - shift). No values at all are (-largest, 0). Because the shift is finite,
// the special cases need no branch: -inf adds 0, +inf makes the sum +inf, and NaN makes it NaN.

template <class V>
ONEPASS_LANES_FN V in_bits(V x) {
  return Mul(x, splat<V>(std::numbers::log2e_v<Lane<V>>));
}

template <class V>
ONEPASS_LANES_FN V quick_exp(V x) {
  return quick_exp2(in_bits(x));
}

template <class V>
ONEPASS_LANES_FN V shift_for(V maximum) {
  return Max(Min(maximum, splat<V>(largest<Lane<V>>)), splat<V>(-largest<Lane<V>>));
}

template <class V>
ONEPASS_LANES_FN V term(V x, V shift) {
  return quick_exp(Sub(x, shift));
}

// Prepares a state for more values, none of them above `maximum`.
template <class V>
ONEPASS_LANES_FN void raise_shift(V& shift, V& sum, V maximum) {
  const V raised = shift_for(Max(shift, maximum));
  sum = Mul(sum, term(shift, raised));
  shift = raised;
}

template <class V>
ONEPASS_LANES_FN void merge_state(V& shift, V& sum, V other_shift, V other_sum) {
  raise_shift(shift, sum, other_shift);
  sum = MulAdd(other_sum, term(other_shift, shift), sum);
}

template <class V>
ONEPASS_LANES_FN V logsumexp_of(V shift, V sum) {
  return Add(shift, quick_log(sum));
}

// Turns terms into a softmax. The added 0 * sum makes all of a group NaN if it holds +inf.
template <class V>
ONEPASS_LANES_FN V softmax_factor(V sum) {
  return MulAdd(sum, splat<V>(0), quick_reciprocal(sum));
}
