// One pass, for a formula or a chain. Operands with long rows of adjacent elements are used where
// they lie; the others go through a buffer in the first cache, a run at a time.
#include <memory>

#include "core/threads.h"
#include "cpu/chain.h"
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

// Views of one shape.
struct Operands {
  std::span<const MapInput> inputs;
  std::span<const View> outs;
};

void map_range(const MapTask& task, Operands operands, int64_t begin, int64_t end, bool stream) {
  Loader a(operands.inputs[0], task.precision);
  Loader b(operands.inputs[1], task.precision);
  produce_runs(
      operands.outs[0], begin, end, stream,
      [&](int64_t position) { return std::min(a.limit(position), b.limit(position)); },
      [&](int64_t position, int64_t count, Sink sink) {
        map_steps(task.formula, task.precision, a.load(position, count), b.load(position, count),
                  sink, round_up(count, step_elements));
      });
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
  // Smaller inputs may well be in the second cache, where asking for them ahead only takes time.
  constexpr int64_t cached_elements = 1 << 16;
  const size_t inputs = operands.inputs.size(), outs = operands.outs.size();
  auto* const loaders = ONEPASS_ON_STACK(Loader, inputs);
  auto* const sources = ONEPASS_ON_STACK(Source, inputs);
  auto* const storers = ONEPASS_ON_STACK(Storer, outs);
  auto* const sinks = ONEPASS_ON_STACK(Sink, outs);
  auto* const slots = ONEPASS_ON_STACK(Slot, task.slots);
  auto* const places = ONEPASS_ON_STACK(const std::byte*, task.slots);
  for (size_t i = 0; i < inputs; ++i) new (loaders + i) Loader(operands.inputs[i], task.precision);
  for (size_t i = 0; i < outs; ++i) new (storers + i) Storer(operands.outs[i], stream);
  for (int i = 0; i < task.slots; ++i) places[i] = slots[i].bytes;
  const ChainRun run{task.program,
                     {sources, inputs},
                     sinks,
                     slots,
                     places,
                     outs > 1 && is_in_place(operands),
                     task.outs[0].size() > cached_elements};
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
constexpr int64_t column_bytes = 256;
constexpr int buffers = 2;  // Further inputs that run down are gathered.

// Rectangles of the last two axes. Inputs that run down them are first turned into buffers in the
// second cache. Their rows are long enough to be used in place, and their columns whole lines.
template <class Task>
void map_crossed(Call& call, const Task& task, Operands whole, bool stream) {
  const View& out = whole.outs[0];
  const int down = out.rank() - 2;
  int64_t height = column_bytes;
  for (const MapInput& input : whole.inputs) {
    if (input.array.data != nullptr)
      height = std::min(height, column_bytes / size_of(input.array.dtype));
  }
  const int64_t rows = out.shape[down];
  const int64_t columns = out.shape.back();
  const int64_t across = ceil_div(columns, width);
  const int64_t per_plane = ceil_div(rows, height) * across;
  parallel_for(call, out.size() / (rows * columns) * per_plane, 1, [&](int64_t begin, int64_t end) {
    alignas(64) std::byte turned[buffers][column_bytes * (width + 32)];
    const std::span inputs(ONEPASS_ON_STACK(MapInput, whole.inputs.size()), whole.inputs.size());
    const std::span outs(ONEPASS_ON_STACK(View, whole.outs.size()), whole.outs.size());
    for (int64_t unit = begin; unit < end; ++unit) {
      const int64_t row = unit % per_plane / across * height;
      const int64_t column = unit % across * width;
      std::ranges::uninitialized_copy(whole.inputs, inputs);
      std::ranges::uninitialized_copy(whole.outs, outs);
      for_each_view(inputs, outs, [&](View& view) {
        std::byte* const corner =
            address_of(view, (unit / per_plane * rows + row) * columns + column);
        view = drop_axes(view, down);
        view.data = corner;
        view.shape = {std::min(height, rows - row), std::min(width, columns - column)};
      });
      int used = 0;
      for_each_view(inputs, {}, [&](View& view) {
        if (used < buffers && runs_down(view)) view = turn(view, turned[used++], width + 32);
      });
      for_each_view(inputs, outs, [](View& view) { view = merged(view); });
      map_range(task, {inputs, outs}, 0, outs[0].size(), stream);
    }
  });
}

// What an element costs, where a plain copy's costs 1.
int64_t cost_of(const MapTask& task) { return is_long(task.formula) ? 4 : 1; }
int64_t cost_of(const ChainTask& task) {
  return std::bit_floor(std::min<size_t>(task.program.size(), 8));
}

template <class Task>
void map_all(Call& call, const Task& task, Operands operands, bool part_of_large = false) {
  const auto streams = [&](const View& out) { return worth_streaming(out, part_of_large); };
  const bool stream = std::ranges::all_of(operands.outs, streams) && !is_in_place(operands);
  if (task.crossed) return map_crossed(call, task, operands, stream);
  parallel_for(call, operands.outs[0].size(), grain_for(cost_of(task)),
               [&](int64_t begin, int64_t end) { map_range(task, operands, begin, end, stream); });
}

}  // namespace

void run(Call& call, const MapTask& task) {
  map_all(call, task, {task.inputs, {&task.out, 1}}, task.part_of_large);
}
void run(Call& call, const ChainTask& task) { map_all(call, task, {task.inputs, task.outs}); }

}  // namespace onepass::cpu
