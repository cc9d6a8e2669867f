// The one body of all functions within groups of entries.
#pragma once

#include "ops/grouping.h"

namespace onepass {

// The values equal those of onepass_reduction.
enum class Reduction : uint8_t { softmax, log_softmax, logsumexp, sum };

const char* name_of(Reduction reduction, bool sparse, bool backward);

// With `grad`, this is the backward pass.
void reduce_segments(Reduction reduction, const View& values, const View* grad,
                     const Groups& groups, const View& out, const Context& context);

// Throws unless a sparse pattern is valid and coalesced.
void check_coalesced(const char* function, const Groups& groups, int64_t entries,
                     const Context& context);

// A task without its grouping. The arrays have been checked.
SegmentTask plan_segments(Reduction reduction, const View& values, const View* grad,
                          const View& out);

// `values` has shape (entries, ...).
Arguments check_values(const char* function, const char* name, const View& values);

// The same shape with another first extent.
inline Dims with_rows(Dims shape, int64_t rows) {
  shape[0] = rows;
  return shape;
}

}  // namespace onepass
