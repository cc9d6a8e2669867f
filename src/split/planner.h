// Cuts a shape into tiles that meet a device's limits.
#pragma once

#include "core/layout.h"

namespace onepass::split {

struct Limits {
  int64_t elements = largest<int64_t>;
  int64_t max_dim = largest<int64_t>;
  // Where there is room, a cut is at a multiple of these: on the fastest axis, and on the others.
  // That keeps the alignment of the whole in every tile, whatever the rows' length.
  int64_t column_unit = 64;
  int64_t row_unit = 32;
};

// One of a call's arrays. All have the same shape, broadcast if need be, but for `reduced` axes.
struct Array {
  View view;
  bool written = false;
  // A bit for each axis on which it has one element for each tile.
  uint32_t reduced = 0;
  // A narrower dtype that serves the call as well, and in which it may cross to or from a device.
  std::optional<DType> narrow = std::nullopt;

  [[nodiscard]] bool is_staged(Device work) const { return view.device != work; }
};

class Tiling {
 public:
  // Tiles grow along `order`, from its last axis back. So an array that is dense in that order has
  // tiles that are runs of memory, unless max_dim or `least` forbids it. `least` has the extents
  // that a tile should have before it grows.
  Tiling(const Dims& shape, const Dims& order, const Dims& least, const Limits& limits);

  [[nodiscard]] int64_t count() const { return count_; }
  [[nodiscard]] int64_t count(int axis) const { return ceil_div(shape_[axis], tile_[axis]); }

  // An array's share of a tile. No tile is larger than the first.
  [[nodiscard]] View cut(const Array& array, int64_t index) const;

 private:
  Dims shape_;
  Dims order_;
  Dims tile_;
  int64_t count_ = 1;
};

// The view with one element on each axis that it is broadcast along.
View distinct(View view);

// Without gaps, with its axes in `order`, and broadcast like the view. The order may leave out axes
// of one element.
View packed_like(const View& view, const Dims& order, DType dtype, std::byte* memory);

// Tiles for arrays whose shape is that of the first. They follow the memory of the largest array
// that has to be brought to `device`, or else of the largest.
Tiling plan(std::span<const Array> arrays, Device device, const Limits& limits);

}  // namespace onepass::split
