// One pass. All inputs start their way into local memory at once. Each thread then runs the whole
// program on its own elements.
#include <vector>

#include "gpu/crossed.h"
#include "gpu/machine.h"

namespace onepass::gpu {
namespace {

// With more slots than this, a thread takes half the elements, so that enough blocks fit at once.
constexpr int few_slots = 4;

// The first two have their tables in the kernel's arguments, which must stay below 2 KiB. The
// second is for narrow views.
enum class Form : uint8_t { flat, strided, any };
constexpr size_t flat_arrays = 16;
constexpr size_t strided_arrays = 9;
constexpr size_t crossed_arrays = 6;

template <class F, int packs, Form form>
struct ChainKernel : KernelOf<F> {
  using Array = ArrayOperand<F, form != Form::flat, packs, form == Form::strided,
                             std::conditional_t<form == Form::strided, int32_t, int64_t>>;
  static constexpr int resident_blocks =
      (sizeof(F) == 8 || packs > 2 ? 4 : 5) - (form == Form::flat ? 0 : 1);

  Code<F, form != Form::any> code;
  // Inputs, then results.
  Table<Array, form == Form::flat      ? flat_arrays
               : form == Form::strided ? strided_arrays
                                       : 0>
      arrays;
  int64_t count;
  int active;  // Threads whose slots fit at once. In the form `any`, others take turns with them.
  bool converts;  // Whether any input needs more than loading.

  template <class Block>
  ONEPASS_DEVICE void operator()(const Block& block, Nothing& /*shared*/) const {
    const Share<F, packs> share(block.index(), block.thread(), count);
    auto* const local = reinterpret_cast<Words<16>*>(block.local());
    if constexpr (form != Form::any) {
      run(share, {hold_address(local + block.thread()), block_threads});
    } else {
      ONEPASS_ROLLED
      for (int first = 0; first < block_threads; first += active) {
        if (first > 0) block.barrier();
        if ((block.thread() & -active) == first)
          run(share, {local + block.thread() - first, active});
      }
    }
  }

  ONEPASS_DEVICE void run(const Share<F, packs>& share, const Slots<F, packs>& slots) const {
    ONEPASS_ROLLED
    for (int i = 0; i < code.inputs; ++i) arrays.at[i].start(share, slots.at(i), slots.pitch);
    await_copies();
    ONEPASS_ROLLED
    for (int i = 0; converts && i < code.inputs; ++i) {
      const Array& input = arrays.at[i];
      if (input.is_loaded_as_is()) continue;
      typename Array::Loaded loaded;
      Values<F, packs> values;
      ONEPASS_UNROLL
      for (int p = 0; p < packs; ++p) loaded[p] = slots.at(i)[p * slots.pitch];
      input.finish(share, loaded, values);
      slots.keep(i, values);
    }
    run_code(code, slots, [&](int place, const Values<F, packs>& values) {
      arrays.at[code.inputs + place].write(share, values);
    });
  }
};

struct CrossedChainKernel : KernelOf<> {
  using Array = CrossedOperand<float>;
  using Shared = Turned<float>;
  static constexpr int packs = rectangle_share / pack_size<float>;
  [[maybe_unused]] static constexpr int resident_blocks = 3;

  Code<float, true> code;
  Table<Array, crossed_arrays> arrays;
  Rectangles rectangles;

