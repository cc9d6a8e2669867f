// One pass. A thread starts the loads of all operands, applies the formula to its 16 values (8 in
// double precision) and stores them. Formula and dtypes are branches that all threads take alike.
#include "gpu/crossed.h"
#include "gpu/operand.h"

namespace onepass::gpu {
namespace {

template <class F, int arity, bool strided, class Index>
struct MapKernel : KernelOf<F> {
  using Array = ArrayOperand<F, strided, packs_per_thread, false, Index>;
  static constexpr int resident_blocks = (arity == 1 ? 6 : 4) - (strided ? 1 : 0);

  int64_t count;
  Formula formula;
  Array inputs[arity];
  Array out;

  template <class Block>
  ONEPASS_DEVICE void operator()(const Block& block, Nothing& /*shared*/) const {
    const Share<F> share(block.index(), block.thread(), count);
    typename Array::Loaded loaded[arity];
    Values<F> values[arity];
    ONEPASS_UNROLL
    for (int i = 0; i < arity; ++i) inputs[i].start(share, loaded[i]);
    ONEPASS_UNROLL
    for (int i = 0; i < arity; ++i) inputs[i].finish(share, loaded[i], values[i]);
    apply<arity>(formula, values[0], values[arity - 1]);
    out.write(share, values[0]);
  }
};

template <class F, int arity, bool strided, class Index>
void launch_map(Call& call, const MapTask& task) {
  MapKernel<F, arity, strided, Index> kernel;
  using Array = typename decltype(kernel)::Array;
  kernel.count = task.out.size();
  kernel.formula = task.formula;
  for (int i = 0; i < arity; ++i) {
    kernel.inputs[i] = Array(call, task.inputs[i].array, static_cast<F>(task.inputs[i].number));
  }
  kernel.out = Array(call, task.out);
  launch(call, ceil_div(kernel.count, Share<F>::tile), kernel);
}

template <class F, int arity>
struct CrossedKernel : KernelOf<F> {
  using Array = CrossedOperand<F>;
  using Shared = Turned<F>;
  static constexpr int resident_blocks = sizeof(F) == 8 ? 2 : arity == 1 ? 5 : 4;

  Formula formula;
  Rectangles rectangles;
  Array inputs[arity];
  Array out;

  template <class Block>
  ONEPASS_DEVICE void operator()(const Block& block, Shared& shared) const {
    const Rectangle rectangle = rectangles.place(block);
    typename Array::Loaded loaded[arity] = {};
    F values[arity][rectangle_share];
    ONEPASS_UNROLL
    for (int i = 0; i < arity; ++i) inputs[i].start(rectangle, loaded[i]);
    ONEPASS_UNROLL
    for (int i = 0; i < arity; ++i)
      inputs[i].finish(block, rectangle, loaded[i], shared, i > 0 && inputs[0].turns(), values[i]);
    apply<arity>(formula, values[0], values[arity - 1]);
    out.write(rectangle, values[0]);
  }
};

template <class F, int arity>
void launch_crossed(Call& call, const MapTask& task) {
  CrossedKernel<F, arity> kernel;
  kernel.formula = task.formula;
  kernel.rectangles = Rectangles(task.out.shape);
  for (int i = 0; i < arity; ++i) kernel.inputs[i] = {call, task.inputs[i]};
  kernel.out = {call, task.out};
  launch(call, kernel.rectangles.count(task.out.size()), kernel);
}

}  // namespace

void run(Call& call, const MapTask& task) {
  if (task.crossed && !Rectangles(task.out.shape).are_filled()) {
    MapTask strided = task;
    strided.crossed = false;
    for_each_view(strided.inputs, {&strided.out, 1}, [](View& view) { view = merged(view); });
    return run(call, strided);
  }
  if (task.crossed) {
    return with_wide_type(task.precision, [&](auto number) {
      using F = decltype(number);
      arity_of(task.formula) == 1 ? launch_crossed<F, 1>(call, task)
                                  : launch_crossed<F, 2>(call, task);
    });
  }
  const auto views = {&task.inputs[0].array, &task.inputs[1].array, &task.out};
  with_operand_kind(task.precision, views, [&](auto number, auto strided) {
    using F = decltype(number);
    constexpr bool is_strided = decltype(strided)::value;
    if constexpr (is_strided) {
      if (std::ranges::all_of(views, [](const View* view) { return is_narrow(*view); })) {
        return arity_of(task.formula) == 1 ? launch_map<F, 1, true, int32_t>(call, task)
                                           : launch_map<F, 2, true, int32_t>(call, task);
      }
    }
    arity_of(task.formula) == 1 ? launch_map<F, 1, is_strided, int64_t>(call, task)
                                : launch_map<F, 2, is_strided, int64_t>(call, task);
  });
}

}  // namespace onepass::gpu
