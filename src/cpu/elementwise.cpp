// One pass. Operands with long rows of adjacent elements are used where they lie; the others go
// through a buffer in the first cache, a run at a time.
#include "core/threads.h"
#include "cpu/cpu.h"
#include "cpu/runs.h"

namespace onepass::cpu {
namespace {

// Presents one input, however it is laid out or broadcast, as runs.
class Loader {
 public:
  Loader(const MapInput& input, DType precision) : view_(input.array), precision_(precision) {
    constant_ = view_.data == nullptr || view_.size() == 1 ||
                (view_.rank() == 1 && view_.byte_strides[0] == 0);
    if (constant_)
      repeat(view_.data == nullptr ? input.number : read_number(view_.data, view_.dtype));
  }

  [[nodiscard]] int64_t limit(int64_t position) const {
    if (constant_) return largest<int64_t>;
    const int64_t in_place =
        std::max(adjacent_from(view_, position), adjacent_from(view_, position, 0));
    return in_place > 0 ? in_place : staged_elements;
  }

  Source load(int64_t position, int64_t count) {
    if (constant_) return {staging_.bytes, precision_, true};
    if (count >= step_elements && adjacent_from(view_, position) > 0) {
      return {address_of(view_, position), view_.dtype};
    }
    if (adjacent_from(view_, position, 0) > 0) {
      gather(view_, position, std::min(count, step_elements), padded(count));
      return {staging_.bytes, view_.dtype, true};
    }
    gather(view_, position, count, padded(count));
    return {staging_.bytes, view_.dtype};
  }

 private:
  void repeat(double number) {
    with_wide_type(precision_, [&]<class F>(F) {
      std::fill_n(reinterpret_cast<F*>(staging_.bytes), step_elements, static_cast<F>(number));
    });
  }

  // The buffer, with defined values past a run that is shorter than a step.
  std::byte* padded(int64_t count) {
    if (count < step_elements) std::memset(staging_.bytes, 0, step_elements * size_of(view_.dtype));
    return staging_.bytes;
  }

  Staging staging_;
  const View& view_;
  DType precision_;
  bool constant_;
};

void map_range(const MapTask& task, int64_t begin, int64_t end, bool stream) {
  Loader a(task.inputs[0], task.precision);
  Loader b(task.inputs[1], task.precision);
  produce_runs(
      task.out, begin, end, stream,
      [&](int64_t position) { return std::min(a.limit(position), b.limit(position)); },
      [&](int64_t position, int64_t count, Sink sink) {
        map_steps(task.formula, task.precision, a.load(position, count), b.load(position, count),
                  sink, round_up(count, step_elements));
      });
}

// Rectangles of the last two axes. An input that runs down them is first turned into a buffer in
// the second cache. Their rows are long enough to be used in place, and their columns whole lines.
void map_crossed(Call& call, const MapTask& task, bool stream) {
  constexpr int64_t width = staged_elements;
  constexpr int64_t column_bytes = 256;
  const int down = task.out.rank() - 2;
  const int64_t height =
      column_bytes /
      std::max(size_of(task.inputs[0].array.dtype),
               task.inputs[1].array.data != nullptr ? size_of(task.inputs[1].array.dtype) : 1);
  const int64_t rows = task.out.shape[down];
  const int64_t columns = task.out.shape.back();
  const int64_t across = ceil_div(columns, width);
  const int64_t per_plane = ceil_div(rows, height) * across;
  parallel_for(call, task.out.size() / (rows * columns) * per_plane, 1,
               [&](int64_t begin, int64_t end) {
                 alignas(64) std::byte turned[2][column_bytes * (width + 32)];
                 for (int64_t unit = begin; unit < end; ++unit) {
                   const int64_t row = unit % per_plane / across * height;
                   const int64_t column = unit % across * width;
                   MapTask part = task;
                   part.for_each_view([&](View& view) {
                     std::byte* const corner =
                         address_of(view, (unit / per_plane * rows + row) * columns + column);
                     view = drop_axes(view, down);
                     view.data = corner;
                     view.shape = {std::min(height, rows - row), std::min(width, columns - column)};
                   });
                   for (int i = 0; i < 2; ++i) {
                     View& view = part.inputs[i].array;
                     if (view.data != nullptr && runs_down(view))
                       view = turn(view, turned[i], width + 32);
                   }
                   part.for_each_view([](View& view) { view = merged(view); });
                   map_range(part, 0, part.out.size(), stream);
                 }
               });
}

}  // namespace

void run(Call& call, const MapTask& task) {
  const bool in_place = std::ranges::any_of(
      task.inputs, [&](const MapInput& input) { return input.array.data == task.out.data; });
  const bool stream = !in_place && worth_streaming(task.out);
  if (task.crossed) return map_crossed(call, task, stream);
  parallel_for(call, task.out.size(), elements_per_task,
               [&](int64_t begin, int64_t end) { map_range(task, begin, end, stream); });
}

}  // namespace onepass::cpu
