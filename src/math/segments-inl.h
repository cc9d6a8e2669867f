// The formulas of a SegmentTask, over a CPU vector or a GPU lane V. Included after rows-inl.h.

// What an entry adds to its group's sum.
template <RowFamily family, class V>
ONEPASS_LANES_FN V term_of(const RowOptions& options, V x, V y, V shift) {
  if constexpr (family == RowFamily::normalize) return term(x, shift);
  return projected(options, x, y);
}

// An entry's result, from the state of its group.
template <RowFamily family, class V>
ONEPASS_LANES_FN V result_of(const RowOptions& options, V x, V y, V shift, V sum, V given) {
  const V one = splat<V>(1);
  const auto number = [&](int) ONEPASS_LANES_LAMBDA { return given; };
  V offset, a, b, c, peak;
  prepare_row<family>(options, one, sum, number, number, shift, offset, a, b, c, peak);
  return write_to_row<family>(options.logarithm, one, x, y, shift, offset, a, b, c);
}

template <RowFamily family, class V>
ONEPASS_LANES_FN V total_of([[maybe_unused]] V shift, V sum) {
  if constexpr (family == RowFamily::normalize) return logsumexp_of(shift, sum);
  return sum;
}

// Calls `body` with options that the compiler can see.
template <RowFamily family, class Body>
ONEPASS_LANES_FN void with_fixed_options(const RowOptions& options, const Body& body) {
  if (options.logarithm) return body(RowOptions{.logarithm = true});
  if constexpr (family == RowFamily::normalize) {
    if (options.given_planes > 0) return body(RowOptions{.given_planes = 1});
  }
  body(RowOptions{});
}

// A table adds whole numbers, whose sum is the same in any order. One pass finds each group's
// `top`, the maximum of these, or NaN if any is, or -inf if there are none.
template <RowFamily family, class V>
ONEPASS_LANES_FN V height_of(const RowOptions& options, V x, V y) {
  if constexpr (family == RowFamily::normalize) return x;
  return Abs(projected(options, x, y));
}

// The next adds these, cut to whole numbers. `dither`, spread evenly from 0 to 1 over the entries,
// makes the cuts cancel, so that a sum does not drift with its length.
template <RowFamily family, class V>
ONEPASS_LANES_FN V units_of(const RowOptions& options, V x, V y, V top, V unit, V dither) {
  const V zero = splat<V>(0);
  V share = term_of<family>(options, x, y, shift_for(top));
  if constexpr (family == RowFamily::project) share = Div(share, top);
  const V units = MulAdd(share, unit, IfThenElse(Lt(share, zero), Neg(dither), dither));
  return IfThenElse(Lt(Abs(share), splat<V>(2)), units, zero);
}

// The sum of a group's state, whose shift is shift_for(top).
template <RowFamily family, class V>
ONEPASS_LANES_FN V sum_from_units(V units, V top, V unit) {
  const V zero = splat<V>(0);
  const V shares = Div(units, unit);
  if constexpr (family == RowFamily::project)
    return IfThenElse(Lt(top, zero), zero, Mul(shares, top));
  return IfThenElse(Lt(top, splat<V>(infinity<Lane<V>>)), shares, top);
}
