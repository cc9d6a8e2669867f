// The formulas of a RowTask, over a CPU vector or a GPU lane V. Included after logsumexp-inl.h.
//
// A row's state extends the running logsumexp. With d = (x - shift) * scale / ln 2 and e = 2^d:
//   sum     of e; of y * e if weighted; of x * y or y for the gradients of softmax
//   moment  of e * d, for the entropy
//   total   of y * x, and
//   weight  of y, for label smoothing.
// Padding is x = -inf with y = 0. Where a family has no y, y is 1.

// So that 0 times it is 0.
template <class V>
ONEPASS_LANES_FN V finite_below(V x) {
  return Max(x, splat<V>(-largest<Lane<V>>));
}

template <class V>
ONEPASS_LANES_FN V projected(const RowOptions& options, V x, V y) {
  return options.logarithm ? y : weighted(x, y);
}

// What counts towards the shift. A weight of 0 hides even NaN.
template <RowFamily family, class V>
ONEPASS_LANES_FN V visible(V x, [[maybe_unused]] V y) {
  if constexpr (family != RowFamily::weigh) return x;
  return IfThenElse(Eq(y, splat<V>(0)), splat<V>(-infinity<Lane<V>>), x);
}

// Calls `body` with a constant: 0 for a token's sum alone, 1 with its moment, 2 with everything.
template <RowFamily family, class Body>
ONEPASS_LANES_FN void with_detail(const RowOptions& options, const Body& body) {
  if constexpr (family == RowFamily::token) {
    if (options.total) return body(std::integral_constant<int, 2>{});
    if (options.entropy) return body(std::integral_constant<int, 1>{});
  }
  body(std::integral_constant<int, 0>{});
}

template <RowFamily family, int detail, class V>
ONEPASS_LANES_FN void add_to_row(const RowOptions& options, V scale, V x, V y, V shift, V& sum,
                                 V& moment, V& total, V& weight) {
  if constexpr (family == RowFamily::normalize) {
    sum = Add(sum, term(x, shift));
  } else if constexpr (family == RowFamily::project) {
    sum = Add(sum, projected(options, x, y));
  } else if constexpr (family == RowFamily::weigh) {
    sum = MulAdd(y, term(visible<family>(x, y), shift), sum);
  } else {
    const V d = Mul(Sub(x, shift), in_bits(scale));
    const V e = quick_exp2(d);
    sum = Add(sum, e);
    if constexpr (detail >= 1) moment = MulAdd(e, finite_below(d), moment);
    if constexpr (detail >= 2) {
      total = Add(total, weighted(x, y));
      weight = Add(weight, y);
    }
  }
}

// Restates sum and moment for a shift that is no lower.
template <RowFamily family, class V>
ONEPASS_LANES_FN void move_shift(V scale, V from, V to, V& sum, V& moment) {
  if constexpr (family == RowFamily::token) {
    const V d = Mul(Sub(from, to), in_bits(scale));
    const V factor = quick_exp2(d);
    sum = Mul(sum, factor);
    moment = MulAdd(sum, finite_below(d), Mul(moment, factor));
  } else if constexpr (has_shift(family)) {
    sum = Mul(sum, term(from, to));
  }
}

// Calls put(plane, value) for the numbers of a row of the family `weigh`.
template <class V, class Put>
ONEPASS_LANES_FN void put_weighted(const RowOptions& options, V shift, V sum, const Put& put) {
  const V zero = splat<V>(0);
  put(0, Add(shift, log_of(options.sign ? Abs(sum) : sum)));
  put(1, IfThenElse(Lt(sum, zero), splat<V>(-1), IfThenElse(Lt(zero, sum), splat<V>(1), sum)));
}

// NaN for a row that holds +inf.
template <class V>
ONEPASS_LANES_FN V log_of_sum(V sum) {
  return MulAdd(sum, splat<V>(0), quick_log(sum));
}

// The same for the family `token`. `chosen` is the label's logit.
template <class V, class Put>
ONEPASS_LANES_FN void put_token(const RowOptions& options, V scale, V chosen, V shift, V sum,
                                V moment, V total, V weight, const Put& put) {
  const V zero = splat<V>(0);
  const V log_sum = log_of_sum(sum);
  put(token_logprob, Sub(Mul(Sub(chosen, shift), scale), log_sum));
  if (options.planes == 1) return;
  put(token_entropy, options.entropy ? Sub(log_sum, Div(moment, in_bits(sum))) : zero);
  put(token_total,
      options.total ? Sub(Mul(Sub(total, Mul(weight, shift)), scale), Mul(weight, log_sum)) : zero);
  put(token_shift, shift);
  put(token_log_sum, log_sum);
  put(token_weight, weight);
}

// Turns terms into a softmax or, with a `given` gradient, into the gradient of logsumexp.
template <class V>
ONEPASS_LANES_FN V factor_of_terms(const RowOptions& options, V sum, V given) {
  if (options.given_planes == 0) return softmax_factor(sum);
  const V zero = splat<V>(0);
  return IfThenElse(Eq(sum, zero), zero, Mul(given, quick_reciprocal(sum)));
}

// The constants that write_to_row needs; `peak` is added at the label. number(plane) and
// given(plane) read the row's numbers.
template <RowFamily family, class V, class Number, class Given>
ONEPASS_LANES_FN void prepare_row(const RowOptions& options, V scale, V sum, const Number& number,
                                  const Given& given, V& shift, V& offset, V& a, V& b, V& c,
                                  V& peak) {
  const V zero = splat<V>(0);
  offset = a = b = c = peak = zero;
  if constexpr (family == RowFamily::project) {
    offset = sum;
  } else if constexpr (family == RowFamily::normalize) {
    if (options.logarithm) {
      offset = log_of_sum(sum);
    } else {
      a = factor_of_terms(options, sum, options.given_planes > 0 ? given(0) : zero);
    }
  } else {
    const auto upstream = [&](int plane) ONEPASS_LANES_LAMBDA {
      return plane < options.given_planes ? Mul(given(plane), scale) : zero;
    };
    shift = number(token_shift);
    offset = number(token_log_sum);
    peak = upstream(token_logprob);
    b = Neg(upstream(token_entropy));
    c = upstream(token_total);
    a = Sub(Sub(Mul(b, number(token_entropy)), peak), Mul(c, number(token_weight)));
  }
}

template <RowFamily family, class V>
ONEPASS_LANES_FN V write_to_row(bool logarithm, V scale, V x, V y, V shift, V offset, V a, V b,
                                V c) {
  if constexpr (family == RowFamily::normalize) {
    return logarithm ? Sub(Sub(x, shift), offset) : Mul(term(x, shift), a);
  } else if constexpr (family == RowFamily::project) {
    return logarithm ? Sub(y, Mul(quick_exp(x), offset)) : Mul(x, Sub(y, offset));
  } else {
    const V logprob = MulAdd(Sub(x, shift), scale, Neg(offset));
    const V p = quick_exp(logprob);
    return MulAdd(Mul(p, finite_below(logprob)), b, MulAdd(p, a, Mul(c, y)));
  }
}
