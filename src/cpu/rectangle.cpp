// Vectors serve rows that are adjacent, repeated or every other element, and matrices that are
// transposed. A row's last vector overlaps the one before it.
#include "cpu/rectangle.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/rectangle.cpp"
#include <hwy/foreach_target.h>

#include "cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace onepass::cpu::HWY_NAMESPACE {
namespace {

// Fills rows of adjacent elements from those `step` elements apart, with the widest vectors that
// fit.
template <class U, int step, size_t most = 64 / sizeof(U)>
void copy_rows(Grid to, Grid from, int64_t rows, int64_t columns) {
  // With gaps, the last element goes alone, since its vector would end past it.
  const int64_t count = columns - (step == 2 ? 1 : 0);
  if constexpr (most * sizeof(U) > (step == 2 ? 16 : sizeof(U))) {
    if (count < int64_t{most}) return copy_rows<U, step, most / 2>(to, from, rows, columns);
  }
  const CappedTag<U, most> d;
  const auto n = static_cast<int64_t>(Lanes(d));
  for (; rows > 0; --rows, to.data += to.down, from.data += from.down) {
    const auto first = Set(d, load_unaligned<U>(from.data));
    const auto move = [&](int64_t i) HWY_ATTR {
      auto value = step == 0 ? first : load_bytes(d, from.data + i * step * sizeof(U));
      if constexpr (step == 2)
        value = ConcatEven(d, load_bytes(d, from.data + (2 * i + n) * sizeof(U)), value);
      store_bytes<false>(d, value, to.data + i * sizeof(U));
    };
    for (int64_t i = 0; i + n < count; i += n) move(i);
    move(count - n);
    if (step == 2)
      std::memcpy(to.data + count * sizeof(U), from.data + count * from.across, sizeof(U));
  }
}

#if !HWY_HAVE_SCALABLE
// Rows of adjacent elements from such columns, in squares of 16 bytes a side.
template <class U>
void transpose(Grid to, Grid from, int64_t rows, int64_t columns) {
  const Full128<U> d;
  constexpr int64_t n = 16 / sizeof(U);
  for (int64_t next_column = 0; next_column < columns; next_column += n) {
    for (int64_t next_row = 0; next_row < rows; next_row += n) {
      const int64_t row = std::min(next_row, rows - n), column = std::min(next_column, columns - n);
      std::array<Vec<decltype(d)>, n> lines, mixed;
      HWY_UNROLL(16)
      for (int64_t i = 0; i < n; ++i)
        lines[i] = load_bytes(d, from.data + (column + i) * from.across + row * sizeof(U));
      HWY_UNROLL(4)
      for (int64_t round = 1; round < n; round *= 2, lines = mixed) {
        HWY_UNROLL(8)
        for (int64_t i = 0; i < n / 2; ++i) {
          mixed[2 * i] = InterleaveLower(d, lines[i], lines[i + n / 2]);
          mixed[2 * i + 1] = InterleaveUpper(d, lines[i], lines[i + n / 2]);
        }
      }
      HWY_UNROLL(16)
      for (int64_t i = 0; i < n; ++i)
        store_bytes<false>(d, lines[i], to.data + (row + i) * to.down + column * sizeof(U));
    }
  }
}
#endif

template <class U>
void copy_as(Grid to, Grid from, int64_t rows, int64_t columns) {
  constexpr int64_t size = sizeof(U), n = 16 / size;
  // Below this, a row costs more to start than to copy.
  constexpr int64_t short_row = 8;
  if (to.across == size && from.across == size) return copy_rows<U, 1>(to, from, rows, columns);
  if (to.across == size && from.across == 0) return copy_rows<U, 0>(to, from, rows, columns);
  if (to.across == size && from.across == 2 * size && columns > n)
    return copy_rows<U, 2>(to, from, rows, columns);
  const Grid turned_to{to.data, to.across, to.down}, turned_from{from.data, from.across, from.down};
#if !HWY_HAVE_SCALABLE
  if (std::min(rows, columns) >= n) {
    if (to.across == size && from.down == size) return transpose<U>(to, from, rows, columns);
    if (to.down == size && from.across == size)
      return transpose<U>(turned_to, turned_from, columns, rows);
  }
#endif
  if (columns < short_row && rows > columns) {
    to = turned_to, from = turned_from;
    std::swap(rows, columns);
  }
  for (; rows > 0; --rows, to.data += to.down, from.data += from.down) {
    HWY_UNROLL(4)
    for (int64_t i = 0; i < columns; ++i)
      std::memcpy(to.data + i * to.across, from.data + i * from.across, size);
  }
}

}  // namespace

void copy_any(int64_t size, const Grid& to, const Grid& from, int64_t rows, int64_t columns) {
  switch (size) {
    case 1: return copy_as<uint8_t>(to, from, rows, columns);
    case 2: return copy_as<uint16_t>(to, from, rows, columns);
    case 4: return copy_as<uint32_t>(to, from, rows, columns);
    default: return copy_as<uint64_t>(to, from, rows, columns);
  }
}

}  // namespace onepass::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace onepass::cpu {

void copy_rectangle(int64_t size, Grid to, Grid from, int64_t rows, int64_t columns) {
  if (rows > 0 && columns > 0) ONEPASS_DISPATCH(copy_any)(size, to, from, rows, columns);
}

}  // namespace onepass::cpu
#endif
