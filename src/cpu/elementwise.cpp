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

}  // namespace

void run(Call& call, const MapTask& task) {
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
