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

  // The result is T or float, and the pack's address is aligned.
  ONEPASS_DEVICE static void write(const RowLayouts& layouts, const RowStarts& row, int64_t start,
                                   const F (&values)[pack]) {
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

 private:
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
  static constexpr int pack = 1;
  static constexpr int packs = 4;

  ONEPASS_DEVICE static int lead(const RowLayouts& /*layouts*/, const RowStarts& /*row*/) {
    return 0;
  }

  template <class Present>
  ONEPASS_DEVICE StridedStep(const RowLayouts& layouts, const RowStarts& row, int64_t first,
                             int stride, const Present& present) {
    const auto read = [&](const RowLayout& layout, const std::byte* data, F(&values)[packs]) {
      int64_t offsets[packs];
      ONEPASS_UNROLL
      for (int p = 0; p < packs; ++p)
        offsets[p] = layout.along.offset(first + (present(p) > 0 ? p * stride : 0));
      with_stored_type<F>(layout.dtype, [&](auto stored) {
        ONEPASS_UNROLL
        for (int p = 0; p < packs; ++p)
          values[p] = widen(load<decltype(stored)>(data + offsets[p]));
      });
    };
    read(layouts.x, row.x, x_);
    if (row.y != nullptr) read(layouts.y, row.y, y_);
  }

  ONEPASS_DEVICE F x(int p, int /*i*/) const { return x_[p]; }
  ONEPASS_DEVICE F y(int p, int /*i*/) const { return y_[p]; }
  ONEPASS_DEVICE F maximum(int p) const { return x_[p]; }

  ONEPASS_DEVICE static void write(const RowLayouts& layouts, const RowStarts& row, int64_t start,
                                   const F (&values)[pack]) {
    store_number(row.out + layouts.out.along.offset(start), layouts.out.dtype, values[0]);
  }

 private:
  F x_[packs];
  F y_[packs] = {1, 1, 1, 1};
};

}  // namespace onepass::gpu
