// How an array (outer, length, width), whose rows run along the middle axis, is cut into bands.
#pragma once

#include "core/row_task.h"

namespace onepass::cpu {

// Lines are a multiple of this, which fills any vector.
inline constexpr int64_t line_unit = 16;
// Long lines pay more than holding a row in one chunk does.
inline constexpr int64_t widest_band = 512;
// A chunk of a wide slab stays in the second cache, and one that is transposed in the first.
inline constexpr int64_t held_elements = 16384;
inline constexpr int64_t turned_elements = 3072;

struct Bands {
  const RowTask& task;
  int64_t width;
  View x, y, out;
  bool turned;
  int64_t size;  // Slabs if `turned`, else columns.

  [[nodiscard]] int64_t per_slab() const { return ceil_div(width, size); }
  [[nodiscard]] int64_t count() const {
    return turned ? ceil_div(task.count / width, size) : task.count / width * per_slab();
  }
};

}  // namespace onepass::cpu
