// Makes a result NaN if checks that nobody waited for have failed.
#include "gpu/indexer.h"
#include "gpu/storage.h"

namespace onepass::gpu {
namespace {

struct SpoilKernel : KernelOf<> {
  Guard guard;
  std::byte* data;
  DType dtype;
  Indexer layout;
  int64_t count;
  int64_t threads;

  template <class Block>
  ONEPASS_DEVICE void operator()(const Block& block, Nothing& /*shared*/) const {
    if (!guard.failed()) return;
    // In every float type, these bits are a NaN.
    for (int64_t i = block.index() * block_threads + block.thread(); i < count; i += threads) {
      with_stored_bits<double>(dtype, [&]<class Bits>(Bits) {
        store(data + layout.offset(i), static_cast<Bits>(largest<Bits> >> 1));
      });
    }
  }
};

}  // namespace

void run(Call& call, const SpoilTask& task) {
  const View& out = task.out;
  const int64_t blocks = std::min(ceil_div(out.size(), block_threads),
                                  abilities_of(call.name, call.device).processors);
  launch(call, blocks,
         SpoilKernel{{},
                     task.guard,
                     out.data,
                     out.dtype,
                     Indexer(call, out),
                     out.size(),
                     blocks * block_threads});
}

}  // namespace onepass::gpu
