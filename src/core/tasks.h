// What `ops` asks of a back end. Tasks are valid and not empty, and their views are merged.
#pragma once

#include "core/base.h"
#include "core/row_task.h"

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

// Every way of grouping entries is brought to this form, so that work can be divided by entries.
struct Grouping {
  // A bit for each position, set where a group starts: 64-bit words, lowest bit first.
  uint64_t* heads = nullptr;
  // The entry at each position. Without data, position and entry are the same.
  View order;
};

// What a pass over pointers or keys found. It starts as zeros. A position p is kept as ~p, so
// that the first one is the maximum, and none is 0.
struct Findings {
  uint64_t bad_pointer;
  uint64_t bad_key;
  uint64_t unsorted;
  uint64_t key_bits;  // Enough to hold every key.
};

// Checks that `ptr` rises from 0 to `entries`, and sets the bits that it points to.
struct MarkPointersTask {
  View ptr;
  int64_t entries;
  uint64_t* heads;
  Findings* findings;
};

// One coordinate of every entry, valid from 0 to limit - 1.
struct Key {
  View values;
  int64_t limit = 0;
  bool groups = true;  // Whether a change of this key starts a group.
};

// Checks the keys' range and lexicographic order, and adds the groups' starts to `heads`. The
// order may start anew at a head that was set before.
struct MarkKeysTask {
  std::span<const Key> keys;
  bool distinct;  // Whether equal neighbours count as unsorted.
  uint64_t* heads;
  Findings* findings;  // Null skips the checks.
};

// keys[i] = source[order[i]]. If `start`, order is first set to 0, 1, 2, ... The two share a dtype.
struct TakeKeysTask {
  View source;
  View order;
  View keys;
  bool start;
};

// A stable sort of (keys, order) by the keys' low `bits`. A back end that leaves the result in the
// spare arrays swaps the views.
struct SortTask {
  View& keys;
  View& order;
  View& spare_keys;
  View& spare_order;
  int bits;
};

// An array (entries, ...), as the step between entries and the layout of the first.
struct Entries {
  int64_t stride;
  View columns;
};

struct SegmentSoftmaxTask {
  int64_t count;
  Entries values;
  Entries out;
  Grouping grouping;
  // Set if nobody could wait for the checks. If they failed, the result is NaN.
  const Findings* unread;
  bool needs_order;  // Whether unsorted keys count as such a failure.
};

}  // namespace onepass
