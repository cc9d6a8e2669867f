// Any way to name groups of entries, with its arguments checked. Its arrays have not been read.
#pragma once

#include "onepass/sparse.hpp"
#include "ops/operation.h"

namespace onepass {

struct Pattern {
  int64_t entries = 0;
  std::optional<int64_t> count;  // Of segments.

  std::optional<View> ptr;
  std::vector<Key> keys;
  const char* key_name = nullptr;
  int64_t batch = 1;  // Matrices, if there are both.

  bool sparse = false;   // Whether the keys must rise strictly from one entry to the next.
  bool in_order = true;  // Whether, if they do, each group's entries lie side by side.
  bool trusted = false;
  const Segments* prebuilt = nullptr;
};

// Without `entries`, the groups say how many there are; pointers cannot.
Pattern check_groups(Arguments& arguments, const Groups& groups, std::optional<int64_t> entries);

}  // namespace onepass
