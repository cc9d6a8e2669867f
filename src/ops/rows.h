// What the operations on rows share: their checks, and their way to a RowTask.
#pragma once

#include "ops/operation.h"

namespace onepass {

// A bit for each of `axes`, which may be negative.
uint32_t axis_bits(const char* function, const Dims& shape, const Dims& axes);
Dims reduce_shape(const Dims& shape, uint32_t reduced, bool keepdims);
// A view of such a shape with the reduced axes in their places, whether or not it had them.
View with_reduced_axes(const View& view, const Dims& shape, uint32_t reduced);

// The arrays of one call, all checked but for overlap. Null ones are absent.
struct RowArguments {
  uint32_t reduced;
  const View* x;
  const View* y = nullptr;    // Of the shape of x.
  const View* out = nullptr;  // The same.
  // These have the reduced shape, after an axis of planes if the options count more than 0.
  const View* labels = nullptr;
  const View* numbers = nullptr;
  const View* given = nullptr;
};

void run_rows(Operation& operation, RowFamily family, RowOptions options, double scale,
              const RowArguments& arrays);

// The same memory with a leading axis of length 1.
View as_one_plane(const View& view);
Dims with_planes(int64_t planes, const Dims& shape);

}  // namespace onepass
