// The elementwise kernel for operands that disagree on the fastest axis. A block takes a rectangle
// of the last two axes. Each input is read along its own fastest axis, and one that runs down the
// rectangle is turned in local memory.
#pragma once

#include "gpu/operand.h"

namespace onepass::gpu {

template <class F, int arity>
struct CrossedKernel : KernelOf<F> {
  static constexpr int side = 64;
  static constexpr int lines = block_threads / side;  // That the block reads at once.
  static constexpr int resident_blocks = sizeof(F) == 8 ? 2 : arity == 1 ? 5 : 4;

  struct Shared {
    F turned[side][side + 1];
  };

  struct Plane {
    std::byte* data;  // Null for `number`.
    F number;
    DType dtype;
    bool turns;
    int64_t row_stride;
    int64_t column_stride;
    Indexer batch;

    Plane() = default;
    Plane(Call& call, const View& view, F number)
        : data(view.data), number(number), dtype(view.dtype), turns(false) {
      if (data == nullptr) return;
      row_stride = view.byte_strides[view.rank() - 2];
      column_stride = view.byte_strides.back();
      turns = runs_down(view);
      batch = Indexer(call, join_axes({{&view, 2}}));
    }
  };

  Formula formula;
  int64_t rows;
  int64_t columns;
  Divisor across;  // Rectangles in a row of them,
  Divisor down;    // and in a column.
  Plane inputs[arity];
  Plane out;

  template <class Block>
  ONEPASS_DEVICE void operator()(const Block& block, Shared& shared) const {
    int64_t row, column;
    const int64_t item = down.divide(across.divide(block.index(), column), row);
    const int height = static_cast<int>(least<int64_t>(side, rows - row * side));
    const int width = static_cast<int>(least<int64_t>(side, columns - column * side));
    const int along = block.thread() % side;
    const int line = block.thread() / side;
    constexpr int count = side / lines;

    // Calls visit(i, address) for the thread's elements that exist.
    const auto for_each = [&](const Plane& plane, const auto& visit) {
      const int64_t line_stride = plane.turns ? plane.column_stride : plane.row_stride;
      const int present =
          along >= (plane.turns ? height : width) ? 0 : (plane.turns ? width : height) - line;
      std::byte* address = plane.data + plane.batch.offset(item) +
                           (row * plane.row_stride + column * plane.column_stride) * side +
                           line * line_stride +
                           along * (plane.turns ? plane.row_stride : plane.column_stride);
      ONEPASS_UNROLL
      for (int i = 0; i < count; ++i, address += lines * line_stride) {
        if (i * lines < present) visit(i, address);
      }
    };

    // Bits as they were loaded, so that nothing waits before all loads are under way.
    using Bits = std::conditional_t<sizeof(F) == 4, uint32_t, uint64_t>;
    Bits loaded[arity][count] = {};
    ONEPASS_UNROLL
    for (int k = 0; k < arity; ++k) {
      if (inputs[k].data == nullptr) continue;
      with_stored_bits<F>(inputs[k].dtype, [&](auto bits) {
        for_each(inputs[k], [&](int i, const std::byte* address) {
          loaded[k][i] = load<decltype(bits)>(address);
        });
      });
    }
    F values[arity][count];
    ONEPASS_UNROLL
    for (int k = 0; k < arity; ++k) {
      with_stored_type<F>(inputs[k].dtype, [&](auto stored) {
        ONEPASS_UNROLL
        for (int i = 0; i < count; ++i) {
          const uint32_t words[] = {static_cast<uint32_t>(loaded[k][i]),
                                    static_cast<uint32_t>(uint64_t{loaded[k][i]} >> 32)};
          values[k][i] =
              inputs[k].data != nullptr ? element<decltype(stored)>(words, 0) : inputs[k].number;
        }
      });
      if (!inputs[k].turns) continue;
      if (k > 0 && inputs[0].turns) block.barrier();
      ONEPASS_UNROLL
      for (int i = 0; i < count; ++i) shared.turned[along][line + i * lines] = values[k][i];
      block.barrier();
      ONEPASS_UNROLL
      for (int i = 0; i < count; ++i) values[k][i] = shared.turned[line + i * lines][along];
    }
    apply<arity>(formula, values[0], values[arity - 1]);
    with_stored_type<F>(out.dtype, [&](auto stored) {
      for_each(out, [&](int i, std::byte* address) {
        store(address, narrow<decltype(stored)>(values[0][i]));
      });
    });
  }
};

}  // namespace onepass::gpu
