// From a pattern to a Grouping, by the method that suits the values.
#pragma once

#include "ops/survey.h"

namespace onepass {

// What groups are wanted for.
struct Use {
  int64_t entries;
  int64_t width;
  DType precision;
  bool numbered;  // Whether some array has a row for each segment.
  // Whether run_arranged follows, and writes only entries. It may then be queued before the wait.
  bool defers = false;
};

struct Arrangement {
  Grouping grouping = {};
  bool in_order = true;  // Whether each group's entries lie side by side.
  bool numbered = true;  // Whether the index, if there is one, counts the caller's segments.
  const Findings* findings = nullptr;
  // Set if nobody could wait for the findings. A sparse pattern `needs_order`.
  bool unread = false;
  bool needs_order = false;
  std::optional<Survey> deferred = std::nullopt;
};

// Without a use, the result serves any.
Arrangement arrange(Operation& operation, const Pattern& pattern, const std::optional<Use>& use);

// Runs the task with that grouping.
void run_arranged(Operation& operation, Arrangement& arrangement, SegmentTask task);

}  // namespace onepass
