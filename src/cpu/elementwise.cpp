// One pass, for a formula or a chain. Operands with long rows of adjacent elements are used where
// they lie; the others go through a buffer in the first cache, a run at a time.
#include <memory>

#include "core/threads.h"
#include "cpu/chain.h"
#include "cpu/cpu.h"
#include "cpu/runs.h"

namespace onepass::cpu {
namespace {

// Whether it is broadcast from so few elements that they stay in the caches.
bool is_reread(const View& view) {
  int64_t distinct = 1;
  for (int axis = 0; axis < view.rank(); ++axis)
    distinct *= view.byte_strides[axis] != 0 ? view.shape[axis] : 1;
  return distinct < view.size() && distinct * size_of(view.dtype) <= cached_bytes;
}

// Presents one input, however it is laid out or broadcast, as runs.
class Loader {
 public:
  Loader(const MapInput& input, DType precision, bool cached)
      : view_(input.array), precision_(precision), cached_(cached || is_reread(view_)) {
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
      return {address_of(view_, position), view_.dtype, false, cached_};
    }
    if (adjacent_from(view_, position, 0) > 0) {
      gather(view_, position, std::min(count, step_elements), padded(count));
      return {staging_.bytes, view_.dtype, true};
    }
    gather(view_, position, count, padded(count));
    return {staging_.bytes, view_.dtype};
  }

