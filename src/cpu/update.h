// The host's part of the optimizer's step.
#pragma once

#include "core/call.h"
#include "core/update_task.h"

namespace onepass::cpu {

// On the calling thread.
void adam_run(const AdamRates& rates, const AdamRun& run);

// The arrays are flat.
bool all_finite(const Call& call, std::span<const View> arrays);

}  // namespace onepass::cpu
