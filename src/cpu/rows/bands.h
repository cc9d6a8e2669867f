// How an array (outer, length, width), whose rows run along the middle axis, is cut into bands.
#pragma once

#include "core/plan.h"

namespace onepass::cpu {

// Lines are a multiple of this, which fills any vector.
inline constexpr int64_t line_unit = 16;
inline constexpr int64_t widest_band = 512;
// A chunk of a wide slab stays in the second cache, and one that is transposed in the first.
inline constexpr int64_t held_elements = 16384;
inline constexpr int64_t turned_elements = 3072;

struct Bands {
  enum class Kind : uint8_t {
    turned,  // Several small slabs, transposed.
    folded,  // One narrow slab, with several steps side by side in a line.
    wide     // Some columns of a slab.
  };

  const RowTask& task;
  int64_t width;
  Kind kind;
  int64_t size;      // Slabs if turned, else columns.
  int64_t fold = 1;  // The steps in a line.
  // Rows are read in chunks, and threads may share them in parts. These count steps.
  int64_t chunk = task.length;
  int64_t part = task.length;
  // Each array as (outer, length, width).
  View x = as_slabs(task.x, width), y = as_slabs(task.y, width), out = as_slabs(task.out, width);

  [[nodiscard]] int64_t per_slab() const { return ceil_div(width, size); }
  [[nodiscard]] int64_t parts() const { return ceil_div(task.length, part); }
  [[nodiscard]] int64_t count() const {
    const int64_t slabs = task.count / width;
    return kind == Kind::turned ? ceil_div(slabs, size) : slabs * per_slab();
  }
};

// A pitch that is no power of two spreads the lines over the cache's sets.
constexpr int64_t pitch_for(int64_t columns) { return round_up(columns, line_unit) | line_unit; }

// Empty if vectors had better run along the rows. The number of threads has no say.
std::optional<Bands> cut_bands(const RowTask& task);

}  // namespace onepass::cpu
