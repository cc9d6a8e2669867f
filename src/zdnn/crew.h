// Shares tiles out among threads.
#pragma once

#include <functional>
#include <memory>

#include "zdnn/worker.h"

namespace onepass::zdnn {

// `hire` makes each thread's worker. The error of the first tile that fails is thrown here, once
// nothing is under way.
void share_tiles(Call& call, int64_t count, const std::function<std::unique_ptr<Worker>()>& hire);

}  // namespace onepass::zdnn
