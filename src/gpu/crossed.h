// Operands that disagree on the fastest axis. A block takes a rectangle of the last two axes. Each
// input is read along its own fastest axis, and one that runs down the rectangle is turned in local
// memory.
#pragma once

#include "gpu/operand.h"
#include "gpu/team.h"

namespace onepass::gpu {

inline constexpr int rectangle_bits = 12;  // A rectangle has 2^12 elements,
inline constexpr int rectangle_share =
    (1 << rectangle_bits) / block_threads;  // and a thread these.

// Rows are one element longer than the rectangle's, which spreads a column over the banks.
template <class F>
struct Turned {
  F at[(1 << rectangle_bits) + block_threads];
};

// A thread's elements, where the block lies along lines of 2^bits.
struct Walk {
  int along;
  int line;  // Its first,
  int step;  // and from one to its next.

  ONEPASS_DEVICE Walk(int thread, int bits)
      : along(thread & ((1 << bits) - 1)), line(thread >> bits), step(block_threads >> bits) {}
};

struct Rectangle {
  int64_t item;  // Of the other axes.
  int64_t row;
  int64_t column;
  int height;  // Of the part that exists.
  int width;
  int row_bits;
  int thread;

  ONEPASS_DEVICE int bits(bool down) const { return down ? row_bits : rectangle_bits - row_bits; }
};

class Rectangles {
 public:
  Rectangles() = default;
  // Of the shape that needs the fewest, or the squarest of those that are nearly as good.
  explicit Rectangles(const Dims& shape) : rows_(shape[shape.size() - 2]), columns_(shape.back()) {
    for (const int bits : {5, 7, 4, 8}) {
      if (9 * in_plane(bits) < 8 * in_plane(row_bits_)) row_bits_ = bits;
    }
    across_ = Divisor(ceil_div(columns_, 1 << (rectangle_bits - row_bits_)));
    down_ = Divisor(ceil_div(rows_, 1 << row_bits_));
  }

  // Planes that fill them less are small enough for a cache to turn.
  [[nodiscard]] bool are_filled() const {
    return 5 * rows_ * columns_ >= 2 * (in_plane(row_bits_) << rectangle_bits);
  }

  [[nodiscard]] int64_t count(int64_t elements) const {
    return elements / (rows_ * columns_) * in_plane(row_bits_);
  }

  template <class Block>
  ONEPASS_DEVICE Rectangle place(const Block& block) const {
    Rectangle own;
    own.row_bits = row_bits_;
    own.thread = block.thread();
    own.item = down_.divide(across_.divide(block.index(), own.column), own.row);
    own.row <<= own.bits(true);
    own.column <<= own.bits(false);
    own.height = static_cast<int>(least<int64_t>(1 << own.bits(true), rows_ - own.row));
    own.width = static_cast<int>(least<int64_t>(1 << own.bits(false), columns_ - own.column));
    return own;
  }

 private:
  [[nodiscard]] int64_t in_plane(int bits) const {
    return ceil_div(rows_, 1 << bits) * ceil_div(columns_, 1 << (rectangle_bits - bits));
  }

  int64_t rows_;
  int64_t columns_;
  int row_bits_ = rectangle_bits / 2;
  Divisor across_;  // Rectangles in a row of them,
  Divisor down_;    // and in a column.
};

template <class F>
class CrossedOperand {
 public:
  // Bits as they were loaded, so that nothing waits before all loads are under way.
  using Loaded = std::conditional_t<sizeof(F) == 4, uint32_t, uint64_t>[rectangle_share];

  CrossedOperand() = default;
  CrossedOperand(Call& call, const View& result) : data_(result.data), dtype_(result.dtype) {
    if (data_ == nullptr) return;
    row_stride_ = result.byte_strides[result.rank() - 2];
    column_stride_ = result.byte_strides.back();
    batch_ = Indexer(call, join_axes({{&result, 2}}));
  }
  CrossedOperand(Call& call, const MapInput& input) : CrossedOperand(call, input.array) {
    number_ = static_cast<F>(input.number);
    turns_ = data_ != nullptr && runs_down(input.array);
  }

  ONEPASS_DEVICE void start(const Rectangle& rectangle, Loaded& loaded) const {
    if (data_ == nullptr) return;
    with_stored_bits<F>(dtype_, [&](auto bits) {
      for_each(rectangle,
               [&](int i, const std::byte* address) { loaded[i] = load<decltype(bits)>(address); });
    });
  }

  // `in_use` tells that an earlier input was turned.
  template <class Block>
  ONEPASS_DEVICE void finish(const Block& block, const Rectangle& rectangle, const Loaded& loaded,
                             Turned<F>& turned, bool in_use, F (&values)[rectangle_share]) const {
    with_stored_type<F>(dtype_, [&](auto stored) {
      ONEPASS_UNROLL
      for (int i = 0; i < rectangle_share; ++i) {
        const uint32_t words[] = {static_cast<uint32_t>(loaded[i]),
                                  static_cast<uint32_t>(uint64_t{loaded[i]} >> 32)};
        values[i] = data_ != nullptr ? element<decltype(stored)>(words, 0) : number_;
      }
    });
    if (!turns_) return;
    if (in_use) block.barrier();
    const Walk down(rectangle.thread, rectangle.bits(true)),
        across(rectangle.thread, rectangle.bits(false));
    const int pitch = (1 << rectangle.bits(false)) + 1;
    ONEPASS_UNROLL
    for (int i = 0; i < rectangle_share; ++i)
      turned.at[down.along * pitch + down.line + i * down.step] = values[i];
    block.barrier();
    ONEPASS_UNROLL
    for (int i = 0; i < rectangle_share; ++i)
      values[i] = turned.at[(across.line + i * across.step) * pitch + across.along];
  }

  ONEPASS_DEVICE void write(const Rectangle& rectangle, const F (&values)[rectangle_share]) const {
    with_stored_type<F>(dtype_, [&](auto stored) {
      for_each(rectangle, [&](int i, std::byte* address) {
        store(address, narrow<decltype(stored)>(values[i]));
      });
    });
  }

  [[nodiscard]] constexpr bool turns() const { return turns_; }

 private:
  // Calls visit(i, address) for the thread's elements that exist.
  template <class Visit>
  ONEPASS_DEVICE void for_each(const Rectangle& rectangle, const Visit& visit) const {
    const Walk walk(rectangle.thread, rectangle.bits(turns_));
    const int64_t line_stride = turns_ ? column_stride_ : row_stride_;
    const int lines = (turns_ ? rectangle.width : rectangle.height) - walk.line;
    const int present = walk.along >= (turns_ ? rectangle.height : rectangle.width)
                            ? 0
                            : (lines + walk.step - 1) >> (block_bits - rectangle.bits(turns_));
    std::byte* address = data_ + batch_.offset(rectangle.item) + rectangle.row * row_stride_ +
                         rectangle.column * column_stride_ + walk.line * line_stride +
                         walk.along * (turns_ ? row_stride_ : column_stride_);
    ONEPASS_UNROLL
    for (int i = 0; i < rectangle_share; ++i, address += walk.step * line_stride) {
      if (i < present) visit(i, address);
    }
  }

  std::byte* data_;  // Null for `number_`.
  F number_;
  DType dtype_;
  bool turns_ = false;
  int64_t row_stride_;
  int64_t column_stride_;
  Indexer batch_;
};

}  // namespace onepass::gpu
