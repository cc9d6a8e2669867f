// One pass, for a formula or a chain. Operands with long rows of adjacent elements are used where
// they lie; the others go through a buffer in the first cache, a run at a time.
#include <memory>

#include "core/threads.h"
#include "cpu/boxes.h"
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

// Box by box. The first two inputs that run down a box are turned, and further ones gathered.
template <class Task>
void map_crossed(Call& call, const Task& task, Operands whole, bool stream) {
  int64_t size = 1;
  for (const MapInput& input : whole.inputs) {
    if (input.array.data != nullptr) size = std::max<int64_t>(size, size_of(input.array.dtype));
  }
  const Boxes boxes(whole.outs[0], size);
  parallel_for(call, boxes.count(), 1, [&](int64_t begin, int64_t end) {
    Boxes::Buffer buffers[2];
    const std::span inputs(ONEPASS_ON_STACK(MapInput, whole.inputs.size()), whole.inputs.size());
    const std::span outs(ONEPASS_ON_STACK(View, whole.outs.size()), whole.outs.size());
    for (int64_t index = begin; index < end; ++index) {
      const Boxes::Box box = boxes.at(index);
      std::ranges::uninitialized_copy(whole.inputs, inputs);
      std::ranges::uninitialized_copy(whole.outs, outs);
      Boxes::Buffer* next = buffers;
      for_each_view(inputs, {}, [&](View& view) {
        view =
            boxes.cut(view, box, next != std::end(buffers) && runs_down(view) ? next++ : nullptr);
      });
      for (View& out : outs) out = boxes.cut(out, box, nullptr);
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
