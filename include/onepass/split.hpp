// Cutting a call into tiles. The elementwise functions, chains, copy and logsumexp do so where
// their context has a `split`, or a `device` that some of their arrays must be brought to.
#pragma once

#include <functional>

#include "onepass/core.hpp"

namespace onepass {

// The calling thread's time in each stage or waiting for it. Calls add to what is there.
struct SplitReport {
  int64_t tiles = 0;
  double split_seconds = 0;  // Bringing tiles to the device.
  double compute_seconds = 0;
  double merge_seconds = 0;  // Bringing results back, and combining partial ones.
};

// Limits of 0 are none.
struct Split {
  // Of each array's share of a tile. From 1 MiB up it also bounds all staging memory, on the device
  // and pinned, which is 256 MB each otherwise.
  int64_t max_bytes = 0;
  int64_t max_dim = 0;  // Of each axis of a tile.
  // With a report, a call on a GPU waits for its stream.
  SplitReport* report = nullptr;
  // Called after each tile. What it throws ends the call, with results partly written.
  std::function<void(int64_t done, int64_t total)> progress = nullptr;
};

}  // namespace onepass
