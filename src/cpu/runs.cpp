#include "cpu/runs.h"

#include "core/threads.h"
#include "cpu/cpu.h"
#include "cpu/rectangle.h"

namespace onepass::cpu {
namespace {

// Copies `count` elements from `position` on, as rectangles of the last axis and one before it.
template <bool reading>
void move(const View& view, int64_t position, int64_t count, std::byte* run) {
  const int64_t size = size_of(view.dtype), length = view.shape.back();
  // Row i of `own` is `pitch` * i elements past `first` in the run.
  const auto copy = [&](Grid own, int64_t rows, int64_t columns, int64_t first, int64_t pitch) {
    const Grid packed{run + first * size, pitch * size, size};
    copy_rectangle(size, reading ? packed : own, reading ? own : packed, rows, columns);
  };
  const int64_t across = view.byte_strides.back();
  const int down = view.rank() - 2;
  if (down < 0) return copy({view.data + position * across, 0, across}, 1, count, 0, 0);
  const int64_t height = view.shape[down], plane = height * length;
  const int64_t ahead = reading ? row_ahead(view) : 0;
  int64_t index[max_rank];
  for (int axis = down + 1; axis >= 0; position /= view.shape[axis--])
    index[axis] = position % view.shape[axis];
  for (int64_t column = index[down + 1], done = 0; count > 0;
       column = 0, count -= done, run += done * size) {
    Grid own{view.data + column * across, view.byte_strides[down], across};
    for (int axis = 0; axis <= down; ++axis) own.data += index[axis] * view.byte_strides[axis];
    int axis = down;
    // Many small planes take fewer rectangles with one row from each.
    if (down > 0 && column == 0 && index[down] == 0 && count / height > plane &&
        view.shape[down - 1] - index[down - 1] > height) {
      --axis;
      const int64_t planes = std::min(view.shape[axis] - index[axis], count / plane);
      for (int64_t row = 0; row < height; ++row)
        copy({own.data + row * own.down, view.byte_strides[axis], across}, planes, length,
             row * length, plane);
      index[axis] += planes;
      done = planes * plane;
    } else {
      const int64_t left = column > 0 || count < length ? 1 : height - index[down];
      const int64_t rows = left == 1 || left * length <= count ? left : count / length;
      const int64_t columns = std::min(count, length - column);
      for (int64_t row = 0; ahead != 0 && row < rows; ++row)
        prefetch_row(own.data + row * own.down + ahead, columns * size);
      copy(own, rows, columns, 0, columns);
      index[down] += rows;
      done = rows * columns;
    }
    for (; axis > 0 && index[axis] == view.shape[axis]; ++index[--axis]) index[axis] = 0;
  }
}

}  // namespace

void gather(const View& from, int64_t position, int64_t count, std::byte* to) {
  // A row that is broadcast is read once, and then doubled.
  const bool periodic = from.rank() == 2 && from.byte_strides[0] == 0;
  const int64_t distinct = periodic ? std::min(count, from.shape[1]) : count;
  const int64_t size = size_of(from.dtype);
  move<true>(from, position, distinct, to);
  for (int64_t done = distinct; done < count; done *= 2)
    std::memcpy(to + done * size, to, std::min(done, count - done) * size);
}

void scatter(const std::byte* from, const View& to, int64_t position, int64_t count) {
  move<false>(to, position, count, const_cast<std::byte*>(from));
}

View turn(const View& from, std::byte* to, const Dims& strides) {
  const View copy(to, from.dtype, from.shape, strides, from.device);
  const int64_t rows = from.shape[1], columns = from.shape[2], size = size_of(from.dtype);
  const int64_t down = from.byte_strides[1], across = from.byte_strides[2];
  // Columns that are read side by side, and that are fetched ahead. Few or close ones need neither.
  const bool is_spread = columns > 32 && std::abs(across) > 128;
  const int64_t band = is_spread ? 8 : columns;
  for (int64_t plane = 0; plane < from.shape[0]; ++plane) {
    for (int64_t first = 0; first < columns; first += band) {
      std::byte* const top = from.data + plane * from.byte_strides[0] + first * across;
      for (int64_t i = 2 * band; is_spread && i < 3 * band; ++i) {
        for (int64_t byte = 0; byte < rows * size + 64; byte += 64)
          __builtin_prefetch(top + i * across + (down < 0 ? -byte : byte), 0, 2);
      }
      copy_rectangle(size,
                     {to + plane * copy.byte_strides[0] + first * size, copy.byte_strides[1], size},
                     {top, down, across}, rows, std::min(band, columns - first));
    }
  }
  return copy;
}

void read_run(const View& from, int64_t position, int64_t count, Sink to) {
  if (from.dtype == to.dtype) return gather(from, position, count, to.data);
  Staging staging;
  for (int64_t run = 0; count > 0; position += run, count -= run) {
    const int64_t adjacent = adjacent_from(from, position);
    run = std::min(count, adjacent > 0 ? adjacent : staged_elements);
    if (adjacent == 0) gather(from, position, run, staging.bytes);
    convert({adjacent > 0 ? address_of(from, position) : staging.bytes, from.dtype, false,
             adjacent == 0 || is_cached(from)},
            to, run);
    to.data += run * size_of(to.dtype);
  }
}

void write_run(Source from, const View& to, int64_t position, int64_t count) {
  if (from.dtype == to.dtype) return scatter(from.data, to, position, count);
  Staging staging;
  for (int64_t run = 0; count > 0; position += run, count -= run) {
    const int64_t adjacent = adjacent_from(to, position);
    run = std::min(count, adjacent > 0 ? adjacent : staged_elements);
    convert(from, {adjacent > 0 ? address_of(to, position) : staging.bytes, to.dtype}, run);
    if (adjacent == 0) scatter(staging.bytes, to, position, run);
    from.data += run * size_of(from.dtype);
  }
}

void deliver_run(Source from, const View& to, int64_t position, int64_t count, bool stream) {
  const DType precision = std::max({from.dtype, to.dtype, DType::float32});
  produce_runs(
      to, position, position + count, stream, [](int64_t) { return largest<int64_t>; },
      [&](int64_t first, int64_t length, Sink sink) {
        const Source part{from.data + (first - position) * size_of(from.dtype), from.dtype};
        map_steps(Formula::identity, precision, part, {}, sink, round_up(length, step_elements));
      });
}

double read_number(const std::byte* address, DType dtype) {
  if (dtype == DType::float32) return load_unaligned<float>(address);
  if (dtype == DType::float64) return load_unaligned<double>(address);
  double number = 0;
  convert({address, dtype}, sink_of(&number), 1);
  return number;
}

void run(Call& call, const CopyBytesTask& task) {
  parallel_for(call, task.count, elements_per_task, [&](int64_t begin, int64_t end) {
    if (is_flat(task.to)) return gather(task.from, begin, end - begin, task.to.data + begin);
    scatter(task.from.data + begin, task.to, begin, end - begin);
  });
}

}  // namespace onepass::cpu
