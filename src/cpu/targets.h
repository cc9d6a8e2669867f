// Which of Highway's instruction sets run. Highway's own choice lives in a shared library that
// every wheel and every cross build would need; with this one, its headers are enough.
#pragma once

#include <cstdint>
#include <vector>

namespace onepass::cpu {

enum class Target : uint8_t { baseline, avx2, avx512, sve };

// Those that were compiled and that this processor has, the best one last.
std::vector<Target> available_targets();
Target active_target();
// For tests, while no call is running.
void set_target(Target target);
const char* target_name(Target target);

template <class Function>
Function choose(Function baseline, std::type_identity_t<Function> avx2,
                std::type_identity_t<Function> avx512, std::type_identity_t<Function> sve) {
  const Function functions[] = {baseline, avx2, avx512, sve};
  return functions[static_cast<int>(active_target())];
}

#define ONEPASS_DISPATCH(function)                                                             \
  choose(&HWY_STATIC_DISPATCH(function), HWY_CHOOSE_AVX2(function), HWY_CHOOSE_AVX3(function), \
         HWY_CHOOSE_SVE(function))

}  // namespace onepass::cpu