  template <class Block>
  ONEPASS_DEVICE void operator()(const Block& block, Shared& shared) const {
    const Rectangle rectangle = rectangles.place(block);
    const Slots<float, packs> slots{reinterpret_cast<Words<16>*>(block.local()) + block.thread(),
                                    block_threads};
    // Each input's loads are under way while the one before it is finished.
    Array::Loaded next = {};
    arrays.at[0].start(rectangle, next);
    ONEPASS_ROLLED
    for (int i = 0; i < code.inputs; ++i) {
      Array::Loaded loaded;
      Values<float, packs> values;
      ONEPASS_UNROLL
      for (int k = 0; k < rectangle_share; ++k) loaded[k] = next[k];
      if (i + 1 < code.inputs) arrays.at[i + 1].start(rectangle, next);
      arrays.at[i].finish(block, rectangle, loaded, shared, i > 0, values);
      slots.keep(i, values);
    }
    run_code(code, slots, [&](int place, const Values<float, packs>& values) {
      arrays.at[code.inputs + place].write(rectangle, values);
    });
  }
};

constexpr int slot_bytes(int packs) { return packs * 16; }  // Of one thread.

int64_t local_bytes_of(const Call& call) {
  return abilities_of(call.name, call.device).local_bytes - 16;  // Less that of `Nothing`.
}

template <class F>
bool fits(const ChainTask& task, size_t arrays, int packs, int64_t local_bytes) {
  return task.program.size() * sizeof(Instruction<F>) < program_bytes &&
         task.inputs.size() + task.outs.size() <= arrays &&
         task.slots * slot_bytes(packs) * block_threads <= local_bytes;
}

template <class F, int packs, Form form>
void launch_chain(Call& call, const ChainTask& task) {
  using Kernel = ChainKernel<F, packs, form>;
  static_assert(sizeof(Kernel) <= 2016);
  std::vector<typename Kernel::Array> arrays;
  arrays.reserve(task.inputs.size() + task.outs.size());
  // A crossed task's views are not merged.
  for_each_view(task.inputs, task.outs, [&](const View& view) {
    arrays.emplace_back(call, task.crossed ? merged(view) : view);
  });
  const bool converts = std::any_of(arrays.begin(), arrays.begin() + std::ssize(task.inputs),
                                    [](const auto& input) { return !input.is_loaded_as_is(); });
  Kernel kernel{{}, {call, task}, {call, arrays}, task.outs[0].size(), block_threads, converts};
  const int thread_bytes = task.slots * slot_bytes(packs);
  while (kernel.active * thread_bytes > local_bytes_of(call)) kernel.active /= 2;
  launch(call, ceil_div(kernel.count, Share<F, packs>::tile), kernel,
         {.local_bytes = kernel.active * thread_bytes});
}

void launch_crossed(Call& call, const ChainTask& task) {
  using Kernel = CrossedChainKernel;
  static_assert(sizeof(Kernel) <= 2016);
  std::vector<Kernel::Array> arrays;
  arrays.reserve(crossed_arrays);
  for (const MapInput& input : task.inputs) arrays.emplace_back(call, input);
  for (const View& out : task.outs) arrays.emplace_back(call, out);
  const Kernel kernel{{}, {call, task}, {call, arrays}, Rectangles(task.outs[0].shape)};
  launch(call, kernel.rectangles.count(task.outs[0].size()), kernel,
         {.local_bytes = task.slots * slot_bytes(Kernel::packs) * block_threads});
}

}  // namespace

void run(Call& call, const ChainTask& task) {
  const int64_t room = local_bytes_of(call);
  if (task.crossed && task.precision == DType::float32 &&
      Rectangles(task.outs[0].shape).are_filled() &&
      fits<float>(task, crossed_arrays, CrossedChainKernel::packs,
                  room - int{sizeof(Turned<float>)})) {
    return launch_crossed(call, task);
  }
  with_wide_type(task.precision, [&](auto number) {
    using F = decltype(number);
    bool flat = true, narrow = true;
    for_each_view(task.inputs, task.outs, [&](const View& view) {
      flat &= !ArrayOperand<F, false>::needs_strides(view);
      narrow &= is_narrow(view);
    });
    const size_t arrays = flat ? flat_arrays : narrow ? strided_arrays : 0;
    if constexpr (sizeof(F) == 4) {
      if (task.slots <= few_slots && fits<F>(task, arrays, 4, room)) {
        return flat ? launch_chain<F, 4, Form::flat>(call, task)
                    : launch_chain<F, 4, Form::strided>(call, task);
      }
    }
    if (fits<F>(task, arrays, 2, room)) {
      return flat ? launch_chain<F, 2, Form::flat>(call, task)
                  : launch_chain<F, 2, Form::strided>(call, task);
    }
    launch_chain<F, 2, Form::any>(call, task);
  });
}

}  // namespace onepass::gpu