  // Copies the run straight to where it belongs, unless it would be used in place or converted.
  bool gather_into(Sink sink, int64_t position, int64_t count) const {
    const bool suits = !constant_ && sink.dtype == view_.dtype && !sink.stream &&
                       count >= step_elements && count <= staged_elements &&
                       adjacent_from(view_, position) == 0;
    if (suits) gather(view_, position, count, sink.data);
    return suits;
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
  bool cached_;
  bool constant_;
};

// Views of one shape.
struct Operands {
  std::span<const MapInput> inputs;
  std::span<const View> outs;
  bool cached = false;
};

void map_staged(const MapTask& task, Operands operands, int64_t begin, int64_t end, bool stream) {
  Loader a(operands.inputs[0], task.precision, operands.cached);
  Loader b(operands.inputs[1], task.precision, operands.cached);
  produce_runs(
      operands.outs[0], begin, end, stream,
      [&](int64_t position) { return std::min(a.limit(position), b.limit(position)); },
      [&](int64_t position, int64_t count, Sink sink) {
        if (task.formula == Formula::identity && a.gather_into(sink, position, count)) return;
        map_steps(task.formula, task.precision, a.load(position, count), b.load(position, count),
                  sink, round_up(count, step_elements));
      });
}

// The length of the rows that map_rows can take where they lie, or 0.
int64_t native_columns(const MapTask& task, Operands operands) {
  int64_t columns = largest<int64_t>;
  for (const View* view :
       {operands.outs.data(), &operands.inputs[0].array, &operands.inputs[1].array}) {
    if (view->data == nullptr) continue;
    const int64_t stride = view->byte_strides.back();
    if (!is_native(task.formula, task.precision, view->dtype) ||
        (stride != 0 && stride != size_of(view->dtype)))
      return 0;
    columns = std::min(columns, view->shape.back());
  }
  return columns >= least_columns ? columns : 0;
}

// Takes as many whole rows at a time as all operands have evenly spaced.
void map_natively(const MapTask& task, Operands operands, int64_t columns, int64_t begin,
                  int64_t end) {
  alignas(double) std::byte numbers[2][sizeof(double)];
  const bool cached[] = {operands.cached || is_reread(operands.inputs[0].array),
                         operands.cached || is_reread(operands.inputs[1].array)};
  for (int64_t count = 0; begin < end; begin += count) {
    const int64_t column = begin % columns;
    const int64_t length = std::min(columns - column, end - begin);
    int64_t rows = length == columns ? (end - begin) / columns : 1;
    const auto rows_of = [&](const View& view, bool near) {
      const int axis = view.rank() - (view.shape.back() > columns || view.rank() == 1 ? 1 : 2);
      const int64_t each = axis == view.rank() - 1 ? columns : 1;
      if (axis > 0 && rows > 1) {
        const int64_t all = view.shape[axis] / each;
        rows = std::min(rows, all - begin / columns % all);
      }
      const int64_t ahead = near || each > 1 ? 0 : row_ahead(view);
      return Source{address_of(view, begin),        view.dtype,
                    view.byte_strides.back() == 0,  near || ahead != 0,
                    view.byte_strides[axis] * each, ahead};
    };
    const auto source = [&](int i) {
      if (operands.inputs[i].array.data != nullptr)
        return rows_of(operands.inputs[i].array, cached[i]);
      with_wide_type(task.precision, [&]<class F>(F) {
        new (numbers[i]) F(static_cast<F>(operands.inputs[i].number));
      });
      return Source{numbers[i], task.precision, true};
    };
    const Source a = source(0), b = source(1), out = rows_of(operands.outs[0], true);
    count = rows * length;
    if (length < least_columns) {
      map_staged(task, operands, begin, begin + count, false);
    } else {
      map_rows(task.formula, task.precision, a, b,
               {const_cast<std::byte*>(out.data), out.dtype, false, out.down}, rows, length);
    }
  }
}

void map_range(const MapTask& task, Operands operands, int64_t begin, int64_t end, bool stream) {
  const int64_t columns = stream ? 0 : native_columns(task, operands);
  columns > 0 ? map_natively(task, operands, columns, begin, end)
              : map_staged(task, operands, begin, end, stream);
}

bool is_in_place(Operands operands) {
  return std::ranges::any_of(operands.inputs, [&](const MapInput& input) {
    return std::ranges::count(operands.outs, input.array.data, &View::data) > 0;
  });
}

// Room for `count` objects until the function returns. The largest chain takes 1.5 MB.
// NOLINTBEGIN(bugprone-macro-parentheses): T is a type.
#define ONEPASS_ON_STACK(T, count) \
  static_cast<T*>(__builtin_alloca_with_align((count) * sizeof(T) + 1, 8 * alignof(T)))
// NOLINTEND(bugprone-macro-parentheses)

void map_range(const ChainTask& task, Operands operands, int64_t begin, int64_t end, bool stream) {
  const size_t inputs = operands.inputs.size(), outs = operands.outs.size();
  auto* const loaders = ONEPASS_ON_STACK(Loader, inputs);
  auto* const sources = ONEPASS_ON_STACK(Source, inputs);
  auto* const storers = ONEPASS_ON_STACK(Storer, outs);
  auto* const sinks = ONEPASS_ON_STACK(Sink, outs);
  auto* const slots = ONEPASS_ON_STACK(Slot, task.slots);
  auto* const places = ONEPASS_ON_STACK(const std::byte*, task.slots);
  for (size_t i = 0; i < inputs; ++i)
    new (loaders + i) Loader(operands.inputs[i], task.precision, operands.cached);
  for (size_t i = 0; i < outs; ++i) new (storers + i) Storer(operands.outs[i], stream);
  for (int i = 0; i < task.slots; ++i) places[i] = slots[i].bytes;
  const ChainRun run{
      task.program, {sources, inputs}, sinks, slots, places, outs > 1 && is_in_place(operands)};
  produce_runs(
      std::span(storers, outs), begin, end, stream,
      [&](int64_t position) {
        int64_t limit = largest<int64_t>;
        for (size_t i = 0; i < inputs; ++i) limit = std::min(limit, loaders[i].limit(position));
        return limit;
      },
      [&](int64_t position, int64_t count) {
        for (size_t i = 0; i < inputs; ++i) sources[i] = loaders[i].load(position, count);
        for (size_t i = 0; i < outs; ++i) sinks[i] = storers[i].sink(count);
        chain_steps(run, task.precision, count);
      });
}

constexpr int64_t width = staged_elements;
constexpr int64_t narrow = 96;
constexpr int64_t column_bytes = 256;
constexpr int64_t box_elements = 16 * width;  // Enough to earn back the cost of starting one.
constexpr int buffers = 2;                    // Further inputs that run down are gathered.

// The last three axes of a view with two or more.
View last_planes(const View& view) {
  if (view.rank() > 2) return drop_axes(view, view.rank() - 3);
  View planes = select_axes(view, {0, 0, 1});
  planes.shape[0] = 1;
  return planes;
}

// Rectangles of the last two axes, and small ones from several planes at once. Inputs that run down
// them are first turned into buffers in the second cache. Their rows are long enough to be used in
// place, and their columns whole lines.
template <class Task>
void map_crossed(Call& call, const Task& task, Operands whole, bool stream) {
  const View& out = whole.outs[0];
  int64_t height = column_bytes;
  for (const MapInput& input : whole.inputs) {
    if (input.array.data != nullptr)
      height = std::min(height, column_bytes / size_of(input.array.dtype));
  }
  const View stack = last_planes(out);
  const int64_t planes = stack.shape[0], rows = stack.shape[1], columns = stack.shape[2];
  // Narrow rectangles are taller, to earn back their cost.
  height = std::min(rows, height * std::clamp<int64_t>(narrow / columns, 1, 4));
  const int64_t length = std::min(columns, width);
  const int64_t depth = std::clamp<int64_t>(box_elements / (height * length), 1, planes);
  // Boxes are taken in the result's order, in which some planes may lie between two rows.
  const int down = out.rank() - 2;
  const int64_t layers = ceil_div(planes, depth);
  int64_t between = 1;
  const auto is_between = [&](int axis) {
    return axis >= 0 && std::abs(out.byte_strides[axis]) < std::abs(out.byte_strides[down]);
  };
  for (int axis = down - 1; is_between(axis); --axis)
    between *= axis == down - 1 ? layers : out.shape[axis];
  const bool interleaved = is_between(down - 1);
  const Dims order = interleaved ? Dims{1, 0, 2} : Dims{0, 1, 2};
  // Long rows of a buffer are padded, to spread them over the cache's sets.
  const int64_t pitch = depth == 1 && length > narrow / 2 ? width + 32 : length;
  const Dims steps = interleaved ? Dims{length, depth * pitch, 1} : Dims{height * pitch, pitch, 1};
  const int64_t across = ceil_div(columns, width), strips = ceil_div(rows, height);
  const int64_t units = out.size() / stack.size() * layers * strips * across;
  parallel_for(call, units, 1, [&](int64_t begin, int64_t end) {
    alignas(64) std::byte turned[buffers][column_bytes * (width + 32)];
    const std::span inputs(ONEPASS_ON_STACK(MapInput, whole.inputs.size()), whole.inputs.size());
    const std::span outs(ONEPASS_ON_STACK(View, whole.outs.size()), whole.outs.size());
    for (int64_t unit = begin; unit < end; ++unit) {
      const int64_t strip = unit / across / between;
      const int64_t layer = strip / strips * between + unit / across % between;
      const int64_t plane = layer % layers * depth;
      const int64_t row = strip % strips * height, column = unit % across * width;
      const int64_t position = ((layer / layers * planes + plane) * rows + row) * columns + column;
      std::ranges::uninitialized_copy(whole.inputs, inputs);
      std::ranges::uninitialized_copy(whole.outs, outs);
      for_each_view(inputs, outs, [&](View& view) {
        std::byte* const corner = address_of(view, position);
        view = last_planes(view);
        view.data = corner;
        view.shape = {std::min(depth, planes - plane), std::min(height, rows - row),
                      std::min(width, columns - column)};
      });
      int used = 0;
      for_each_view(inputs, {}, [&](View& view) {
        if (used < buffers && runs_down(view)) view = turn(view, turned[used++], steps);
      });
      for_each_view(inputs, outs, [&](View& view) { view = merged(select_axes(view, order)); });
      map_range(task, {inputs, outs, whole.cached}, 0, outs[0].size(), stream);
    }
  });
}

// What an element costs, where a plain copy's costs 1.
int64_t cost_of(const MapTask& task) {
  return (is_long(task.formula) ? 4 : 1) * size_of(task.precision) / 4;
}
int64_t cost_of(const ChainTask& task) { return std::min<int64_t>(std::ssize(task.program), 8); }

template <class Task>
void map_all(Call& call, const Task& task, Operands operands, bool part_of_large = false) {
  operands.cached = !part_of_large && is_cached(operands.outs[0]);
  const auto streams = [&](const View& out) { return worth_streaming(out, part_of_large); };
  const bool stream = std::ranges::all_of(operands.outs, streams) && !is_in_place(operands);
  if (task.crossed) return map_crossed(call, task, operands, stream);
  parallel_for(
      call, operands.outs[0].size(), grain_for(cost_of(task)),
      [&](int64_t begin, int64_t end) { map_range(task, operands, begin, end, stream); },
      step_elements);
}

}  // namespace

void run(Call& call, const MapTask& task) {
  map_all(call, task, {task.inputs, {&task.out, 1}}, task.part_of_large);
}
void run(Call& call, const ChainTask& task) { map_all(call, task, {task.inputs, task.outs}); }

}  // namespace onepass::cpu
