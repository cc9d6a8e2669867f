// Picks the method for a RowTask. For rows of adjacent elements, their length and types decide.
#include "gpu/rows/state.h"

namespace onepass::gpu {
namespace {

// A slice stays in the last cache, and earns back its two launches.
constexpr int64_t most_slice_bytes = 24 << 20;
constexpr int64_t least_slice_bytes = 2 << 20;

// How many rows to take at a time through scratch, or 0. They are evenly spaced in runs of `run`.
int64_t slice_rows(const RowTask& task, int64_t run) {
  if (!reduces(task.family) || task.length < long_crossing || !is_flat(task.x.along) ||
      !runs_across(task.out) || task.out.along.rank() > 1) {
    return 0;
  }
  const int64_t row_bytes = task.length * size_of(task.out.all.dtype);
  const int64_t rows =
      ceil_div(run, ceil_div(run, std::max<int64_t>(most_slice_bytes / row_bytes, 1)));
  return rows > long_crossing && rows * row_bytes >= least_slice_bytes ? rows : 0;
}

// Adjacent rows whose result runs across are written to scratch, and transposed from there. They
// keep their bits that way, and scattered stores would take five times as long.
bool run_crossed(Call& call, const RowTask& task) {
  int64_t spaced = task.count;
  for (const View* rows : {&task.x.rows, &task.y.rows, &task.out.rows, &task.given.rows}) {
    if (rows->data != nullptr) spaced = std::min(spaced, rows->shape.back());
  }
  const int64_t most = slice_rows(task, spaced);
  if (most == 0) return false;
  View dense = call.take(task.out.all.dtype, {most, task.length});
  for (int64_t first = 0; first < task.count; first += dense.shape[0]) {
    RowTask slice = task;
    slice.count = dense.shape[0] = std::min(most, spaced - first % spaced);
    for (View* rows : {&slice.x.rows, &slice.y.rows, &slice.out.rows, &slice.given.rows}) {
      if (rows->data == nullptr) continue;
      rows->data = address_of(*rows, first);
      *rows = drop_axes(*rows, rows->rank() - 1);
      rows->shape[0] = slice.count;
    }
    for (RowArray* array : {&slice.x, &slice.y}) {
      if (array->all.data != nullptr)
        array->all = join_axes({{&array->rows, 0}, {&array->along, 0}});
    }
    View out = slice.out.rows;
    out.shape.push_back(task.length);
    out.byte_strides.push_back(task.out.along.byte_strides[0]);
    slice.out = {merged(dense), select_axes(dense, {0}), drop_axes(dense, 1)};
    run(call, slice);
    MapTask turn = converting(dense, out);
    plan_map(turn);
    run(call, turn);
  }
  return true;
}

}  // namespace

void run(Call& call, const RowTask& task) {
  if (!run_crossed(call, task) && !run_held(call, task)) run_streamed(call, task);
}

}  // namespace onepass::gpu
