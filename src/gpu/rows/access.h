// The two ways in which the streaming kernel reaches its arrays. Each gives a thread a step of a
// few packs, `stride` elements apart from `first` on, of which present(p) elements exist from pack
// p on.
#pragma once

#include "core/row_task.h"
#include "gpu/indexer.h"
#include "gpu/storage.h"

namespace onepass::gpu {

struct RowLayout {
  std::byte* data;
  DType dtype;
  Indexer rows;
  Indexer along;

  RowLayout(Call& call, const RowArray& array) : data(array.all.data), dtype(array.all.dtype) {
    if (data == nullptr) return;
    rows = Indexer(call, array.rows);
    along = Indexer(call, array.along);
  }

  ONEPASS_DEVICE std::byte* row(int64_t index) const {
    return data != nullptr ? data + rows.offset(index) : nullptr;
  }
};

struct RowLayouts {
  RowLayout x;
  RowLayout y;
  RowLayout out;
};

// Where one row starts in each array.
struct RowStarts {
  const std::byte* x;
  const std::byte* y;
  std::byte* out;
};

// Rows of adjacent elements, with x and any y stored as T.
template <class T, bool has_y>
class AdjacentStep {
 public:
  using F = Wide<T>;
  static constexpr bool is_strided = false;
  static constexpr int pack = pack_size<T>;
  static constexpr int packs = has_y ? 2 : 4;

  // How many elements come before the first pack that can be stored at once.
  ONEPASS_DEVICE static int lead(const RowLayouts& layouts, const RowStarts& row) {
    const int bytes = static_cast<int>((0 - reinterpret_cast<uintptr_t>(row.out)) & 15);
    return (layouts.out.dtype < DType::float32 ? bytes >> 1 : bytes >> 2) & (pack - 1);
  }

  template <class Present>
  ONEPASS_DEVICE AdjacentStep(const RowLayouts& /*layouts*/, const RowStarts& row, int64_t first,
                              int stride, const Present& present) {
    const std::byte* const x = row.x + first * sizeof(T);
    const std::byte* const y = has_y ? row.y + first * sizeof(T) : x;
    const bool aligned =
        ((reinterpret_cast<uintptr_t>(x) | reinterpret_cast<uintptr_t>(y)) & 15) == 0;
    aligned ? read<true>(x, y, stride, present) : read<false>(x, y, stride, present);
  }

  ONEPASS_DEVICE F x(int p, int i) const { return element<T>(words_[0][p].at, i); }
  ONEPASS_DEVICE F y(int p, int i) const { return has_y ? element<T>(words_[has_y][p].at, i) : 1; }

  ONEPASS_DEVICE F maximum(int p) const { return maximum_in<T>(words_[0][p]); }

  // `fill(p, values)` gives a pack. The result is T or float, and the packs' addresses are aligned.
  template <class Fill>
  ONEPASS_DEVICE static void write(const RowLayouts& layouts, const RowStarts& row, int64_t first,
                                   int stride, int left, const Fill& fill) {
    ONEPASS_UNROLL
    for (int p = 0; p < packs; ++p) {
      if (p * stride >= left) continue;
      F values[pack];
      fill(p, values);
      write_pack(layouts, row, first + p * stride, values);
    }
  }

 private:
  ONEPASS_DEVICE static void write_pack(const RowLayouts& layouts, const RowStarts& row,
                                        int64_t start, const F (&values)[pack]) {
    if (sizeof(T) == 2 && layouts.out.dtype != DType::float32) {
      return store_streaming(reinterpret_cast<Words<16>*>(row.out + start * sizeof(T)),
                             to_words<T, pack>(values));
    }
    ONEPASS_UNROLL
    for (int i = 0; i < pack / 4; ++i) {
      store_streaming(reinterpret_cast<Words<16>*>(row.out + start * sizeof(float)) + i,
                      to_words<float, 4>(values + 4 * i));
    }
  }

