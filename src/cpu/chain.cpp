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

// Eight vectors where a step has as many, so that a jump is shared by more arithmetic.
template <class F>
constexpr bool doubled = 8 * Tag<F>().MaxLanes() <= step_elements;

template <class F>
HWY_INLINE int64_t elements() {
  return (doubled<F> ? 8 : 4) * lanes<F>();
}

// These need so many registers that, inlined, they would push the accumulator out for good.
template <Formula formula, class F>
HWY_NOINLINE void evaluate_long(std::byte* a, const std::byte* b) {
  const Tag<F> d;
  const int64_t bytes = lanes<F>() * sizeof(F);
  // Four at a time, since each is one long dependency.
  for (int64_t i = 0; i < elements<F>() * int64_t{sizeof(F)}; i += 4 * bytes) {
    Vector<F> a0, a1, a2, a3, b0, b1, b2, b3;
    load_four<F>(d, a + i, a0, a1, a2, a3);
    load_four<F>(d, b + i, b0, b1, b2, b3);
    a0 = evaluate<formula>(a0, b0);
    a1 = evaluate<formula>(a1, b1);
    a2 = evaluate<formula>(a2, b2);
    a3 = evaluate<formula>(a3, b3);
    store_step<false>(d, dtype_of<F>(), a + i, a0, a1, a2, a3);
  }
}

template <class F>
struct Machine {
  using V = Vector<F>;

  V &v0, &v1, &v2, &v3, &v4, &v5, &v6, &v7;
  const ChainRun& run;
  int64_t position;

  // Calls body(vector, the offset of its bytes in a slot).
  template <class Body>
  HWY_INLINE void each(const Body& body) {
    const int64_t bytes = lanes<F>() * sizeof(F);
    body(v0, 0), body(v1, bytes), body(v2, 2 * bytes), body(v3, 3 * bytes);
    if constexpr (doubled<F>)
      body(v4, 4 * bytes), body(v5, 5 * bytes), body(v6, 6 * bytes), body(v7, 7 * bytes);
  }

  HWY_INLINE void store(Slot& slot) {
    each([&](V& v, int64_t offset)
             ONEPASS_INLINE_LAMBDA { store_bytes<false>(Tag<F>(), v, slot.bytes + offset); });
  }

  // `other` gives the operand at an offset.
  template <Formula formula, bool swapped, class Other>
  HWY_INLINE void combine(const Other& other) {
    if constexpr (is_long(formula)) {
      static_assert(!swapped);
      Slot a, b;
      store(a);
      if constexpr (arity_of(formula) == 2) {
        each([&](V& v, int64_t offset) ONEPASS_INLINE_LAMBDA { v = other(v, offset); });
        store(b);
      }
      evaluate_long<formula, F>(a.bytes, arity_of(formula) == 2 ? b.bytes : a.bytes);
      each([&](V& v, int64_t offset)
               ONEPASS_INLINE_LAMBDA { v = load_bytes(Tag<F>(), a.bytes + offset); });
    } else {
      each([&](V& v, int64_t offset) ONEPASS_INLINE_LAMBDA {
        v = swapped ? evaluate<formula>(other(v, offset), v)
                    : evaluate<formula>(v, other(v, offset));
      });
    }
  }

  template <Formula formula>
  HWY_INLINE void with_self() {
    combine<formula, false>([](V v, int64_t) ONEPASS_INLINE_LAMBDA { return v; });
  }

  template <Formula formula, bool swapped>
  HWY_INLINE void with_number(double number) {
    combine<formula, swapped>([&](V, int64_t) ONEPASS_INLINE_LAMBDA { return splat<V>(number); });
  }

  template <Formula formula, bool swapped>
  HWY_INLINE void with_operand(const Instruction<double>& next) {
    if (next.place < 0) return with_number<formula, swapped>(next.number);
    const std::byte* const slot = run.places[next.place];
    combine<formula, swapped>([&](V, int64_t offset) ONEPASS_INLINE_LAMBDA {
      return load_bytes(Tag<F>(), slot + offset);
    });
  }

  HWY_INLINE void keep(int place) { store(run.slots[place]); }

  HWY_INLINE void write(int place) {
    const Sink out = run.sinks[place];
    const int64_t size = size_of(out.dtype);
    std::byte* const at = out.data + position * size;
    store_step(Tag<F>(), out, at, v0, v1, v2, v3);
    if constexpr (doubled<F>) store_step(Tag<F>(), out, at + 4 * lanes<F>() * size, v4, v5, v6, v7);
  }
};

template <class F>
HWY_INLINE void fetch(const ChainRun& run, int place, int64_t position) {
  const Source source = run.sources[place];
  const bool as_is = source.dtype == dtype_of<F>();
  const int64_t size = as_is ? sizeof(F) : size_of(source.dtype);
  const std::byte* const at = source.data + (source.repeats ? 0 : position * size);
  if (!source.cached) prefetch_beyond(at, elements<F>() * size);
  run.places[place] = at;
  if (as_is && !run.copies_inputs) return;
  std::byte* const slot = run.slots[place].bytes;
  run.places[place] = slot;
  for (int64_t i = 0; i < elements<F>(); i += 4 * lanes<F>()) {
    Vector<F> a, b, c, e;
    load_step(Tag<F>(), source.dtype, at + i * size, a, b, c, e);
    store_step<false>(Tag<F>(), dtype_of<F>(), slot + i * sizeof(F), a, b, c, e);
  }
}

template <class F>
HWY_NOINLINE void chain_loop(const ChainRun& given, int64_t count) {
  const ChainRun run = given;  // Stores cannot change this one.
  for (int64_t position = 0; position < count; position += elements<F>()) {
    for (int i = 0; i < std::ssize(run.sources); ++i) fetch<F>(run, i, position);
    Vector<F> v0 = Zero(Tag<F>()), v1 = v0, v2 = v0, v3 = v0, v4 = v0, v5 = v0, v6 = v0, v7 = v0;
    Machine<F> machine{v0, v1, v2, v3, v4, v5, v6, v7, run, position};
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
