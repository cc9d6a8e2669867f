// Moves a band of rows between the arrays and lines: one for each step along the rows, with a lane
// for each row.
#if defined(ONEPASS_CPU_LINES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ONEPASS_CPU_LINES_INL_H
#undef ONEPASS_CPU_LINES_INL_H
#else
#define ONEPASS_CPU_LINES_INL_H
#endif

#include "cpu/rectangle.h"
#include "cpu/rows/bands.h"
#include "cpu/runs.h"
#include "cpu/steps-inl.h"
#include "cpu/transpose-inl.h"

HWY_BEFORE_NAMESPACE();
namespace onepass::cpu::HWY_NAMESPACE {

template <class F>
class BandLines {
  using enum Bands::Kind;

 public:
  static constexpr int64_t room = held_elements + step_elements;

  int64_t first_row;
  int64_t rows;
  int64_t lanes_used;  // Of a line. Some of them may hold no row.
  int64_t pitch;

  BandLines(const Bands& bands, int64_t index) : bands_(bands), length_(bands.task.length) {
    const int64_t width = bands.width;
    if (bands.kind == turned) {
      const int64_t slabs = std::min(bands.size, bands.task.count / width - index * bands.size);
      first_row = index * bands.size * width;
      rows = slabs * width;
      pitch = lanes_used = round_up(slabs, line_unit) * width;
      return;
    }
    const int64_t column = index % bands.per_slab() * bands.size;
    first_row = index / bands.per_slab() * width + column;
    corner_ = (first_row - column) * length_ + column;
    rows = std::min(bands.size, width - column);
    lanes_used = round_up(rows * bands.fold, line_unit);
    pitch = bands.kind == folded ? lanes_used : pitch_for(rows);
  }

  // Where the lines of so many steps end.
  [[nodiscard]] int64_t end_of(int64_t steps) const { return ceil_div(steps, bands_.fold) * pitch; }
  [[nodiscard]] int64_t step_pitch() const { return bands_.kind == folded ? rows : pitch; }
  [[nodiscard]] int64_t lane_of(int64_t row) const {
    const int64_t width = bands_.width;
    return bands_.kind == turned && width > 1 ? row % width * (pitch / width) + row / width : row;
  }

  // Gives every step of a folded line the numbers of the first.
  void repeat(F* line) const {
    for (int64_t i = rows; i < rows * bands_.fold; ++i) line[i] = line[i - rows];
  }

  // `slabs` is the array as Bands has it. Steps that a folded line lacks become `padding`.
  HWY_NOINLINE void read(const RowArray& array, const View& slabs, int64_t step, int64_t steps,
                         F* lines, F padding) const {
    if (bands_.kind == turned) return read_turned(slabs, lines);
    if (goes_by_rows(array, steps)) {
      std::fill_n(lines, end_of(steps), F{0});
      move_rows<true>(array.all, step, steps, lines);
    } else if (bands_.kind == folded) {
      read_run(slabs, position_of(step), steps * rows, sink_of(lines));
    } else if (has_lines(array)) {
      with_float_type(array.all.dtype, [&]<class T>(T) HWY_ATTR {
        if constexpr (std::is_same_v<Wide<T>, F>) read_lines<T>(array, step, steps, lines);
      });
    } else {
      for (int64_t i = 0; i < steps; ++i) {
        F* const line = lines + i * pitch;
        read_run(slabs, position_of(step + i), rows, sink_of(line));
        std::fill(line + rows, line + lanes_used, F{0});
      }
    }
    std::fill(lines + steps * step_pitch(), lines + end_of(steps), padding);
  }

  HWY_NOINLINE void write(F* lines, int64_t step, int64_t steps, bool stream) const {
    const RowArray& out = bands_.task.out;
    if (bands_.kind == turned) return write_turned(lines, stream);
    std::fill_n(lines + end_of(steps), step_elements, F{0});
    // Rows and lines are too short to bypass the caches.
    if (goes_by_rows(out, steps)) {
      move_rows<false>(out.all, step, steps, lines);
    } else if (bands_.kind == folded) {
      deliver_run(source_of(lines), bands_.out, position_of(step), steps * rows, stream);
    } else if (has_lines(out)) {
      write_lines(lines, step, steps);
    } else {
      for (int64_t i = 0; i < steps; ++i)
        deliver_run(source_of(lines + i * pitch), bands_.out, position_of(step + i), rows, false);
    }
  }

