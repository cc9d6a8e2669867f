// Turns shapes and strides into tasks, once for all back ends.
#pragma once

#include <optional>

#include "core/tasks.h"

namespace onepass {

// NumPy's rules. Empty where the shapes do not fit.
std::optional<Dims> broadcast_shapes(const Dims& a, const Dims& b);
View broadcast_to(const View& view, const Dims& shape);

// PyTorch's rules: an array of rank 0 counts only among its own kind.
DType promote(const View& a, const View& b);

// Takes a task whose views all have the shape of `out`, and puts their axes in the order that is
// best for the memory.
void plan_map(MapTask& task);

// `out` has the rank of x, and `reduced` a bit for each reduced axis.
LogsumexpTask plan_reduction(View x, uint32_t reduced, const View& out);

// Whether neighbouring rows are nearer in memory than a row's elements, which are not adjacent.
bool runs_across(const RowTask& task);
// If so, how many rows in a run all arrays have evenly spaced; else 1.
int64_t slab_width(const RowTask& task);
// The array as (outer, length, width), merged.
View as_slabs(const RowArray& array, int64_t width);

}  // namespace onepass
