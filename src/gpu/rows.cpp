// Picks the method for a RowTask. For rows of adjacent elements, their length and types decide.
#include "gpu/rows/state.h"

namespace onepass::gpu {

void run(Call& call, const RowTask& task) {
  if (!run_held(call, task)) run_streamed(call, task);
}

}  // namespace onepass::gpu
