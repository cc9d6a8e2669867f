// One step of Adam on float32 lanes. Included like elementwise-inl.h.

template <class V>
ONEPASS_LANES_FN void adam_update(const AdamRates& rates, V grad, V& weight, V& mean, V& square) {
  const auto times = [](V x, float factor)
                         ONEPASS_LANES_LAMBDA { return Mul(x, splat<V>(factor)); };
  grad = times(grad, rates.grad);
  if (rates.coupled != 0) grad = MulAdd(weight, splat<V>(rates.coupled), grad);
  mean = MulAdd(mean, splat<V>(rates.beta1), times(grad, rates.rest1));
  // Without gradients it would stay among the subnormals for ever, which slow many processors down.
  mean = IfThenElse(Lt(Abs(mean), splat<V>(std::numeric_limits<float>::min())), splat<V>(0), mean);
  square = MulAdd(times(grad, rates.rest2), grad, times(square, rates.beta2));
  const V size = MulAdd(Sqrt(square), splat<V>(rates.root_correction), splat<V>(rates.eps));
  weight = MulAdd(Div(mean, size), splat<V>(-rates.step), times(weight, rates.kept));
}
