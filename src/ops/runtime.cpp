#include "onepass/runtime.hpp"

#include "cpu/targets.h"
#include "gpu/gpu.h"
#include "zdnn/nnpa.h"

namespace onepass {

Info info() {
  Info result;
  result.version = ONEPASS_VERSION;
  result.backends = {"cpu"};
  if (zdnn::built) result.backends.emplace_back("zdnn");
  result.instruction_set = cpu::target_name(cpu::active_target());
  result.threads = num_threads();
  if constexpr (gpu::built) gpu::describe(result);
  return result;
}

}  // namespace onepass
