// Parallel loops on the caller's thread pool or the library's own.
#pragma once

#include "core/call.h"

namespace onepass {

// Elements that are worth handing to another thread: a few microseconds of the least work.
inline constexpr int64_t elements_per_task = int64_t{1} << 14;

// Tells which of its pool's threads the calling one is, so that it gets the same part of each loop.
void take_seat(int number);

using RangeFunction = void (*)(const void* body, int64_t begin, int64_t end);
void run_ranges(const Call& call, int64_t count, int64_t grain, int64_t unit,
                RangeFunction function, const void* body);

// Calls body(begin, end) on ranges that cover 0..count and start at multiples of `unit`, or
// else of `grain`, the least that is worth a thread. Where they are cut depends on the thread
// count, so no result may depend on it. `body` does not throw.
template <class Body>
void parallel_for(const Call& call, int64_t count, int64_t grain, const Body& body,
                  int64_t unit = 0) {
  const RangeFunction function = [](const void* erased, int64_t begin, int64_t end) {
    (*static_cast<const Body*>(erased))(begin, end);
  };
  run_ranges(call, count, grain, unit > 0 ? unit : grain, function, &body);
}

// The grain of a loop whose items each cost as much as `elements` elements.
constexpr int64_t grain_for(int64_t elements) { return ceil_div(elements_per_task, elements); }

}  // namespace onepass
