// The arrays of a SegmentTask, reached element by element. A thread takes a few entries at once.
#pragma once

#include "gpu/indexer.h"
#include "gpu/segments/index_array.h"

namespace onepass::gpu {

struct EntryArray {
  std::byte* data;
  int64_t stride;
  DType dtype;
  Indexer columns;

  EntryArray(Call& call, const Entries& entries)
      : data(entries.columns.data), stride(entries.stride), dtype(entries.columns.dtype) {
    if (data != nullptr) columns = Indexer(call, entries.columns);
  }

  // `column` is one for all, or an array with one for each row.
  template <class F, int count, class Column>
  ONEPASS_DEVICE void read(const int64_t (&rows)[count], const Column& column, F* values) const {
    const std::byte* addresses[count];
    locate(rows, column, addresses);
    load_all<count>([&](int i) { return addresses[i]; }, values);
  }

  // The rows first + place(i).
  template <int count, class F, class Place>
  ONEPASS_DEVICE void read_from(int64_t first, const Place& place, int64_t column,
                                F* values) const {
    const std::byte* const base = data + columns.offset(column) + first * stride;
    load_all<count>([&](int i) { return base + static_cast<uint32_t>(place(i)) * stride; }, values);
  }

  // `wanted` has a bit for each row.
  template <class F, int count, class Column>
  ONEPASS_DEVICE void write(const int64_t (&rows)[count], const Column& column, uint32_t wanted,
                            const F* values) const {
    std::byte* addresses[count];
    locate(rows, column, addresses);
    with_stored_type<F>(dtype, [&](auto stored) {
      ONEPASS_UNROLL
      for (int i = 0; i < count; ++i) {
        if ((wanted >> i & 1) != 0) store(addresses[i], narrow<decltype(stored)>(values[i]));
      }
    });
  }

 private:
  template <int count, class F, class Address>
  ONEPASS_DEVICE void load_all(const Address& address_of, F* values) const {
    with_stored_type<F>(dtype, [&](auto stored) {
      ONEPASS_UNROLL
      for (int i = 0; i < count; ++i) values[i] = widen(load<decltype(stored)>(address_of(i)));
    });
  }

  template <int count, class Column, class Address>
  ONEPASS_DEVICE void locate(const int64_t (&rows)[count], const Column& column,
                             Address (&addresses)[count]) const {
    if constexpr (std::is_array_v<Column>) {
      ONEPASS_UNROLL
      for (int i = 0; i < count; ++i)
        addresses[i] = data + columns.offset(column[i]) + rows[i] * stride;
    } else {
      std::byte* const base = data + columns.offset(column);
      ONEPASS_UNROLL
      for (int i = 0; i < count; ++i) addresses[i] = base + rows[i] * stride;
    }
  }
};

template <RowFamily family>
struct EntryArrays {
  static constexpr bool has_y = family == RowFamily::project;
  struct Absent {
    Absent(Call& /*call*/, const Entries& /*entries*/) {}
  };

  EntryArray x;
  std::conditional_t<has_y, EntryArray, Absent> y;
  std::conditional_t<has_y, Absent, EntryArray> given;
  EntryArray out;
  IndexArray order;
  IndexArray index;
  int64_t segments;
  int64_t count;
  RowOptions options;
  bool totals;

  EntryArrays(Call& call, const SegmentTask& task)
      : x(call, task.x),
        y(call, task.y),
        given(call, task.given),
        out(call, task.out),
        order(task.grouping.order),
        index(task.grouping.index),
        segments(task.grouping.count),
        count(task.count),
        options(task.options),
        totals(task.totals) {}

  [[nodiscard]] constexpr bool numbered() const { return totals || options.given_planes > 0; }

  template <class F, int n, class Column>
  ONEPASS_DEVICE void read(const int64_t (&entries)[n], const Column& column, F* x_values,
                           [[maybe_unused]] F* y_values) const {
    x.read(entries, column, x_values);
    if constexpr (has_y) y.read(entries, column, y_values);
  }

  template <int n, class F, class Place>
  ONEPASS_DEVICE void read_from(int64_t first, const Place& place, int64_t column, F* x_values,
                                [[maybe_unused]] F* y_values) const {
    x.template read_from<n>(first, place, column, x_values);
    if constexpr (has_y) y.template read_from<n>(first, place, column, y_values);
  }

  // Returns a bit for each entry that has a segment. The others get segment 0.
  template <int n>
  ONEPASS_DEVICE uint32_t find_segments(const int64_t (&entries)[n], int64_t (&found)[n]) const {
    index.read(found, 0, [&](int i) { return entries[i]; });
    uint32_t valid = 0;
    ONEPASS_UNROLL
    for (int i = 0; i < n; ++i) {
      if (static_cast<uint64_t>(found[i]) < static_cast<uint64_t>(segments)) {
        valid |= 1U << i;
      } else {
        found[i] = 0;
      }
    }
    return valid;
  }
};

}  // namespace onepass::gpu
