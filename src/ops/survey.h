// One pass over a pattern's arrays, which checks them and marks where its groups start.
#pragma once

#include "ops/pattern.h"

namespace onepass {

class Survey {
 public:
  Survey(Operation& operation, const Pattern& pattern);

  // The call's one wait, where it can wait. It throws for the first bad pointer or key, and if
  // `coalesced`, for the first entry that is out of order.
  std::optional<Findings> verify(bool coalesced);
  // On a GPU that can be waited for, lets more work be queued before `verify`, which then does not
  // wait for that work. Returns whether it does.
  bool defer();

  // The heads follow the findings in memory.
  Findings* findings;
  uint64_t* heads;
  View ptr;  // Into the entries of the whole batch.

 private:
  void explain_pointers(const View& given, int64_t position);
  void explain_keys(int64_t position);

  Operation& operation_;
  const Pattern& pattern_;
  bool deferred_ = false;
};

// The bytes of the findings and the heads.
constexpr int64_t survey_bytes(int64_t entries) {
  return int64_t{sizeof(Findings)} + head_words(entries) * int64_t{sizeof(uint64_t)};
}

// Of an index array on any device. It waits.
int64_t fetch_index(Operation& operation, const View& array, int64_t position);

// The narrower dtype that holds numbers up to `most`.
constexpr DType index_type_for(int64_t most) {
  return most <= largest<int32_t> ? DType::int32 : DType::int64;
}

// The segment of each entry.
View expand_pointers(Operation& operation, const View& ptr, int64_t entries);

// Sorts the entries by the keys, none above `largest_key`, in a stable and lexicographic order.
// Marks the groups of equal keys in `heads`, and returns the order.
View sort_entries(Operation& operation, std::span<const Key> keys, int64_t largest_key,
                  uint64_t* heads);

}  // namespace onepass
