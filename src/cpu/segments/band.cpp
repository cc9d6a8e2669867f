// Rows at random places are taken in batches: all are asked for, and then all are moved.
#include "cpu/segments/band.h"

#include <numeric>

namespace onepass::cpu {
namespace {

constexpr int64_t batch_rows = 256;

template <class Body>
void with_constant_size(int64_t bytes, const Body& body) {
  switch (bytes) {
    case 2: return body(std::integral_constant<size_t, 2>{});
    case 4: return body(std::integral_constant<size_t, 4>{});
    case 8: return body(std::integral_constant<size_t, 8>{});
    case 16: return body(std::integral_constant<size_t, 16>{});
    case 32: return body(std::integral_constant<size_t, 32>{});
    case 64: return body(std::integral_constant<size_t, 64>{});
    default: return body(static_cast<size_t>(bytes));
  }
}

}  // namespace

void read_indices(const View& array, int64_t position, int64_t count, bool indirect,
                  int64_t* values) {
  if (array.data == nullptr) return indirect ? void() : std::iota(values, values + count, position);
  with_index_type(array.dtype, [&]<class I>(I) {
    const std::byte* const data = array.data;
    const int64_t stride = array.byte_strides[0];
    const auto fill = [&](const auto& place) {
      for (int64_t i = 0; i < count; ++i) values[i] = load_unaligned<I>(place(i));
    };
    if (indirect) return fill([&](int64_t i) { return data + values[i] * stride; });
    if (stride == sizeof(I))
      return fill([&](int64_t i) { return data + (position + i) * sizeof(I); });
    fill([&](int64_t i) { return data + (position + i) * stride; });
  });
}

Band::Band(const Entries& array, const View& order, const View& index, int64_t first, int64_t width)
    : array_(array),
      order_(order),
      index_(index),
      first_(first),
      width_(width),
      whole_(order.data == nullptr && index.data == nullptr && width == array.columns.size()) {}

void Band::find_rows(int64_t position, int64_t count, int64_t* rows) const {
  read_indices(order_, position, count, false, rows);
  read_indices(index_, 0, count, true, rows);
}

void Band::find_rows_at(int64_t position, const uint16_t* places, int64_t count,
                        int64_t* rows) const {
  for (int64_t i = 0; i < count; ++i) rows[i] = position + places[i];
  read_indices(order_, 0, count, true, rows);
  read_indices(index_, 0, count, true, rows);
}

// find(done, count, rows) gives the next rows. A negative one is left out.
template <bool reading, class Find>
void Band::move(std::byte* packed, DType dtype, int64_t count, const Find& find) const {
  View entry = array_.columns;
  std::byte* const base = address_of(entry, first_);
  const int64_t stride = array_.stride;
  const int64_t bytes = width_ * size_of(entry.dtype);
  Staging staging;
  int64_t rows[batch_rows];
  const int64_t most = std::min(batch_rows, staged_elements / width_);
  for (int64_t done = 0; done < count; done += most) {
    const int64_t size = std::min(most, count - done);
    find(done, size, rows);
    for (int64_t i = 0; i < size; ++i) {
      for (int64_t byte = 0; byte < bytes; byte += 64)
        __builtin_prefetch(base + rows[i] * stride + byte, reading ? 0 : 1, 2);
    }
    std::byte* const own = packed + done * width_ * size_of(dtype);
    const bool converts = dtype != entry.dtype;
    std::byte* const raw = converts ? staging.bytes : own;
    if (converts && !reading) convert({own, dtype}, {raw, entry.dtype}, size * width_);
    const auto for_each = [&](const auto& move_row) {
      for (int64_t i = 0; i < size; ++i) {
        if (reading || rows[i] >= 0) move_row(rows[i] * stride, raw + i * bytes);
      }
    };
    if (is_flat(entry)) {
      with_constant_size(bytes, [&](auto length) {
        for_each([&](int64_t offset, std::byte* at) {
          std::memcpy(reading ? at : base + offset, reading ? base + offset : at, length);
        });
      });
    } else {
      for_each([&](int64_t offset, std::byte* at) {
        entry.data = array_.columns.data + offset;
        reading ? gather(entry, first_, width_, at) : scatter(at, entry, first_, width_);
      });
    }
    if (converts && reading) convert({raw, entry.dtype}, {own, dtype}, size * width_);
  }
}

void Band::read(int64_t position, int64_t count, Sink to) const {
  if (whole_) return read_run(array_.all, position * width_, count * width_, to);
  move<true>(to.data, to.dtype, count, [&](int64_t done, int64_t size, int64_t* rows) {
    find_rows(position + done, size, rows);
  });
}

void Band::write(Source from, int64_t position, int64_t count, bool stream) const {
  if (whole_) return deliver_run(from, array_.all, position * width_, count * width_, stream);
  move<false>(
      const_cast<std::byte*>(from.data), from.dtype, count,
      [&](int64_t done, int64_t size, int64_t* rows) { find_rows(position + done, size, rows); });
}

void Band::read_at(int64_t position, const uint16_t* places, int64_t count, Sink to) const {
  move<true>(to.data, to.dtype, count, [&](int64_t done, int64_t size, int64_t* rows) {
    find_rows_at(position, places + done, size, rows);
  });
}

void Band::write_at(Source from, int64_t position, const uint16_t* places, int64_t count,
                    int64_t rows) const {
  move<false>(const_cast<std::byte*>(from.data), from.dtype, count,
              [&](int64_t done, int64_t size, int64_t* found) {
                find_rows_at(position, places + done, size, found);
                for (int64_t i = 0; i < size; ++i) found[i] = found[i] < rows ? found[i] : -1;
              });
}

}  // namespace onepass::cpu
