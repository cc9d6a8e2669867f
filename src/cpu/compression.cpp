// Compression takes one pass, in blocks that fit the first cache. A source gives a block of x: an
// array, the mean of rows of signs, or Adam's step. One loop then adds the carried error, stores
// the sum where that was, packs its signs and adds up its squares. The blocks' sums are added in
// order.
#include <cmath>

#include "core/threads.h"
#include "cpu/cpu.h"
#include "cpu/window.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/compression.cpp"
#include <hwy/foreach_target.h>

#include "cpu/signs-inl.h"

HWY_BEFORE_NAMESPACE();
namespace onepass::cpu::HWY_NAMESPACE {
namespace {

using V = Vector<float>;

constexpr int64_t block = Window::most;
constexpr int64_t word_bytes = 64 * sizeof(float);

HWY_INLINE V load_at(const std::byte* values, int64_t i) {
  return load_bytes(Tag<float>(), values + i * sizeof(float));
}

HWY_INLINE void store_at(V value, std::byte* values, int64_t i) {
  store_bytes<false>(Tag<float>(), value, values + i * sizeof(float));
}

HWY_INLINE void fetch_word(const std::byte* values, int64_t i) {
  prefetch_beyond(values + i * sizeof(float), word_bytes);
}

// Calls body(i, mask) for the vectors of `count` signs from `position` on, in whole words.
template <class Body>
HWY_INLINE void for_each_sign(const SignRows& signs, int64_t row, int64_t position, int64_t count,
                              const Body& body) {
  const uint8_t* const bits = signs.bits_of(row);
  const int64_t size = signs.row_bytes;
  for (int64_t i = 0; i < count; i += 64) {
    const uint64_t word = word_at(bits, size, position + i);
    HWY_UNROLL(8)
    for (int64_t lane = 0; lane < 64; lane += lanes<float>())
      body(i + lane, mask_of(Tag<float>(), word >> lane));
  }
}

struct Squares {
  double sum = 0;
  double count = 0;
};

HWY_NOINLINE float rescaled_sum(const std::byte* values, int64_t count, float factor) {
  V sum = splat<V>(0);
  for (int64_t i = 0; i < count; i += lanes<float>())
    sum = add_square(Mul(load_at(values, i), splat<V>(factor)), splat<V>(1), sum);
  return ReduceSum(Tag<float>(), sum);
}

// Past `count`, x and the variance are 0 and `carried` is the scale, which leaves no error.
template <bool sleeps>
HWY_NOINLINE Squares feed_block(const std::byte* x, const std::byte* variance, std::byte* carried,
                                float last_scale, int64_t count, uint8_t* bits) {
  const Tag<float> d;
  const V scale = Set(d, last_scale), zero = Zero(d), one = Set(d, 1);
  V sum = zero, awake = zero;
  for (int64_t first = 0; first < count; first += 64) {
    fetch_word(x, first);
    fetch_word(carried, first);
    V own = zero;
    const uint64_t negative = collect_bits(d, [&](int64_t lane) ONEPASS_INLINE_LAMBDA {
      const int64_t i = first + lane;
      V value = load_at(carried, i), sent;
      if constexpr (sleeps) {
        sent = feed_back_awake(load_at(x, i), load_at(variance, i), value, scale);
        awake = Add(awake, IfThenZeroElse(is_asleep(load_at(variance, i)), one));
      } else {
        sent = value = feed_back(load_at(x, i), value, scale);
      }
      store_at(value, carried, i);
      own = add_square(value, one, own);
      return Lt(sent, zero);
    });
    sum = Add(sum, own);
    uint8_t* const word = bits + first / 8;
    first + 64 <= count ? store_word(~negative, 64, word) : store_word(~negative, count % 64, word);
  }
  const float total = ReduceSum(d, sum);
  const float counted = sleeps ? ReduceSum(d, awake) : static_cast<float>(count);
  const float factor = rescaling_for(total, counted);
  if (factor == 1) return {total, counted};
  return {rescaled_sum(carried, count, factor) / (double{factor} * factor), counted};
}

// with_source(position, count, feed) calls feed(x, variance) with a block of each, or null.
template <class WithSource>
void compress_blocks(Call& call, const Compression& task, const WithSource& with_source) {
  const int64_t size = task.carried.size(), blocks = ceil_div(size, block);
  const SignRows& out = task.out;
  Squares* const squares = call.take<Squares>(blocks);
  const auto compress_block = [&](int64_t position, int64_t count, float scale) HWY_ATTR {
    Window carried(task.carried, position, count, scale);
    uint8_t bits[block / 8];
    with_source(position, count, [&](const std::byte* x, const std::byte* variance) HWY_ATTR {
      const auto feed = variance != nullptr ? feed_block<true> : feed_block<false>;
      squares[position / block] = feed(x, variance, carried.data(), scale, count, bits);
    });
    carried.write_back();
    for_each_row(out, position, position + count, [&](int64_t row, int64_t begin, int64_t end) {
      std::memcpy(out.bits_of(row) + (begin / 8 - row * out.row_bytes),
                  bits + (begin - position) / 8, ceil_div(end - begin, 8));
    });
  };
  parallel_for(call, size, elements_per_task, [&](int64_t begin, int64_t end) HWY_ATTR {
    const auto scale = load_unaligned<float>(task.scale);
    for (; begin < end; begin += block) compress_block(begin, std::min(block, end - begin), scale);
  });
  parallel_for(call, 1, 1, [&](int64_t, int64_t) {
    Squares all;
    for (const Squares& own : std::span(squares, blocks))
      all = {all.sum + own.sum, all.count + own.count};
    const auto scale = static_cast<float>(std::sqrt(all.sum / std::max(all.count, 1.0)));
    std::memcpy(task.scale, &scale, sizeof(scale));
    for (int64_t row = 0; row < out.rows; ++row)
      std::memcpy(out.scale_of(row), &scale, sizeof(scale));
  });
}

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

void run(Call& call, const CompressTask& task) { ONEPASS_DISPATCH(compress)(call, task); }
void run(Call& call, const AverageTask& task) { ONEPASS_DISPATCH(average)(call, task); }
void run(Call& call, const MomentumTask& task) { ONEPASS_DISPATCH(propose)(call, task); }
void run(Call& call, const DescendTask& task) { ONEPASS_DISPATCH(descend)(call, task); }

}  // namespace onepass::cpu
#endif
