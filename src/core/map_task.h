// One elementwise formula, as a back end runs it.
#pragma once

#include "core/base.h"
#include "onepass/chain.hpp"

namespace onepass {

constexpr int arity_of(Formula formula) {
  return formula == Formula::constant ? 0 : formula < Formula::add ? 1 : 2;
}

// Whether a MapTask can have the formula. The others run in chains only.
constexpr bool has_map(Formula formula) {
  return formula != Formula::constant && formula != Formula::sqrt && formula <= Formula::relu;
}

// An array, or `number` where the array has no data.
struct MapInput {
  View array;
  double number = 0;
};

// out[i] = formula(inputs[0][i], inputs[1][i]), where i is a row-major position in each view.
struct MapTask {
  Formula formula;
  DType precision;  // Only on the CPU may an input, of a single element, be wider than this.
  MapInput inputs[2];
  View out;
  // Set if an input's fastest axis is not that of `out`. The views then are not merged: all have
  // one shape, which ends with that axis and the fastest of `out`.
  bool crossed = false;
  // Set if `out` is a tile of an array that is too large for the caches.
  bool part_of_large = false;
};

template <class Body>
void for_each_view(std::span<MapInput> inputs, std::span<View> outs, const Body& body) {
  for (MapInput& input : inputs) {
    if (input.array.data != nullptr) body(input.array);
  }
  for (View& out : outs) body(out);
}

// To be planned.
inline MapTask converting(const View& from, const View& to) {
  return {Formula::identity, std::max({from.dtype, to.dtype, DType::float32}), {{from}, {}}, to};
}

// `out` is merged.
inline MapTask filling(double value, const View& out) {
  return {Formula::identity, std::max(out.dtype, DType::float32), {{{}, value}, {}}, out};
}

}  // namespace onepass
