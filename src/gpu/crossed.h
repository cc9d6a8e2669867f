// Operands that disagree on the fastest axis. A block takes a square of the last two axes. Each
// input is read along its own fastest axis, and one that runs down the square is turned in local
// memory.
#pragma once

#include "gpu/operand.h"

namespace onepass::gpu {

inline constexpr int square_side = 64;
inline constexpr int square_lines = block_threads / square_side;  // That a block reads at once.
inline constexpr int square_share = square_side / square_lines;   // Of each thread.

template <class F>
struct Turned {
  F at[square_side][square_side + 1];
};

// A thread's place in its block's square.
struct Square {
  int64_t item;  // Of the other axes.
  int64_t row;   // In squares, like the column.
  int64_t column;
  int height;
  int width;
  int along;
  int line;
};

class Squares {
 public:
  Squares() = default;
  explicit Squares(const Dims& shape)
      : rows_(shape[shape.size() - 2]),
        columns_(shape.back()),
        across_(ceil_div(columns_, square_side)),
        down_(ceil_div(rows_, square_side)) {}

  [[nodiscard]] int64_t count(int64_t elements) const {
    return elements / (rows_ * columns_) * across_.value * down_.value;
  }

  template <class Block>
  ONEPASS_DEVICE Square place(const Block& block) const {
    Square square;
    square.item = down_.divide(across_.divide(block.index(), square.column), square.row);
    square.height = static_cast<int>(least<int64_t>(square_side, rows_ - square.row * square_side));
    square.width =
        static_cast<int>(least<int64_t>(square_side, columns_ - square.column * square_side));
    square.along = block.thread() % square_side;
    square.line = block.thread() / square_side;
    return square;
  }

 private:
  int64_t rows_;
  int64_t columns_;
  Divisor across_;  // Squares in a row of them,
  Divisor down_;    // and in a column.
};

template <class F>
class CrossedOperand {
 public:
  // Bits as they were loaded, so that nothing waits before all loads are under way.
  using Loaded = std::conditional_t<sizeof(F) == 4, uint32_t, uint64_t>[square_share];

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

  ONEPASS_DEVICE void start(const Square& square, Loaded& loaded) const {
    if (data_ == nullptr) return;
    with_stored_bits<F>(dtype_, [&](auto bits) {
      for_each(square,
               [&](int i, const std::byte* address) { loaded[i] = load<decltype(bits)>(address); });
    });
  }

  // `in_use` tells that an earlier input was turned.
  template <class Block>
  ONEPASS_DEVICE void finish(const Block& block, const Square& square, const Loaded& loaded,
                             Turned<F>& turned, bool in_use, F (&values)[square_share]) const {
    with_stored_type<F>(dtype_, [&](auto stored) {
      ONEPASS_UNROLL
      for (int i = 0; i < square_share; ++i) {
        const uint32_t words[] = {static_cast<uint32_t>(loaded[i]),
                                  static_cast<uint32_t>(uint64_t{loaded[i]} >> 32)};
        values[i] = data_ != nullptr ? element<decltype(stored)>(words, 0) : number_;
      }
    });
    if (!turns_) return;
    if (in_use) block.barrier();
    ONEPASS_UNROLL
    for (int i = 0; i < square_share; ++i)
      turned.at[square.along][square.line + i * square_lines] = values[i];
    block.barrier();
    ONEPASS_UNROLL
    for (int i = 0; i < square_share; ++i)
      values[i] = turned.at[square.line + i * square_lines][square.along];
  }

  ONEPASS_DEVICE void write(const Square& square, const F (&values)[square_share]) const {
    with_stored_type<F>(dtype_, [&](auto stored) {
      for_each(square, [&](int i, std::byte* address) {
        store(address, narrow<decltype(stored)>(values[i]));
      });
    });
  }

  [[nodiscard]] constexpr bool turns() const { return turns_; }

 private:
  // Calls visit(i, address) for the thread's elements that exist.
  template <class Visit>
  ONEPASS_DEVICE void for_each(const Square& square, const Visit& visit) const {
    const int64_t line_stride = turns_ ? column_stride_ : row_stride_;
    const int present = square.along >= (turns_ ? square.height : square.width)
                            ? 0
                            : (turns_ ? square.width : square.height) - square.line;
    std::byte* address = data_ + batch_.offset(square.item) +
                         (square.row * row_stride_ + square.column * column_stride_) * square_side +
                         square.line * line_stride +
                         square.along * (turns_ ? row_stride_ : column_stride_);
    ONEPASS_UNROLL
    for (int i = 0; i < square_share; ++i, address += square_lines * line_stride) {
      if (i * square_lines < present) visit(i, address);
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
