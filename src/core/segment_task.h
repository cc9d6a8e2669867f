// The tasks of the sparse family: finding groups of entries, and reducing within them.
#pragma once

#include "core/row_task.h"

namespace onepass {

// Every way of grouping entries is brought to this form. A back end's tiles need `heads` and
// `order`; its table needs `index`, and so does any array with a row for each segment.
struct Grouping {
  // A bit for each position, set where a group starts: 64-bit words, lowest bit first. The bit of
  // position 0 may be missing.
  uint64_t* heads = nullptr;
  // The entry at each position. Without data, position and entry are the same.
  View order = {};
  // The segment of each entry. One that is not from 0 to count - 1 has no row.
  View index = {};
  int64_t count = 0;
};

// With room for bits just past the last entry.
constexpr int64_t head_words(int64_t entries) { return entries / 64 + 2; }

// What a pass over pointers or keys found. It starts as zeros. A position p is kept as ~p, so
// that the first one is the maximum, and none is 0.
struct Findings {
  uint64_t bad_pointer;
  uint64_t bad_key;
  uint64_t unsorted;
  uint64_t largest_key;
};

// Findings that the host has not read.
struct Guard {
  const Findings* findings = nullptr;
  bool needs_order = false;  // Whether unsorted keys count as a fault.

  [[nodiscard]] constexpr bool failed() const {
    return findings != nullptr && (findings->bad_pointer | findings->bad_key |
                                   (needs_order ? findings->unsorted : 0)) != 0;
  }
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

// Lays the numbers of a batch, `length` for each matrix and from 0 to `span`, end to end.
struct Batching {
  int64_t length = 0;  // 0 for no batch.
  int64_t span = 0;
  bool pointers = false;

  // A pointer that its own matrix cannot have becomes -1.
  [[nodiscard]] constexpr int64_t join(int64_t position, int64_t value) const {
    if (length == 0) return value;
    const int64_t matrix = position / length, place = position % length;
    const bool bad_end = (place == 0 && value != 0) || (place == length - 1 && value != span);
    return value < 0 || value > span || (pointers && bad_end) ? -1 : matrix * span + value;
  }
};

// keys[i] = source[order[i]], joined. An array without data stands for 0, 1, 2, ...
struct TakeKeysTask {
  View source;
  View order;
  View keys;
  Batching batching = {};
};

// index[i] is the segment that holds position i. `index` is flat.
struct ExpandPointersTask {
  View ptr;
  View index;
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

// Numbers the groups in the order of their positions. All arrays are flat, with one dtype.
struct RankGroupsTask {
  const uint64_t* heads;
  View order;
  View before;  // For each position, and for the end: how many groups start before it.
  View firsts;  // For each group, its first entry.
  View index;   // For those entries, the group.
};

// An array (rows, ...): as a whole, and as the step between rows and the layout of the first.
struct Entries {
  View all;
  int64_t stride = 0;
  View columns;
};

// The row families `normalize` and `project`, with a group of entries as a row in each column.
struct SegmentTask {
  RowFamily family;
  DType precision;
  RowOptions options;
  // Whether `out` has a row for each segment: its logsumexp if normalizing, else its sum.
  bool totals;
  int64_t count;
  Entries x;
  Entries y;
  Entries given;  // A row for each segment.
  Entries out;
  Grouping grouping = {};
  Guard guard = {};  // If it has failed, no entry of `out` is written.

  [[nodiscard]] int64_t width() const { return x.columns.size(); }
  [[nodiscard]] double empty_total() const {
    return family == RowFamily::normalize ? -infinity<double> : 0;
  }
};

template <class Body>
void with_segment_family(RowFamily family, const Body& body) {
  family == RowFamily::project ? body(RowFamilyTag<RowFamily::project>{})
                               : body(RowFamilyTag<RowFamily::normalize>{});
}

// 2^32 over the golden ratio: its multiples are spread evenly.
inline constexpr uint32_t golden_step = 0x9E3779B9;

// The same in the order of the entries, through a table with a slot for each segment and column.
// Its precision is float32.
struct TableTask : SegmentTask {
  [[nodiscard]] int64_t slots() const { return grouping.count * width(); }
  // What 1 is in the table's sums. The terms of a sum are no larger.
  [[nodiscard]] float unit() const {
    return static_cast<float>(int64_t{1} << (62 - bits_of(count)));
  }
};

// For checks that nobody could wait for: if they failed, `out` becomes NaN.
struct SpoilTask {
  Guard guard;
  View out;
};

}  // namespace onepass
