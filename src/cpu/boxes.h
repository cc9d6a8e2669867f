// How crossed operands are cut: into rectangles of the last two axes, and small ones from several
// planes at once. A box's rows are long enough to be used in place, and its columns whole lines.
#pragma once

#include "cpu/runs.h"

namespace onepass::cpu {

class Boxes {
 public:
  static constexpr int64_t column_bytes = 256;
  static constexpr int64_t padded_row = staged_elements + 32;  // Spreads rows over a cache's sets.
  // Holds a box of any input, in the second cache.
  struct alignas(64) Buffer {
    std::byte bytes[column_bytes * padded_row];
  };

  struct Box {
    int64_t position;  // Row-major, of its first element.
    Dims shape;
  };

  // `out` is the first result, and `size` that of the widest input's elements.
  Boxes(const View& out, int64_t size);

  [[nodiscard]] int64_t count() const { return count_; }
  // They are numbered in the result's order.
  [[nodiscard]] Box at(int64_t index) const;

  // A view's part, merged in the result's order. With a `buffer`, it is first turned into that.
  [[nodiscard]] View cut(const View& view, const Box& box, Buffer* buffer) const;

 private:
  Dims whole_;  // Planes, rows and columns,
  Dims box_;    // those of a box,
  Dims boxes_;  // and how many boxes that makes.
  int64_t count_;
  int64_t between_ = 1;  // Layers of boxes that lie between two rows of the result.
  Dims order_{0, 1, 2};
  Dims buffer_strides_;
};

}  // namespace onepass::cpu
