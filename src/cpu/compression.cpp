// The two compressions of the 1-bit all-reduce, each in one pass: of an array, and of the mean of
// rows of signs, which is added up a block at a time.
#include "core/threads.h"
#include "cpu/cpu.h"
#include "cpu/window.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/compression.cpp"
#include <hwy/foreach_target.h>

#include "cpu/compression-inl.h"

HWY_BEFORE_NAMESPACE();
namespace onepass::cpu::HWY_NAMESPACE {
namespace {

using namespace compression;

HWY_NOINLINE void average_block(const SignRows& in, const std::byte* variance, int64_t position,
                                int64_t count, std::byte* mean) {
  const int64_t padded = round_up(count, 64);
  alignas(64) std::byte votes[block * sizeof(float)];
  std::memset(mean, 0, padded * sizeof(float));
  if (variance != nullptr) std::memset(votes, 0, padded * sizeof(float));
  for (int64_t row = 0; row < in.rows; ++row) {
    const V scale = splat<V>(load_unaligned<float>(in.scale_of(row)));
    for_each_sign(in, row, position, count, [&](int64_t i, auto plus) ONEPASS_INLINE_LAMBDA {
      store_at(add_sign(load_at(mean, i), plus, scale), mean, i);
      if (variance != nullptr) store_at(add_vote(load_at(votes, i), plus), votes, i);
    });
  }
  const V rows = splat<V>(static_cast<double>(in.rows));
  for (int64_t i = 0; i < padded; i += lanes<float>()) {
    V x = Div(load_at(mean, i), rows);
    if (variance != nullptr) {
      if (i % 64 == 0) fetch_word(variance, i);
      x = vote_or(load_at(votes, i), x, load_at(variance, i));
    }
    store_at(x, mean, i);
  }
  std::memset(mean + count * sizeof(float), 0, (padded - count) * sizeof(float));
}

}  // namespace

void compress(Call& call, const CompressTask& task) {
  compress_blocks(call, task.compression, [&](int64_t position, int64_t count, const auto& feed) {
    feed(Window(task.x, position, count).data(), nullptr);
  });
}

void average(Call& call, const AverageTask& task) {
  compress_blocks(call, task.compression, [&](int64_t position, int64_t count, const auto& feed) {
    std::optional<Window> variances;
    const std::byte* const variance = task.variance.data != nullptr
                                          ? variances.emplace(task.variance, position, count).data()
                                          : nullptr;
    alignas(64) std::byte mean[block * sizeof(float)];
    average_block(task.in, variance, position, count, mean);
    feed(mean, variance);
  });
}

}  // namespace onepass::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace onepass::cpu {

void run(Call& call, const CompressTask& task) { ONEPASS_DISPATCH(compress)(call, task); }
void run(Call& call, const AverageTask& task) { ONEPASS_DISPATCH(average)(call, task); }

}  // namespace onepass::cpu
#endif