  template <bool aligned, class Present>
  ONEPASS_DEVICE void read(const std::byte* x, const std::byte* y, int stride,
                           const Present& present) {
    constexpr int count = (has_y ? 2 : 1) * packs;
    const auto address = [&](int k) {
      return (k < packs ? x : y) + k % packs * stride * static_cast<int>(sizeof(T));
    };
    Pack<T, aligned> loaded[count];
    ONEPASS_UNROLL
    for (int k = 0; k < count; ++k) loaded[k].start(address(k), present(k % packs));
    ONEPASS_UNROLL
    for (int k = 0; k < count; ++k) {
      if (present(k % packs) > 0) loaded[k].finish(address(k), present(k % packs));
      words_[k / packs][k % packs] = loaded[k].words();
    }
  }

  Words<16> words_[has_y ? 2 : 1][packs];
};

// Any layouts and dtypes, an element to a pack.
template <class Number>
class StridedStep {
 public:
  using F = Number;
  static constexpr bool is_strided = true;
  static constexpr int pack = 1;
  static constexpr int packs = 32 / sizeof(F);

  ONEPASS_DEVICE static int lead(const RowLayouts& /*layouts*/, const RowStarts& /*row*/) {
    return 0;
  }

  template <class Present>
  ONEPASS_DEVICE StridedStep(const RowLayouts& layouts, const RowStarts& row, int64_t first,
                             int stride, const Present& present) {
    const auto read = [&](const RowLayout& layout, const std::byte* data, F(&values)[packs]) {
      const std::byte* addresses[packs];
      locate(layout.along, data, first, stride, addresses);
      with_stored_type<F>(layout.dtype, [&](auto stored) {
        using T = decltype(stored);
        T loaded[packs];
        ONEPASS_UNROLL
        for (int p = 0; p < packs; ++p) loaded[p] = present(p) > 0 ? load<T>(addresses[p]) : T{};
        ONEPASS_UNROLL
        for (int p = 0; p < packs; ++p) values[p] = widen(loaded[p]);
      });
    };
    read(layouts.x, row.x, x_);
    ONEPASS_UNROLL
    for (int p = 0; p < packs; ++p) y_[p] = 1;
    if (row.y != nullptr) read(layouts.y, row.y, y_);
  }

  ONEPASS_DEVICE F x(int p, int /*i*/) const { return x_[p]; }
  ONEPASS_DEVICE F y(int p, int /*i*/) const { return y_[p]; }
  ONEPASS_DEVICE F maximum(int p) const { return x_[p]; }

  template <class Fill>
  ONEPASS_DEVICE static void write(const RowLayouts& layouts, const RowStarts& row, int64_t first,
                                   int stride, int left, const Fill& fill) {
    F values[packs][pack];
    ONEPASS_UNROLL
    for (int p = 0; p < packs; ++p) fill(p, values[p]);
    std::byte* addresses[packs];
    locate(layouts.out.along, row.out, first, stride, addresses);
    with_stored_type<F>(layouts.out.dtype, [&](auto stored) {
      ONEPASS_UNROLL
      for (int p = 0; p < packs; ++p) {
        if (p * stride < left) store(addresses[p], narrow<decltype(stored)>(values[p][0]));
      }
    });
  }

 private:
  template <class Byte>
  ONEPASS_DEVICE static void locate(const Indexer& along, Byte* row, int64_t first, int stride,
                                    Byte* (&addresses)[packs]) {
    if (along.is_one_row()) {
      addresses[0] = row + first * along.column_stride();
      ONEPASS_UNROLL
      for (int p = 1; p < packs; ++p)
        addresses[p] = addresses[p - 1] + stride * along.column_stride();
      return;
    }
    ONEPASS_UNROLL
    for (int p = 0; p < packs; ++p) addresses[p] = row + along.offset(first + p * stride);
  }

  F x_[packs];
  F y_[packs];
};

}  // namespace onepass::gpu
