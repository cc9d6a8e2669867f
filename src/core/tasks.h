// What `ops` asks of a back end. Tasks are valid and not empty, and their views are merged.
#pragma once

#include "core/chain_task.h"
#include "core/row_task.h"
#include "core/segment_task.h"
#include "core/sign_task.h"

namespace onepass {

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

}  // namespace onepass
