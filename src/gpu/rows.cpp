// Picks the method for a RowTask. For rows of adjacent elements, their length and types decide.
#include "gpu/rows/state.h"

namespace onepass::gpu {
namespace {

// Adjacent rows whose result runs across are written to scratch, and transposed from there. They
// keep their bits that way, and scattered stores would take five times as long.
void run_crossed(Call& call, const RowTask& task) {
  View out = task.out.rows;
  out.shape.push_back(task.length);
  out.byte_strides.push_back(task.out.along.byte_strides[0]);
  const View dense = call.take(out.dtype, out.shape);
  RowTask straight = task;
  straight.out = {merged(dense), join_axes({{&dense, 1}}), drop_axes(dense, dense.rank() - 1)};
  run(call, straight);
  MapTask turn = converting(dense, out);
  plan_map(turn);
  run(call, turn);
}

}  // namespace

void run(Call& call, const RowTask& task) {
  if (reduces(task.family) && task.length >= long_crossing && is_flat(task.x.along) &&
      runs_across(task.out) && task.out.along.rank() == 1) {
    return run_crossed(call, task);
  }
  if (!run_held(call, task)) run_streamed(call, task);
}

}  // namespace onepass::gpu
