// What kernels need of a device. It is asked once, and the answer is kept.
#include <map>
#include <mutex>

#include "gpu/vendor/vendor.h"

namespace onepass::gpu {

Abilities& abilities_of(const char* function, Device device) {
  // The last answer is at hand without a lock.
  thread_local std::pair<const int, Abilities>* last = nullptr;
  if (last != nullptr && last->first == device.index) return last->second;
  static std::mutex mutex;
  static std::map<int, Abilities> known;
  const std::scoped_lock lock(mutex);
  if (!known.contains(device.index)) known.emplace(device.index, ask_abilities(function, device));
  last = &*known.find(device.index);
  return last->second;
}

void check_abilities(const char* function, Device device, bool float64) {
  const Abilities& has = abilities_of(function, device);
  const auto require = [&](bool present, const char* what) {
    if (!present) fail(ErrorCode::device, function, device, " (", has.name, ") lacks ", what);
  };
  require(has.float16, "fp16, which every kernel needs for its conversions");
  require(has.float64 || !float64, "fp64, which float64 arrays need");
  require(has.atomic64, "64-bit atomics");
  require(has.width != 0, "sub-groups of 16, 32 or 64");
  require(has.local_bytes >= 56 << 10, "56 KiB of local memory for a work-group");
  require(has.max_threads >= block_threads, "work-groups of 256");
}

}  // namespace onepass::gpu
