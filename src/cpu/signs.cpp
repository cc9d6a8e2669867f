// One pass each way, 64 elements to a word of bits. Values are handled as integers of their own
// width, so nothing is converted.
#include "core/threads.h"
#include "cpu/cpu.h"
#include "cpu/runs.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/signs.cpp"
#include <hwy/foreach_target.h>

#include "cpu/signs-inl.h"

HWY_BEFORE_NAMESPACE();
namespace onepass::cpu::HWY_NAMESPACE {
namespace {

// These loops do little with each byte, so their ranges are longer than others'.
constexpr int64_t grain = 4 * elements_per_task;

template <class T>
using BitsOf = hwy::SignedFromSize<sizeof(T)>;

template <class T>
constexpr BitsOf<T> minus_infinity() {
  constexpr int fraction_bits = std::is_same_v<T, Float16> ? 10
                                : std::is_same_v<T, BFloat16>
                                    ? 7
                                    : std::numeric_limits<Wide<T>>::digits - 1;
  return static_cast<BitsOf<T>>(-(int64_t{1} << fraction_bits));
}

// As signed integers, the negative values are those after -0, which is the lowest, up to -inf.
template <class T>
HWY_INLINE uint64_t sign_word(const std::byte* values) {
  const Tag<BitsOf<T>> d;
  return ~collect_bits(d, [&](int64_t i) HWY_ATTR {
    return Lt(Sub(load_bytes(d, values + i * sizeof(T)), Set(d, 1)), Set(d, minus_infinity<T>()));
  });
}

template <class T>
void pack_range(const PackTask& task, int64_t begin, int64_t end) {
  constexpr int64_t word_bytes = 64 * sizeof(T);
  Staging staging;
  for (int64_t position = begin, count = 0; position < end; position += count) {
    count = std::min(adjacent_from(task.x, position), end - position) / 64 * 64;
    const std::byte* values = address_of(task.x, position);
    if (count == 0) {
      count = std::min(staged_elements, end - position);
      std::memset(staging.bytes + (count - 1) / 64 * word_bytes, 0, word_bytes);
      gather(task.x, position, count, staging.bytes);
      values = staging.bytes;
    }
    uint8_t* bits = task.bits + position / 8;
    for (int64_t i = 0; i < count / 64; ++i, values += word_bytes, bits += 8) {
      prefetch_beyond(values, word_bytes);
      store_word(sign_word<T>(values), 64, bits);
    }
    if (count % 64 > 0) store_word(sign_word<T>(values), count % 64, bits);
  }
}

template <class T, bool stream>
void unpack_run(const uint8_t* bits, int64_t size, BitsOf<T> plus, int64_t position, int64_t count,
                std::byte* out) {
  const Tag<BitsOf<T>> d;
  const auto set = Set(d, plus);
  const auto unset = Xor(set, SignBit(d));
  for (int64_t i = 0; i < count; i += 64) {
    const uint64_t word = word_at(bits, size, position + i);
    HWY_UNROLL(8)
    for (size_t lane = 0; lane < 64; lane += Lanes(d), out += Lanes(d) * sizeof(T))
      store_bytes<stream>(d, IfThenElse(mask_of(d, word >> lane), set, unset), out);
  }
}

// Fills positions begin..end of `out`. `bits` starts at position `first`.
void unpack_range(const uint8_t* bits, int64_t first, double scale, const View& out, int64_t begin,
                  int64_t end) {
  with_float_type(out.dtype, [&]<class T>(T) {
    T plus{};
    convert(source_of(&scale), sink_of(&plus), 1);
    const auto no_limit = [](int64_t) { return largest<int64_t>; };
    const auto produce = [&](int64_t position, int64_t count, Sink sink) {
      const auto run = sink.stream ? unpack_run<T, true> : unpack_run<T, false>;
      run(bits, ceil_div(end - first, 8), std::bit_cast<BitsOf<T>>(plus), position - first, count,
          sink.data);
    };
    produce_runs(out, begin, end, worth_streaming(out), no_limit, produce);
  });
}

}  // namespace

void pack(Call& call, const PackTask& task) {
  with_float_type(task.x.dtype, [&]<class T>(T) {
    parallel_for(call, task.x.size(), grain,
                 [&](int64_t begin, int64_t end) { pack_range<T>(task, begin, end); });
  });
}

void unpack(Call& call, const UnpackTask& task) {
  parallel_for(call, task.out.size(), grain, [&](int64_t begin, int64_t end) {
    unpack_range(task.bits, 0, task.scale, task.out, begin, end);
  });
}

void expand(Call& call, const ExpandTask& task) {
  const SignRows& in = task.in;
  const auto expand_row = [&](int64_t row, int64_t begin, int64_t end) HWY_ATTR {
    const float scale = saturate(load_unaligned<float>(in.scale_of(row)), task.limit);
    unpack_range(in.bits_of(row), 8 * in.row_bytes * row, scale, task.out, begin, end);
  };
  parallel_for(call, task.out.size(), grain, [&](int64_t begin, int64_t end) HWY_ATTR {
    for_each_row(in, begin, end, expand_row);
  });
}

}  // namespace onepass::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace onepass::cpu {

void run(Call& call, const PackTask& task) { ONEPASS_DISPATCH(pack)(call, task); }
void run(Call& call, const UnpackTask& task) { ONEPASS_DISPATCH(unpack)(call, task); }
void run(Call& call, const ExpandTask& task) { ONEPASS_DISPATCH(expand)(call, task); }

}  // namespace onepass::cpu
#endif
