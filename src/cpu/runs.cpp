#include "cpu/runs.h"

#include <array>

#include "core/threads.h"
#include "cpu/cpu.h"

namespace onepass::cpu {
namespace {

// Calls visit(address, count) for each piece of a row from `position` on.
template <class Visit>
void for_each_row(const View& view, int64_t position, int64_t count, const Visit& visit) {
  const int last = view.rank() - 1;
  if (last == 0) return visit(view.data + position * view.byte_strides[0], count);
  int64_t index[max_rank];
  std::byte* row = view.data;
  const int64_t length = view.shape[last];
  int64_t column = position % length;
  position /= length;
  for (int axis = last - 1; axis >= 0; --axis) {
    index[axis] = position % view.shape[axis];
    position /= view.shape[axis];
    row += index[axis] * view.byte_strides[axis];
  }
  for (;; column = 0) {
    const int64_t run = std::min(count, length - column);
    visit(row + column * view.byte_strides[last], run);
    count -= run;
    if (count == 0) return;
    int axis = last - 1;
    for (; ++index[axis] == view.shape[axis]; --axis) {
      index[axis] = 0;
      row -= (view.shape[axis] - 1) * view.byte_strides[axis];
    }
    row += view.byte_strides[axis];
  }
}

template <int64_t size>
inline void copy_strided(std::byte* to, int64_t to_step, const std::byte* from, int64_t from_step,
                         int64_t count) {
  // Below this, calling memcpy costs more than it saves.
  constexpr int64_t short_run = 8;
  if (to_step == size && from_step == size && count > short_run) {
    std::memcpy(to, from, count * size);
  } else if (to_step == size && from_step == 0 && count > short_run) {
    const auto value = load_unaligned<std::array<std::byte, size>>(from);
    for (int64_t i = 0; i < count; ++i) std::memcpy(to + i * size, &value, size);
  } else {
#pragma GCC unroll 4
    for (int64_t i = 0; i < count; ++i) std::memcpy(to + i * to_step, from + i * from_step, size);
  }
}

template <class Body>
void with_size(DType dtype, const Body& body) {
  switch (size_of(dtype)) {
    case 1: return body(std::integral_constant<int64_t, 1>{});
    case 2: return body(std::integral_constant<int64_t, 2>{});
    case 4: return body(std::integral_constant<int64_t, 4>{});
    default: return body(std::integral_constant<int64_t, 8>{});
  }
}

}  // namespace

void gather(const View& from, int64_t position, int64_t count, std::byte* to) {
  // A row that is broadcast is read once, and then doubled.
  const bool periodic = from.rank() == 2 && from.byte_strides[0] == 0;
  const int64_t distinct = periodic ? std::min(count, from.shape[1]) : count;
  with_size(from.dtype, [&](auto size) {
    std::byte* next = to;
    const int64_t stride = from.byte_strides.back();
    for_each_row(from, position, distinct, [&](const std::byte* address, int64_t run) {
      copy_strided<size>(next, size, address, stride, run);
      next += run * size;
    });
    for (int64_t done = distinct; done < count; done *= 2) {
      std::memcpy(to + done * size, to, std::min(done, count - done) * size);
    }
  });
}

void scatter(const std::byte* from, const View& to, int64_t position, int64_t count) {
  with_size(to.dtype, [&](auto size) {
    const int64_t stride = to.byte_strides.back();
    for_each_row(to, position, count, [&](std::byte* address, int64_t run) {
      copy_strided<size>(address, stride, from, size, run);
      from += run * size;
    });
  });
}

View turn(const View& from, std::byte* to, int64_t pitch) {
  // Columns that are read side by side, and that are fetched ahead.
  constexpr int64_t band = 8;
  const int64_t rows = from.shape[0], columns = from.shape[1];
  const int64_t down = from.byte_strides[0], across = from.byte_strides[1];
  with_size(from.dtype, [&](auto size) {
    for (int64_t first = 0; first < columns; first += band) {
      const std::byte* const top = from.data + first * across;
      for (int64_t i = 2 * band; i < 3 * band; ++i) {
        for (int64_t row = 0; row < rows + 64 / size; row += 64 / size)
          __builtin_prefetch(top + i * across + row * down, 0, 2);
      }
      const auto copy = [&](auto count) {
        for (int64_t row = 0; row < rows; ++row) {
          std::byte* const target = to + (row * pitch + first) * size;
          for (int64_t i = 0; i < count; ++i)
            std::memcpy(target + i * size, top + i * across + row * down, size);
        }
      };
      first + band <= columns ? copy(std::integral_constant<int64_t, band>{})
                              : copy(columns - first);
    }
  });
  return {to, from.dtype, from.shape, {pitch, 1}, from.device};
}

void read_run(const View& from, int64_t position, int64_t count, Sink to) {
  if (from.dtype == to.dtype) return gather(from, position, count, to.data);
  Staging staging;
  for (int64_t run = 0; count > 0; position += run, count -= run) {
    const int64_t adjacent = adjacent_from(from, position);
    run = std::min(count, adjacent > 0 ? adjacent : staged_elements);
    if (adjacent == 0) gather(from, position, run, staging.bytes);
    convert({adjacent > 0 ? address_of(from, position) : staging.bytes, from.dtype}, to, run);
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
