// Picks the method for a RowTask. For rows of adjacent elements, their length decides.
#include "cpu/rows/methods.h"

namespace onepass::cpu {

void run(Call& call, const RowTask& task) {
  if (!run_across(call, task)) run_along(call, task);
}

}  // namespace onepass::cpu
