#include "cpu/targets.h"

#include <hwy/targets.h>
#include <sys/auxv.h>

namespace onepass::cpu {
namespace {

Target& chosen() {
  static Target target = available_targets().back();
  return target;
}

}  // namespace

std::vector<Target> available_targets() {
  std::vector<Target> targets = {Target::baseline};
#if HWY_ARCH_X86
  __builtin_cpu_init();
  // Every processor with these has the rest of what Highway asks for under the same name.
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                    __builtin_cpu_supports("bmi2");
  const bool avx512 = __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
                      __builtin_cpu_supports("avx512vl");
  if constexpr ((HWY_TARGETS & HWY_AVX2) != 0) {
    if (avx2) targets.push_back(Target::avx2);
  }
  if constexpr ((HWY_TARGETS & HWY_AVX3) != 0) {
    if (avx2 && avx512) targets.push_back(Target::avx512);
  }
#elif HWY_TARGETS & HWY_SVE
  if ((getauxval(AT_HWCAP) & HWCAP_SVE) != 0) targets.push_back(Target::sve);
#endif
  return targets;
}

Target active_target() { return chosen(); }
void set_target(Target target) { chosen() = target; }

const char* target_name(Target target) {
  switch (target) {
    case Target::avx2: return "AVX2";
    case Target::avx512: return "AVX-512";
    case Target::sve: return "SVE";
    default: return hwy::TargetName(HWY_STATIC_TARGET);
  }
}

}  // namespace onepass::cpu
