// Streams arrays on the host through a GPU.
#pragma once

#include "split/ring.h"
#include "split/split.h"

namespace onepass::split {

void stream_tiles(Call& call, const Tiling& tiling, std::span<const Array> arrays,
                  const Compute& compute);

}  // namespace onepass::split
