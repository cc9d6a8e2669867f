// Runs a call tile by tile, on arrays that lie on its device or on the host.
#pragma once

#include <functional>

#include "core/call.h"
#include "onepass/split.hpp"
#include "split/planner.h"

namespace onepass::split {

// Takes each array's share of a tile, all on the call's device, and queues the work on its stream.
using Compute = std::function<void(std::span<const View> tiles)>;

struct Load {
  int64_t elements = 0;
  int64_t widest = 0;        // The size of an element, in the array where it is largest.
  int64_t staged_bytes = 0;  // Its sizes in all arrays that are staged,
  int64_t staged_count = 0;  // and how many those are.
};

// Those of the call's context, and of the budget for staging.
Limits limits_for(const Call& call, const Load& load);

// Within those limits. The arrays are not empty.
Tiling plan(const Call& call, std::span<const Array> arrays);

// If `compute` throws, nothing is left under way.
void run(Call& call, const Tiling& tiling, std::span<const Array> arrays, const Compute& compute);

}  // namespace onepass::split
