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
    if (constant_) repeat(view_.data == nullptr ? input.number : read_number(view_));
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

// Along one axis: `count` pieces of `length`, from `start`.
struct Cut {
  int64_t start;
  int64_t count;
  int64_t length;
};

// Leaves the piece's number in the axis's place, and appends an axis that runs inside the piece.
void apply_cut(View& view, int axis, const Cut& cut) {
  const int64_t stride = view.byte_strides[axis];
  view.data += cut.start * stride;
  view.shape[axis] = cut.count;
  view.byte_strides[axis] = cut.length * stride;
  view.shape.push_back(cut.length);
  view.byte_strides.push_back(stride);
}

// Walks the last two axes in squares that stay in the first cache: the whole ones, then the edges.
void run_in_squares(Call& call, const MapTask& task) {
  constexpr int64_t side = 64;
  const int rank = task.out.rank();
  for (int corner = 0; corner < 4; ++corner) {
    MapTask part = task;
    part.crossed = false;
    part.for_each_view([&](View& view) {
      for (int i = 0; i < 2; ++i) {
        const int64_t extent = view.shape[rank - 2 + i];
        const bool edge = (corner >> i & 1) != 0;
        apply_cut(
            view, rank - 2 + i,
            edge ? Cut{extent - extent % side, 1, extent % side} : Cut{0, extent / side, side});
      }
      view = merged(view);
    });
    if (part.out.size() > 0) run(call, part);
  }
}

}  // namespace

void run(Call& call, const MapTask& task) {
  if (task.crossed) return run_in_squares(call, task);
  const bool in_place = std::ranges::any_of(
      task.inputs, [&](const MapInput& input) { return input.array.data == task.out.data; });
  const bool stream = !in_place && worth_streaming(task.out);
  parallel_for(call, task.out.size(), elements_per_task, [&](int64_t begin, int64_t end) {
    Loader a(task.inputs[0], task.precision);
    Loader b(task.inputs[1], task.precision);
    produce_runs(
        task.out, begin, end, stream,
        [&](int64_t position) { return std::min(a.limit(position), b.limit(position)); },
        [&](int64_t position, int64_t count, Sink sink) {
          map_steps(task.formula, task.precision, a.load(position, count), b.load(position, count),
                    sink, round_up(count, step_elements));
        });
  });
}

}  // namespace onepass::cpu
