// Turns shapes and strides into tasks, once for all back ends.
#pragma once

#include <optional>

#include "core/tasks.h"

namespace onepass {

// NumPy's rules. Empty where the shapes do not fit.
std::optional<Dims> broadcast_shapes(const Dims& a, const Dims& b);
View broadcast_to(const View& view, const Dims& shape);

// PyTorch's rules: an array of rank 0 counts only among its own kind.
class Promotion {
 public:
  void add(const View& view) {
    std::optional<DType>& kind = view.rank() > 0 ? arrays_ : singles_;
    kind = !kind || kind == view.dtype ? view.dtype : std::max({*kind, view.dtype, DType::float32});
  }
  [[nodiscard]] std::optional<DType> dtype() const { return arrays_ ? arrays_ : singles_; }

 private:
  std::optional<DType> arrays_;
  std::optional<DType> singles_;
};

DType promote(const View& a, const View& b);

// Takes views that all have one shape, and puts their axes in the order that is best for the first
// result. Returns whether they are crossed, as MapTask describes it.
bool plan_map(std::span<MapInput> inputs, std::span<View> outs);
inline void plan_map(MapTask& task) { task.crossed = plan_map(task.inputs, {&task.out, 1}); }

// `out` has the rank of x, and `reduced` a bit for each reduced axis.
LogsumexpTask plan_reduction(View x, uint32_t reduced, const View& out);

// Whether neighbouring rows are nearer in memory than a row's elements, which are not adjacent.
bool runs_across(const RowArray& array);
// If x does, how many rows lie between two elements of one; else 1.
int64_t slab_width(const RowTask& task);
// The array as (outer, length, width), merged.
View as_slabs(const RowArray& array, int64_t width);

}  // namespace onepass
