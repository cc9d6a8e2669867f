// One pass: four vectors at a time, each array is read once and written where it was read. A last
// step that is not whole goes through buffers, so that every element meets the same instructions.
#include "cpu/update.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/adam.cpp"
#include <hwy/foreach_target.h>

#include "cpu/steps-inl.h"

HWY_BEFORE_NAMESPACE();
namespace onepass::cpu::HWY_NAMESPACE {
namespace {

#include "math/adam-inl.h"

using V = Vector<float>;

// For one step, a page of the state ahead. The arrays are enough streams without prefetch_beyond.
HWY_INLINE void fetch(const std::byte* at, int64_t size) {
  constexpr int64_t ahead = 1024;
  for (int64_t done = 0; done < 4 * lanes<float>() * size; done += 64)
    prefetch(at + ahead * size + done);
}

// Takes the weights whose masters do not round to them.
HWY_INLINE void follow_weights(DType dtype, const std::byte* weights, V& a, V& b, V& c, V& e) {
  const Tag<float> d;
  alignas(64) std::byte rounded[step_elements * sizeof(float)];
  store_step<false>(d, dtype, rounded, a, b, c, e);
  V r0, r1, r2, r3, w0, w1, w2, w3;
  load_step(d, dtype, rounded, r0, r1, r2, r3);
  load_step(d, dtype, weights, w0, w1, w2, w3);
  a = IfThenElse(Eq(r0, w0), a, w0);
  b = IfThenElse(Eq(r1, w1), b, w1);
  c = IfThenElse(Eq(r2, w2), c, w2);
  e = IfThenElse(Eq(r3, w3), e, w3);
}

// Its arguments are copies, which no store can reach, so they stay in registers.
HWY_NOINLINE void adam_steps(AdamRates rates, AdamRun run) {
  const Tag<float> d;
  const int64_t n = lanes<float>();
  const int64_t grad_size = size_of(run.grad_dtype), weight_size = size_of(run.weight_dtype);
  const bool has_master = run.master != run.weight;
  for (int64_t i = 0; i < run.count; i += 4 * n) {
    const std::byte* const grad = run.grad + i * grad_size;
    std::byte* const weight = run.weight + i * weight_size;
    std::byte* const master = run.master + i * sizeof(float);
    fetch(grad, grad_size);
    for (const std::byte* state : {run.master, run.exp_avg, run.exp_avg_sq})
      fetch(state + i * sizeof(float), sizeof(float));
    if (run.compares) fetch(weight, weight_size);
    V g0, g1, g2, g3, w0, w1, w2, w3;
    load_step(d, run.grad_dtype, grad, g0, g1, g2, g3);
    load_four<float>(d, master, w0, w1, w2, w3);
    if (run.compares) follow_weights(run.weight_dtype, weight, w0, w1, w2, w3);
    const auto update = [&](int64_t k, V g, V& w) ONEPASS_INLINE_LAMBDA {
      const int64_t at = (i + k * n) * int64_t{sizeof(float)};
      V mean = load_bytes(d, run.exp_avg + at), square = load_bytes(d, run.exp_avg_sq + at);
      adam_update(rates, g, w, mean, square);
      store_bytes<false>(d, mean, run.exp_avg + at);
      store_bytes<false>(d, square, run.exp_avg_sq + at);
      store_bytes<false>(d, w, run.master + at);
    };
    update(0, g0, w0);
    update(1, g1, w1);
    update(2, g2, w2);
    update(3, g3, w3);
    if (has_master) store_step<false>(d, run.weight_dtype, weight, w0, w1, w2, w3);
  }
}

}  // namespace

void adam_any(const AdamRates& rates, const AdamRun& run) {
  const int64_t rest = run.count % step_elements;
  AdamRun part = run;
  part.count -= rest;
  adam_steps(rates, part);
  if (rest == 0) return;
  const std::pair<std::byte*, int64_t> arrays[] = {
      {const_cast<std::byte*>(run.grad), size_of(run.grad_dtype)},
      {run.weight, size_of(run.weight_dtype)},
      {run.master, sizeof(float)},
      {run.exp_avg, sizeof(float)},
      {run.exp_avg_sq, sizeof(float)}};
  alignas(64) std::byte own[std::size(arrays)][step_elements * sizeof(float)] = {};
  for (int i = 0; const auto& [data, size] : arrays)
    std::memcpy(own[i++], data + part.count * size, rest * size);
  adam_steps(rates, {own[0], own[1], own[2], own[3], own[4], step_elements, run.grad_dtype,
                     run.weight_dtype, run.compares});
  for (int i = 1; const auto& [data, size] : std::span(arrays).subspan(1))
    std::memcpy(data + part.count * size, own[i++], rest * size);
}

}  // namespace onepass::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace onepass::cpu {

void adam_run(const AdamRates& rates, const AdamRun& run) {
  ONEPASS_DISPATCH(adam_any)(rates, run);
}

}  // namespace onepass::cpu
#endif
