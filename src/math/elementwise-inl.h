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
  } else {
    return a;
  }
}

template <Formula formula>
using FormulaTag = std::integral_constant<Formula, formula>;

// Calls `body` with the tag of a formula that has `arity` operands.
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
