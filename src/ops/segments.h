// Making and reading Segments, for callers that bring their own memory.
#pragma once

#include <functional>

#include "ops/grouping.h"

namespace onepass {

// Gives that many bytes on the device, aligned to 16.
using Allocate = std::function<View(int64_t bytes, Device device)>;

// With a use, they hold only what it needs.
Segments make_segments(const char* function, const Groups& groups, const std::optional<Use>& use,
                       const Context& context, const Allocate& allocate);

// In the library's own memory, for any use.
Segments make_owned(const char* function, const Groups& groups, const Context& context);

Arrangement load_segments(const char* function, const Segments& segments);

}  // namespace onepass
