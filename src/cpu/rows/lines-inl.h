// Moves a band of rows between the arrays and lines: one for each step along the rows, with a lane
// for each row.
#if defined(ONEPASS_CPU_LINES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ONEPASS_CPU_LINES_INL_H
#undef ONEPASS_CPU_LINES_INL_H
#else
#define ONEPASS_CPU_LINES_INL_H
#endif

#include "cpu/rows/bands.h"
#include "cpu/runs.h"
#include "cpu/transpose-inl.h"

HWY_BEFORE_NAMESPACE();
namespace onepass::cpu::HWY_NAMESPACE {

template <class F>
class BandLines {
 public:
  static constexpr int64_t room = held_elements + step_elements;

  int64_t first_row;
  int64_t rows;
  int64_t lanes_used;  // Of a line. Some of them may hold no row.
  int64_t pitch;

  BandLines(const Bands& bands, int64_t index) : bands_(bands), length_(bands.task.length) {
    const int64_t width = bands.width;
    if (bands.turned) {
      const int64_t slabs = std::min(bands.size, bands.task.count / width - index * bands.size);
      first_row = index * bands.size * width;
      rows = slabs * width;
      pitch = lanes_used = round_up(slabs, line_unit) * width;
    } else {
      const int64_t column = index % bands.per_slab() * bands.size;
      first_row = index / bands.per_slab() * width + column;
      corner_ = (first_row - column) * length_ + column;
      rows = std::min(bands.size, width - column);
      lanes_used = round_up(rows, line_unit);
      // A pitch that is no power of two spreads the lines over the cache's sets.
      pitch = lanes_used | line_unit;
    }
  }

  [[nodiscard]] int64_t most_steps() const { return held_elements / pitch; }
  [[nodiscard]] int64_t lane_of(int64_t row) const {
    const int64_t width = bands_.width;
    return bands_.turned && width > 1 ? row % width * (pitch / width) + row / width : row;
  }

  HWY_NOINLINE void read(const View& array, int64_t step, int64_t steps, F* lines) const {
    if (bands_.turned) {
      alignas(64) F staged[turned_elements + step_elements];
      const int64_t count = rows * length_;
      read_run(array, first_row * length_, count, sink_of(staged));
      std::fill(staged + count, staged + pitch * length_ + line_unit, F{0});
      transpose<F>(sink_of(staged).data, pitch / bands_.width, length_ * bands_.width, lines,
                   pitch / bands_.width);
      return;
    }
    for (int64_t i = 0; i < steps; ++i) {
      fetch_beyond(array, step + i);
      F* const line = lines + i * pitch;
      read_run(array, position_of(step + i), rows, sink_of(line));
      std::fill(line + rows, line + lanes_used, F{0});
    }
  }

  HWY_NOINLINE void write(F* lines, int64_t step, int64_t steps, bool stream) const {
    // Lines are too short to bypass the caches.
    for (int64_t i = 0; !bands_.turned && i < steps; ++i) {
      fetch_beyond(bands_.out, step + i);
      deliver_run(source_of(lines + i * pitch), bands_.out, position_of(step + i), rows, false);
    }
    if (!bands_.turned) return;
    // The last, partial vector of each slab first, since it runs over into the next.
    alignas(64) F staged[turned_elements + step_elements + line_unit];
    const int64_t slab = length_ * bands_.width, slabs = pitch / bands_.width;
    const auto n = static_cast<int64_t>(Lanes(BlockTag<F>()));
    std::fill(lines + slab * slabs, lines + round_up(slab, n) * slabs + line_unit, F{0});
    for (int64_t i = (slab - 1) / n * n; i >= 0; i -= n)
      transpose<F>(sink_of(lines + i * slabs).data, n, slabs, staged + i, slab);
    deliver_run(source_of(staged), bands_.out, first_row * length_, rows * length_, stream);
  }

  HWY_NOINLINE void read_plane(const RowNumbers& numbers, int plane, F* line) const {
    alignas(64) F values[widest_band];
    read_run(plane_of(numbers, plane), first_row, rows, sink_of(values));
    std::fill_n(line, lanes_used, F{0});
    for (int64_t row = 0; row < rows; ++row) line[lane_of(row)] = values[row];
  }

  HWY_NOINLINE void write_plane(const F* line, const RowNumbers& numbers, int plane) const {
    alignas(64) F values[widest_band];
    for (int64_t row = 0; row < rows; ++row) values[row] = line[lane_of(row)];
    write_run(source_of(values), plane_of(numbers, plane), first_row, rows);
  }

 private:
  static View plane_of(const RowNumbers& numbers, int plane) {
    View view = numbers.rows;
    view.data += plane * numbers.plane_stride;
    return view;
  }

  void fetch_beyond(const View& array, int64_t step) const {
    constexpr int64_t lookahead = 8;
    if (step + lookahead >= length_) return;
    const std::byte* const ahead = address_of(array, position_of(step + lookahead));
    for (int64_t byte = 0; byte < rows * size_of(array.dtype); byte += 64) prefetch(ahead + byte);
  }

  [[nodiscard]] int64_t position_of(int64_t step) const { return corner_ + step * bands_.width; }

  const Bands& bands_;
  const int64_t length_;
  int64_t corner_ = 0;  // The position of the first element, unless the band is turned.
};

}  // namespace onepass::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
