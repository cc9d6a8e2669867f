// Runs a call tile by tile, on arrays that lie on its device or on the host.
#pragma once

#include <functional>

#include "core/call.h"
#include "onepass/split.hpp"
#include "split/planner.h"

namespace onepass::split {

// Takes each array's share of a tile, all on the call's device, and queues the work on its stream.
using Compute = std::function<void(std::span<const View> tiles)>;

// Within the limits of the call's context and the budget for staging. The arrays are not empty.
Tiling plan(const Call& call, std::span<const Array> arrays);

// If `compute` throws, nothing is left under way.
void run(Call& call, const Tiling& tiling, std::span<const Array> arrays, const Compute& compute);

}  // namespace onepass::split
