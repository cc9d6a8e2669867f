// The elementwise formulas, over a CPU vector or a GPU lane V. A back end includes this inside its
// namespace, after its lane operations (Highway's names), ONEPASS_LANES_FN, Lane<V>, splat<V>, and
// exp_of, log_of and tanh_of for the whole domain.

template <class V>
ONEPASS_LANES_FN V sigmoid_of(V x) {
  // exp(-|x|) cannot overflow, so results near 0 keep their precision down to the subnormals.
  const V one = splat<V>(1);
  const V small = exp_of(Neg(Abs(x)));
  return Div(IfThenElse(Lt(x, splat<V>(0)), small, one), Add(one, small));
}

// A weight of 0 hides even NaN.
template <class V>
ONEPASS_LANES_FN V weighted(V x, V weight) {
  return IfThenElse(Eq(weight, splat<V>(0)), splat<V>(0), Mul(x, weight));
}

template <class V>
ONEPASS_LANES_FN auto is_whole(V size) {
  // Adding this rounds to a whole number, and all numbers from here on are whole.
  const V rounder = splat<V>(1 / std::numeric_limits<Lane<V>>::epsilon());
  return Or(Lt(rounder, size), Eq(Sub(Add(size, rounder), rounder), size));
}

// The special values are those of C's pow. The error grows with the size of b * log(a).
template <class V>
ONEPASS_LANES_FN V power_of(V a, V b) {
  const V zero = splat<V>(0), one = splat<V>(1);
  const V logarithm = log_of(Abs(a));
  const auto is_one = Or(Or(Eq(b, zero), Eq(a, one)), And(Eq(logarithm, zero), Not(IsNaN(b))));
  const V size = IfThenElse(is_one, one, exp_of(Mul(b, logarithm)));
  const auto whole = is_whole(Abs(b));
  const auto odd = And(whole, Not(is_whole(Mul(Abs(b), splat<V>(0.5)))));
  const auto finite_negative = And(Lt(a, zero), Lt(splat<V>(-infinity<Lane<V>>), a));
  return IfThenElse(And(finite_negative, Not(whole)), splat<V>(not_a_number<Lane<V>>),
                    IfThenElse(odd, CopySign(size, a), size));
}

// Comparisons and not Min and Max, whose results for NaN and for zeros differ between machines.
template <Formula formula, class V>
ONEPASS_LANES_FN V evaluate(V a, [[maybe_unused]] V b) {
  if constexpr (formula == Formula::exp) {
    return exp_of(a);
  } else if constexpr (formula == Formula::log) {
    return log_of(a);
  } else if constexpr (formula == Formula::tanh) {
    return tanh_of(a);
  } else if constexpr (formula == Formula::sigmoid) {
    return sigmoid_of(a);
  } else if constexpr (formula == Formula::add) {
    return Add(a, b);
  } else if constexpr (formula == Formula::subtract) {
    return Sub(a, b);
  } else if constexpr (formula == Formula::multiply) {
    return Mul(a, b);
  } else if constexpr (formula == Formula::divide) {
    return Div(a, b);
  } else if constexpr (formula == Formula::minimum) {
    return IfThenElse(Or(Lt(a, b), IsNaN(a)), a, b);
  } else if constexpr (formula == Formula::maximum) {
    return IfThenElse(Or(Lt(b, a), IsNaN(a)), a, b);
  } else if constexpr (formula == Formula::relu) {
    const V zero = splat<V>(0);
    return IfThenElse(Lt(a, zero), zero, IfThenElse(Lt(b, a), b, a));
  } else if constexpr (formula == Formula::sqrt) {
    return Sqrt(a);
  } else if constexpr (formula == Formula::power) {
    return power_of(a, b);
  } else if constexpr (formula == Formula::exceeds) {
    return IfThenElse(Or(Lt(a, b), Eq(a, b)), splat<V>(0), splat<V>(1));
  } else if constexpr (formula == Formula::portion) {
    return IfThenElse(Lt(a, b), splat<V>(0), IfThenElse(Eq(a, b), splat<V>(0.5), splat<V>(1)));
  } else if constexpr (formula == Formula::gate) {
    return weighted(a, b);
  } else {
    return a;
  }
}

template <Formula formula>
using FormulaTag = std::integral_constant<Formula, formula>;

// Calls `body` with the tag of a MapTask's formula that has `arity` operands.
template <int arity, class Body>
ONEPASS_LANES_FN void with_formula(Formula formula, const Body& body) {
  if constexpr (arity == 1) {
    switch (formula) {
      case Formula::exp: return body(FormulaTag<Formula::exp>{});
      case Formula::log: return body(FormulaTag<Formula::log>{});
      case Formula::tanh: return body(FormulaTag<Formula::tanh>{});
      case Formula::sigmoid: return body(FormulaTag<Formula::sigmoid>{});
      default: return body(FormulaTag<Formula::identity>{});
    }
  } else {
    switch (formula) {
      case Formula::add: return body(FormulaTag<Formula::add>{});
      case Formula::subtract: return body(FormulaTag<Formula::subtract>{});
      case Formula::multiply: return body(FormulaTag<Formula::multiply>{});
      case Formula::divide: return body(FormulaTag<Formula::divide>{});
      case Formula::minimum: return body(FormulaTag<Formula::minimum>{});
      case Formula::maximum: return body(FormulaTag<Formula::maximum>{});
      default: return body(FormulaTag<Formula::relu>{});
    }
  }
}
