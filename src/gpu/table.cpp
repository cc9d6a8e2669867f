#include "gpu/table.h"

namespace onepass::gpu {
namespace {

// A launch carries its arguments along, so unlike a copy it neither waits nor breaks a graph.
struct StoreKernel : KernelOf<> {
  uint32_t words[block_threads];
  uint32_t* target;
  int count;

  template <class Block>
  ONEPASS_DEVICE void operator()(const Block& block, Nothing& /*shared*/) const {
    if (block.thread() < count) target[block.thread()] = words[block.thread()];
  }
};

}  // namespace

const void* upload(Call& call, const void* data, size_t bytes) {
  const auto count = static_cast<int64_t>(bytes / 4);
  auto* const copy = call.take<uint32_t>(count);
  for (int64_t first = 0; first < count; first += block_threads) {
    StoreKernel kernel{};
    kernel.target = copy + first;
    kernel.count = static_cast<int>(std::min<int64_t>(count - first, block_threads));
    std::memcpy(kernel.words, static_cast<const std::byte*>(data) + 4 * first, 4 * kernel.count);
    launch(call, 1, kernel);
  }
  return copy;
}

}  // namespace onepass::gpu
