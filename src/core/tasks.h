// What `ops` asks of a back end. Tasks are valid and not empty, and their views are merged.
#pragma once

#include "core/base.h"
#include "core/row_task.h"
#include "core/segment_task.h"

namespace onepass {

enum class Formula : uint8_t {
  identity,
  exp,
  log,
  tanh,
  sigmoid,
  add,  // From here on, two operands. That of relu is its clip.
  subtract,
  multiply,
  divide,
  minimum,
  maximum,
  relu
};

constexpr int arity_of(Formula formula) { return formula < Formula::add ? 1 : 2; }

// An array, or `number` where the array has no data.
struct MapInput {
  View array;
  double number = 0;
};

// out[i] = formula(inputs[0][i], inputs[1][i]), where i is a row-major position in each view.
struct MapTask {
  Formula formula;
  DType precision;  // Only an input with a single element may be wider than this.
  MapInput inputs[2];
  View out;
  // Set if an input's fastest axis is not that of `out`. The views then are not merged: all have
  // one shape, which ends with that axis and the fastest of `out`.
  bool crossed = false;

  template <class Body>
  void for_each_view(const Body& body) {
    for (MapInput& input : inputs) {
      if (input.array.data != nullptr) body(input.array);
    }
    body(out);
  }
};

// `out` is merged.
inline MapTask filling(double value, const View& out) {
  return {Formula::identity, std::max(out.dtype, DType::float32), {{{}, value}, {}}, out};
}

// In row-major order `x` is an array (outer, length, width), and `out` is (outer, width). The
// input's memory is closest to sequential in that order.
struct LogsumexpTask {
  View x;
  View out;
  // The three groups of axes of x, each merged on its own.
  View outer;
  View reduced;
  View inner;
};

// `bits` is flat in both.
struct PackTask {
  View x;
  uint8_t* bits;
};

struct UnpackTask {
  const uint8_t* bits;
  double scale;
  View out;
};

// Brings packed bits to or from a layout that is not flat. One of the two views is flat.
struct CopyBytesTask {
  View from;
  View to;
  int64_t count;
};

}  // namespace onepass