  HWY_NOINLINE void read_plane(const RowNumbers& numbers, int plane, F* line) const {
    alignas(64) F values[widest_band];
    read_run(plane_of(numbers, plane), first_row, rows, sink_of(values));
    std::fill_n(line, lanes_used, F{0});
    for (int64_t row = 0; row < rows; ++row) line[lane_of(row)] = values[row];
    repeat(line);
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

  void read_turned(const View& slabs, F* lines) const {
    alignas(64) F staged[turned_elements + step_elements];
    const int64_t count = rows * length_;
    read_run(slabs, first_row * length_, count, sink_of(staged));
    std::fill(staged + count, staged + pitch * length_ + line_unit, F{0});
    transpose<F>(sink_of(staged).data, pitch / bands_.width, length_ * bands_.width, lines,
                 pitch / bands_.width);
  }

  void write_turned(F* lines, bool stream) const {
    // The last, partial vector of each slab first, since it runs over into the next.
    alignas(64) F staged[turned_elements + step_elements + line_unit];
    const int64_t slab = length_ * bands_.width, slabs = pitch / bands_.width;
    const auto n = static_cast<int64_t>(Lanes(BlockTag<F>()));
    std::fill(lines + slab * slabs, lines + round_up(slab, n) * slabs + line_unit, F{0});
    for (int64_t i = (slab - 1) / n * n; i >= 0; i -= n)
      transpose<F>(sink_of(lines + i * slabs).data, n, slabs, staged + i, slab);
    deliver_run(source_of(staged), bands_.out, first_row * length_, rows * length_, stream);
  }

  // Of an array that, unlike x, has its rows side by side.
  static bool goes_by_rows(const RowArray& array, int64_t steps) {
    return is_flat(array.along) && steps >= line_unit;
  }

  // Through a buffer in the first cache, which holds a run of each of a few rows.
  template <bool reading>
  void move_rows(const View& array, int64_t step, int64_t steps, F* lines) const {
    constexpr int64_t size = sizeof(F), most = 256 + line_unit;
    alignas(64) F runs[line_unit * most];
    // Whole rows follow one another, and so make a single run.
    const bool whole = steps == length_ && steps <= most;
    const int64_t spacing = whole ? steps : most, batch = most / spacing * line_unit;
    for (int64_t first = 0; first < rows; first += batch) {
      const int64_t height = std::min(batch, rows - first), joined = whole ? height : 1;
      for (int64_t done = 0; done < steps; done += most) {
        const int64_t count = std::min(most, steps - done);
        const Grid buffer{sink_of(runs).data, spacing * size, size};
        const Grid own{sink_of(lines + done * step_pitch() + first).data, size,
                       step_pitch() * size};
        if (!reading) copy_rectangle(size, buffer, own, height, count);
        for (int64_t row = 0; row < height; row += joined) {
          const int64_t position = (first_row + first + row) * length_ + step + done;
          F* const run = runs + row * spacing;
          reading ? read_run(array, position, joined * count, sink_of(run))
                  : write_run(source_of(run), array, position, joined * count);
        }
        if (reading) copy_rectangle(size, own, buffer, height, count);
      }
    }
  }

  // Whether the lines lie in the array, evenly spaced.
  [[nodiscard]] bool has_lines(const RowArray& array) const {
    const DType dtype = array.all.dtype;
    return array.along.rank() == 1 && array.rows.shape.back() >= bands_.width &&
           array.rows.byte_strides.back() == size_of(dtype) &&
           std::max(dtype, DType::float32) == dtype_of<F>() &&
           is_aligned(array.all, size_of(dtype));
  }

  // Calls visit(the offset of a line, its address in the array).
  template <class Visit>
  HWY_INLINE void for_each_line(const RowArray& array, int64_t step, int64_t steps,
                                const Visit& visit) const {
    const int64_t stride = array.along.byte_strides[0], bytes = rows * size_of(array.all.dtype);
    const int64_t lookahead = 4 + 4096 / std::max<int64_t>(bytes, 128);
    std::byte* address = address_of(array.rows, first_row) + step * stride;
    for (int64_t i = 0; i < steps; ++i, address += stride) {
      // Past the last step come the first ones of the next band.
      const int64_t later = step + i + lookahead;
      const std::byte* const ahead =
          address + lookahead * stride + (later < length_ ? 0 : bytes - length_ * stride);
      prefetch_row(ahead, bytes);
      visit(i * pitch, address);
    }
  }

  template <class T>
  HWY_INLINE void read_lines(const RowArray& array, int64_t step, int64_t steps, F* lines) const {
    const Tag<F> d;
    const int64_t n = lanes<F>(), count = rows, used = lanes_used;
    for_each_line(array, step, steps, [&](int64_t offset, const std::byte* from) HWY_ATTR {
      int64_t i = 0;
      for (; i + n <= count; i += n)
        Store(load_as<T>(d, from + i * sizeof(T)), d, lines + offset + i);
      for (; i < used; i += n) {
        Store(i < count ? load_first<T>(d, from + i * sizeof(T), count - i) : Zero(d), d,
              lines + offset + i);
      }
    });
  }

  void write_lines(const F* lines, int64_t step, int64_t steps) const {
    const Tag<F> d;
    const DType dtype = bands_.out.dtype;
    const int64_t n = 4 * lanes<F>(), count = rows, size = size_of(dtype);
    for_each_line(bands_.task.out, step, steps, [&](int64_t offset, std::byte* to) HWY_ATTR {
      const auto store = [&](int64_t i, std::byte* at) HWY_ATTR {
        Vector<F> a, b, c, e;
        load_four<F>(d, source_of(lines + offset + i).data, a, b, c, e);
        store_step<false>(d, dtype, at, a, b, c, e);
      };
      if (count < n) {
        std::byte whole[step_elements * sizeof(F)];
        store(0, whole);
        std::memcpy(to, whole, count * size);
        return;
      }
      for (int64_t i = 0; i < count - n; i += n) store(i, to + i * size);
      store(count - n, to + (count - n) * size);
    });
  }

  [[nodiscard]] int64_t position_of(int64_t step) const { return corner_ + step * bands_.width; }

  const Bands& bands_;
  const int64_t length_;
  int64_t corner_ = 0;  // The position of the first element, unless the band is turned.
};

}  // namespace onepass::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
