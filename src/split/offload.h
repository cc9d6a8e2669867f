// The pipeline the other way round: the host's threads work on arrays that lie on the call's
// device.
#pragma once

#include <functional>

#include "core/call.h"

namespace onepass::split {

// Two flat arrays of one length, which is not 0.
struct Errand {
  View read;
  View written;
  bool reads_both;  // Otherwise `written` may take the place of `read`, element for element.
};

// Gets `count` elements of an errand from `first` on, on the host. It is called on many threads at
// once, and does not throw.
using HostWork = std::function<void(size_t errand, int64_t first, int64_t count,
                                    const std::byte* read, std::byte* written)>;

// Follows the work on the call's stream, and ends when all results have arrived.
void offload(Call& call, std::span<const Errand> errands, const HostWork& work);

}  // namespace onepass::split
