// Some columns of an array of entries or of segments, reached by the entries' positions.
#pragma once

#include "cpu/runs.h"

namespace onepass::cpu {

// values[i] = array[position + i], or array[values[i]] if `indirect`.
void read_indices(const View& array, int64_t position, int64_t count, bool indirect,
                  int64_t* values);

class Band {
 public:
  static constexpr int64_t max_width = 64;

  // The columns from `first` on. A position goes through `order` and then through `index`, where
  // those have data, to give a row.
  Band(const Entries& array, const View& order, const View& index, int64_t first, int64_t width);

  // `count` rows, side by side in `to` or `from`.
  void read(int64_t position, int64_t count, Sink to) const;
  // `from` has room to be read in whole steps.
  void write(Source from, int64_t position, int64_t count, bool stream) const;
  // In these two, row i is for position + places[i]. One that the array lacks is not written.
  void read_at(int64_t position, const uint16_t* places, int64_t count, Sink to) const;
  void write_at(Source from, int64_t position, const uint16_t* places, int64_t count,
                int64_t rows) const;

  // Null unless the rows from `position` on follow one another in memory.
  [[nodiscard]] const std::byte* address_at(int64_t position) const {
    return whole_ ? address_of(array_.all, position * width_) : nullptr;
  }

 private:
  template <bool reading, class Find>
  void move(std::byte* packed, DType dtype, int64_t count, const Find& find) const;
  void find_rows(int64_t position, int64_t count, int64_t* rows) const;
  void find_rows_at(int64_t position, const uint16_t* places, int64_t count, int64_t* rows) const;

  const Entries& array_;
  const View& order_;
  const View& index_;
  const int64_t first_;
  const int64_t width_;
  const bool whole_;  // Whether positions and columns are those of array_.all.
};

}  // namespace onepass::cpu
