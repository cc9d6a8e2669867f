// One pass. A thread starts the loads of all operands, applies the formula to its 16 values (8 in
// double precision) and stores them. Formula and dtypes are branches that all threads take alike.
#include "gpu/operand.h"

namespace onepass::gpu {
namespace {

template <class F, int arity, bool strided>
struct MapKernel : KernelOf<F> {
  using Array = ArrayOperand<F, strided>;
  static constexpr int resident_blocks = (arity == 1 ? 6 : 4) - (strided ? 1 : 0);

  int64_t count;
  Formula formula;
  Array inputs[arity];
  Array out;

  template <class Block>
  ONEPASS_DEVICE void operator()(const Block& block, Nothing& /*shared*/) const {
    const Share<F> share(block, count);
    typename Array::Loaded loaded[arity];
    Values<F> values[arity];
    ONEPASS_UNROLL
    for (int i = 0; i < arity; ++i) inputs[i].start(share, loaded[i]);
    ONEPASS_UNROLL
    for (int i = 0; i < arity; ++i) inputs[i].finish(share, loaded[i], values[i]);
    with_formula<arity>(formula, [&](auto tag) {
      ONEPASS_UNROLL
      for (int p = 0; p < packs_per_thread; ++p) {
        ONEPASS_UNROLL
        for (int i = 0; i < pack_size<F>; ++i) {
          values[0][p][i] =
              evaluate<decltype(tag)::value>(values[0][p][i], values[arity - 1][p][i]);
        }
      }
    });
    out.write(share, values[0]);
  }
};

template <class F, int arity, bool strided>
void launch_map(Call& call, const MapTask& task) {
  using Array = ArrayOperand<F, strided>;
  MapKernel<F, arity, strided> kernel;
  kernel.count = task.out.size();
  kernel.formula = task.formula;
  for (int i = 0; i < arity; ++i) {
    kernel.inputs[i] = Array(task.inputs[i].array, static_cast<F>(task.inputs[i].number));
  }
  kernel.out = Array(task.out);
  launch(call, ceil_div(kernel.count, Share<F>::tile), kernel);
}

}  // namespace

void run(Call& call, const MapTask& task) {
  // A single double among narrower arrays is rounded first: their kernels know no doubles.
  for (int i = 0; i < 2; ++i) {
    const View& input = task.inputs[i].array;
    if (input.data == nullptr || input.dtype <= task.precision) continue;
    MapTask rounded = task;
    rounded.inputs[i].array = call.take(task.precision, {1});
    run(call, MapTask{Formula::identity, input.dtype, {{input}, {}}, rounded.inputs[i].array});
    return run(call, rounded);
  }
  with_operand_kind(task.precision, {&task.inputs[0].array, &task.inputs[1].array, &task.out},
                    [&](auto number, auto strided) {
                      using F = decltype(number);
                      constexpr bool is_strided = decltype(strided)::value;
                      if (arity_of(task.formula) == 1)
                        return launch_map<F, 1, is_strided>(call, task);
                      launch_map<F, 2, is_strided>(call, task);
                    });
}

}  // namespace onepass::gpu
