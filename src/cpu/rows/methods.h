// The two methods for a RowTask.
#pragma once

#include "cpu/cpu.h"
#include "onepass/runtime.hpp"

namespace onepass::cpu {

// An element takes about as long as this many of a plain copy.
inline int64_t cost_of(const RowTask& task) { return 3 * size_of(task.precision) / 4; }

// Whether threads that take whole rows or bands end at about the same time.
inline bool keeps_threads_busy(int64_t count) { return count >= 4 * (num_threads() - 1); }

// False if the task does not suit the method.
bool run_across(Call& call, const RowTask& task);
void run_along(Call& call, const RowTask& task);

}  // namespace onepass::cpu
