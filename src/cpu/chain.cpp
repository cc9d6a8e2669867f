// Runs a chain's whole program on one step of elements after another. The accumulator is registers
// and the slots are in the first cache; an input that needs no conversion is its own slot.
#include "cpu/chain.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/chain.cpp"
#include <hwy/foreach_target.h>

#include "cpu/cpu.h"
#include "cpu/steps-inl.h"

HWY_BEFORE_NAMESPACE();
namespace onepass::cpu::HWY_NAMESPACE {
namespace {

template <class F>
struct Machine {
  using V = Vector<F>;
  // Eight vectors where a step has as many, so that a jump is shared by more arithmetic.
  static constexpr bool doubled = 8 * Tag<F>().MaxLanes() <= step_elements;

  V &v0, &v1, &v2, &v3, &v4, &v5, &v6, &v7;
  const ChainRun& run;
  int64_t position = 0;

  static HWY_INLINE int64_t elements() { return (doubled ? 8 : 4) * lanes<F>(); }

  // Calls body(vector, the offset of its bytes in a slot).
  template <class Body>
  HWY_INLINE void each(const Body& body) {
    const int64_t bytes = lanes<F>() * sizeof(F);
    body(v0, 0), body(v1, bytes), body(v2, 2 * bytes), body(v3, 3 * bytes);
    if constexpr (doubled)
      body(v4, 4 * bytes), body(v5, 5 * bytes), body(v6, 6 * bytes), body(v7, 7 * bytes);
  }

  template <Formula formula>
  HWY_INLINE void with_self() {
    each([](V& v, int64_t) ONEPASS_INLINE_LAMBDA { v = evaluate<formula>(v, v); });
  }

  template <Formula formula, bool swapped>
  HWY_INLINE void with_number(double number) {
    each([&](V& v, int64_t) ONEPASS_INLINE_LAMBDA {
      const V other = splat<V>(number);
      v = swapped ? evaluate<formula>(other, v) : evaluate<formula>(v, other);
    });
  }

  template <Formula formula, bool swapped>
  HWY_INLINE void with_operand(const Instruction<double>& next) {
    if (next.place < 0) return with_number<formula, swapped>(next.number);
    const std::byte* const slot = run.places[next.place];
    each([&](V& v, int64_t offset) ONEPASS_INLINE_LAMBDA {
      const V other = load_bytes(Tag<F>(), slot + offset);
      v = swapped ? evaluate<formula>(other, v) : evaluate<formula>(v, other);
    });
  }

  HWY_INLINE void keep(int place) {
    std::byte* const slot = run.slots[place].bytes;
    each([&](V& v, int64_t offset)
             ONEPASS_INLINE_LAMBDA { store_bytes<false>(Tag<F>(), v, slot + offset); });
  }

  HWY_INLINE void write(int place) {
    const Sink out = run.sinks[place];
    const int64_t size = size_of(out.dtype);
    std::byte* const at = out.data + position * size;
    store_step(Tag<F>(), out, at, v0, v1, v2, v3);
    if constexpr (doubled) store_step(Tag<F>(), out, at + 4 * lanes<F>() * size, v4, v5, v6, v7);
  }

  HWY_INLINE void fetch(int place) {
    const Source source = run.sources[place];
    const int64_t size = size_of(source.dtype);
    const std::byte* const at = source.data + (source.repeats ? 0 : position * size);
    if (!source.repeats && run.from_memory) prefetch_beyond(at, elements() * size);
    if (source.dtype == dtype_of<F>() && !run.copies_inputs) {
      run.places[place] = at;
      return;
    }
    load_step(Tag<F>(), source.dtype, at, v0, v1, v2, v3);
    if constexpr (doubled)
      load_step(Tag<F>(), source.dtype, at + 4 * lanes<F>() * size, v4, v5, v6, v7);
    keep(place);
    run.places[place] = run.slots[place].bytes;
  }
};

template <class F>
HWY_NOINLINE void chain_loop(const ChainRun& given, int64_t count) {
  const ChainRun run = given;  // Stores cannot change this one.
  Vector<F> v0 = Zero(Tag<F>()), v1 = v0, v2 = v0, v3 = v0, v4 = v0, v5 = v0, v6 = v0, v7 = v0;
  Machine<F> machine{v0, v1, v2, v3, v4, v5, v6, v7, run};
  for (; machine.position < count; machine.position += machine.elements()) {
    for (int i = 0; i < std::ssize(run.sources); ++i) machine.fetch(i);
    for (const Instruction<double>& next : run.program) perform(machine, next);
  }
}

}  // namespace

void chain_any(const ChainRun& run, DType precision, int64_t count) {
  precision == DType::float64 ? chain_loop<double>(run, count) : chain_loop<float>(run, count);
}

}  // namespace onepass::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
#include "core/subnormals.h"

namespace onepass::cpu {

void chain_steps(const ChainRun& run, DType precision, int64_t count) {
  ONEPASS_DISPATCH(chain_any)(run, precision, count);
}

double evaluate_numbers(Action action, double a, double b) {
  const KeepSubnormals mode;
  const Instruction<double> program[] = {
      {Action::load_number, -1, a}, {action, -1, b}, {Action::write, 0, 0}};
  Slot result;
  const Sink sink{result.bytes, DType::float64};
  chain_steps({.program = program, .sinks = &sink}, DType::float64, 1);
  return load_unaligned<double>(result.bytes);
}

}  // namespace onepass::cpu
#endif
