// IBM Z's accelerator, as `ops` sees it. Without zDNN, `built` is false and nothing here is defined
// or called.
#pragma once

#include "core/call.h"
#include "core/chain_task.h"

namespace onepass::zdnn {

#ifdef ONEPASS_ZDNN
inline constexpr bool built = true;
#else
inline constexpr bool built = false;
#endif

// The call and its views are on the host. Those have one shape, and are not planned.
void run(Call& call, const ChainTask& task);

}  // namespace onepass::zdnn
