// Compression takes one pass, in blocks that fit the first cache. A source gives a block of x. One
// loop then adds the carried error, stores the sum where that was, packs its signs and adds up its
// squares. The blocks' sums are added in order.
#if defined(ONEPASS_CPU_COMPRESSION_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ONEPASS_CPU_COMPRESSION_INL_H
#undef ONEPASS_CPU_COMPRESSION_INL_H
#else
#define ONEPASS_CPU_COMPRESSION_INL_H
#endif

#include <cmath>

#include "core/threads.h"
#include "cpu/signs-inl.h"
#include "cpu/window.h"

HWY_BEFORE_NAMESPACE();
namespace onepass::cpu::HWY_NAMESPACE::compression {

using V = Vector<float>;

inline constexpr int64_t block = Window::most;
inline constexpr int64_t word_bytes = 64 * sizeof(float);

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

HWY_NOINLINE inline float rescaled_sum(const std::byte* values, int64_t count, float factor) {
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

}  // namespace onepass::cpu::HWY_NAMESPACE::compression
HWY_AFTER_NAMESPACE();

#endif
