// 1-bit Adam takes two passes. In the first, its step is the source of a compression. The second
// reads the averaged signs, and writes weights and momenta where it read them.
#include "core/threads.h"
#include "cpu/cpu.h"
#include "cpu/window.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/momentum.cpp"
#include <hwy/foreach_target.h>

#include "cpu/compression-inl.h"

HWY_BEFORE_NAMESPACE();
namespace onepass::cpu::HWY_NAMESPACE {
namespace {

using namespace compression;

// Most variances stay as they are, and a store would send their lines back to memory.
HWY_INLINE void store_if_changed(V value, std::byte* values, int64_t i) {
  if (!AllTrue(Tag<float>(), Eq(value, load_at(values, i)))) store_at(value, values, i);
}

HWY_NOINLINE void propose_block(MomentumRates rates, float share, const std::byte* grad,
                                const std::byte* mean, std::byte* variance, int64_t count,
                                std::byte* steps) {
  for (int64_t i = 0; i < round_up(count, 64); i += lanes<float>()) {
    if (i % 64 == 0) {
      for (const std::byte* values : {grad, mean, static_cast<const std::byte*>(variance)})
        fetch_word(values, i);
    }
    V own = load_at(variance, i);
    store_at(propose_step(rates, share, load_at(grad, i), load_at(mean, i), own), steps, i);
    store_if_changed(own, variance, i);
  }
}

HWY_NOINLINE void descend_block(const DescendTask& task, int64_t row, int64_t position,
                                int64_t count) {
  Window weights(task.weight, position, count);
  Window means(task.moments.mean, position, count);
  Window variances(task.moments.variance, position, count);
  std::byte *const weight = weights.data(), *const mean = means.data();
  std::byte* const variance = variances.data();
  const MomentumRates rates = task.moments.rates;
  const V scale = splat<V>(load_unaligned<float>(task.in.scale_of(row)));
  for_each_sign(task.in, row, position - 8 * task.in.row_bytes * row, count,
                [&](int64_t i, auto plus) ONEPASS_INLINE_LAMBDA {
                  if (i % 64 == 0) {
                    for (const std::byte* values : {weight, mean, variance}) fetch_word(values, i);
                  }
                  V w = load_at(weight, i), m = load_at(mean, i), v = load_at(variance, i);
                  take_step(rates, plus, scale, w, m, v);
                  store_at(w, weight, i);
                  store_at(m, mean, i);
                  store_if_changed(v, variance, i);
                });
  for (const Window* window : {&weights, &means, &variances}) window->write_back();
}

}  // namespace

void propose(Call& call, const MomentumTask& task) {
  const float share = 1 / static_cast<float>(task.compression.out.rows);
  compress_blocks(call, task.compression, [&](int64_t position, int64_t count, const auto& feed) {
    const Moments& moments = task.moments;
    Window variances(moments.variance, position, count);
    alignas(64) std::byte steps[block * sizeof(float)];
    propose_block(moments.rates, share, Window(task.grad, position, count).data(),
                  Window(moments.mean, position, count).data(), variances.data(), count, steps);
    variances.write_back();
    feed(steps, variances.data());
  });
}

void descend(Call& call, const DescendTask& task) {
  const auto descend_row = [&](int64_t row, int64_t begin, int64_t end) {
    for (; begin < end; begin += block)
      descend_block(task, row, begin, std::min(block, end - begin));
  };
  parallel_for(call, task.weight.size(), elements_per_task,
               [&](int64_t begin, int64_t end)
                   HWY_ATTR { for_each_row(task.in, begin, end, descend_row); });
}

}  // namespace onepass::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace onepass::cpu {

void run(Call& call, const MomentumTask& task) { ONEPASS_DISPATCH(propose)(call, task); }
void run(Call& call, const DescendTask& task) { ONEPASS_DISPATCH(descend)(call, task); }

}  // namespace onepass::cpu
#endif
