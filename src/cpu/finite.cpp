// One read. Floats of any width are tested as 64-bit words, so nothing is converted.
#include <atomic>

#include "core/threads.h"
#include "cpu/update.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/finite.cpp"
#include <hwy/foreach_target.h>

#include "cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace onepass::cpu::HWY_NAMESPACE {

bool is_finite(NonFiniteTest test, const std::byte* data, int64_t bytes) {
  constexpr int64_t step = 128;
  const Tag<uint64_t> d;
  auto found = Zero(d);
  const auto look = [&](const std::byte* at) HWY_ATTR {
    for (int64_t i = 0; i < step; i += 8 * lanes<uint64_t>())
      found = Or(found, Add(And(load_bytes(d, at + i), Set(d, test.exponents)), Set(d, test.ones)));
  };
  for (; bytes >= step; bytes -= step, data += step) {
    prefetch_beyond(data, step);
    look(data);
  }
  std::byte rest[step] = {};
  std::memcpy(rest, data, bytes);
  look(rest);
  return AllTrue(d, Eq(And(found, Set(d, test.signs)), Zero(d)));
}

}  // namespace onepass::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace onepass::cpu {

bool all_finite(const Call& call, std::span<const View> arrays) {
  std::atomic<bool> finite = true;
  for (const View& array : arrays) {
    const int64_t size = size_of(array.dtype);
    parallel_for(call, array.size(), 4 * elements_per_task, [&](int64_t begin, int64_t end) {
      if (!ONEPASS_DISPATCH(is_finite)(NonFiniteTest::of(array.dtype), array.data + begin * size,
                                       (end - begin) * size)) {
        finite = false;
      }
    });
  }
  return finite;
}

}  // namespace onepass::cpu
#endif
