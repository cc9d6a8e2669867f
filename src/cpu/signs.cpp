// One pass each way, 64 elements to a word of bits. Values are handled as integers of their own
// width, so nothing is converted.
#include <array>

#include "core/threads.h"
#include "cpu/cpu.h"
#include "cpu/runs.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/signs.cpp"
#include <hwy/foreach_target.h>

#include "cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace onepass::cpu::HWY_NAMESPACE {
namespace {

// These loops do little with each byte, so their ranges are longer than others'.
constexpr int64_t grain = 4 * elements_per_task;

// Masks have their first element in the lowest bit of each byte, packed signs in the highest.
HWY_INLINE uint64_t reverse_each_byte(uint64_t word) {
  constexpr uint64_t ones = ~uint64_t{0} / 0xFF;
  word = (word >> 1 & 0x55 * ones) | (word & 0x55 * ones) << 1;
  word = (word >> 2 & 0x33 * ones) | (word & 0x33 * ones) << 2;
  return (word >> 4 & 0x0F * ones) | (word & 0x0F * ones) << 4;
}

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
      const uint64_t word = little_endian(reverse_each_byte(sign_word<T>(values)));
      std::memcpy(bits, &word, 8);
    }
    if (const int64_t rest = count % 64; rest > 0) {
      const uint64_t kept = sign_word<T>(values) & ((uint64_t{1} << rest) - 1);
      const uint64_t word = little_endian(reverse_each_byte(kept));
      std::memcpy(bits, &word, ceil_div(rest, 8));
    }
  }
}

// The 64 signs from any position on, the first in the lowest bit.
HWY_INLINE uint64_t word_at(const uint8_t* bits, int64_t size, int64_t position) {
  uint8_t padded[9] = {};
  const int64_t first = position / 8;
  const uint8_t* bytes = bits + first;
  if (first + 9 > size) bytes = static_cast<uint8_t*>(std::memcpy(padded, bytes, size - first));
  const auto raw = load_unaligned<uint64_t>(reinterpret_cast<const std::byte*>(bytes));
  const uint64_t first_on_top = __builtin_bswap64(little_endian(raw));
  const int64_t skipped = position % 8;
  const uint64_t moved = first_on_top << skipped | uint64_t{bytes[8]} >> (8 - skipped);
  return reverse_each_byte(__builtin_bswap64(moved));
}

template <class T, bool stream>
void unpack_run(const UnpackTask& task, BitsOf<T> plus, int64_t position, int64_t count,
                std::byte* out) {
  const Tag<BitsOf<T>> d;
  const auto set = Set(d, plus);
  const auto unset = Xor(set, SignBit(d));
  const int64_t size = ceil_div(task.out.size(), 8);
  const uint8_t* const bits = task.bits;
  for (int64_t i = 0; i < count; i += 64) {
    const uint64_t word = word_at(bits, size, position + i);
    HWY_UNROLL(8)
    for (size_t lane = 0; lane < 64; lane += Lanes(d), out += Lanes(d) * sizeof(T)) {
      const auto bytes = std::bit_cast<std::array<uint8_t, 8>>(little_endian(word >> lane));
      store_bytes<stream>(d, IfThenElse(LoadMaskBits(d, bytes.data()), set, unset), out);
    }
  }
}

}  // namespace

void pack(Call& call, const PackTask& task) {
  with_float_type(task.x.dtype, [&]<class T>(T) {
    parallel_for(call, task.x.size(), grain,
                 [&](int64_t begin, int64_t end) { pack_range<T>(task, begin, end); });
  });
}

void unpack(Call& call, const UnpackTask& task) {
  with_float_type(task.out.dtype, [&]<class T>(T) {
    T scale{};
    convert(source_of(&task.scale), sink_of(&scale), 1);
    const auto produce = [&](int64_t position, int64_t count, Sink sink) {
      const auto run = sink.stream ? unpack_run<T, true> : unpack_run<T, false>;
      run(task, std::bit_cast<BitsOf<T>>(scale), position, count, sink.data);
    };
    parallel_for(call, task.out.size(), grain, [&](int64_t begin, int64_t end) {
      const auto no_limit = [](int64_t) { return largest<int64_t>; };
      produce_runs(task.out, begin, end, worth_streaming(task.out), no_limit, produce);
    });
  });
}

}  // namespace onepass::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace onepass::cpu {

void run(Call& call, const PackTask& task) { ONEPASS_DISPATCH(pack)(call, task); }
void run(Call& call, const UnpackTask& task) { ONEPASS_DISPATCH(unpack)(call, task); }

}  // namespace onepass::cpu
#endif
