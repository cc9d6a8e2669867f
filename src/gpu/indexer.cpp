#include "gpu/indexer.h"

namespace onepass::gpu {
namespace {

// A launch carries its arguments along, so unlike a copy it neither waits nor breaks a graph.
struct StoreAxesKernel : KernelOf<> {
  Indexer::Axis axes[max_rank];
  Indexer::Axis* target;
  int count;

  template <class Block>
  ONEPASS_DEVICE void operator()(const Block& block, Nothing& /*shared*/) const {
    if (block.thread() < count) target[block.thread()] = axes[block.thread()];
  }
};

}  // namespace

Indexer::Indexer(Call& call, const View& view)
    : rank_(view.rank()), first_stride_(view.byte_strides[0]) {
  const auto axis = [&](int i) {
    return Axis{Divisor(view.shape[rank_ - 1 - i]), view.byte_strides[rank_ - 1 - i]};
  };
  for (int i = 0; i < std::min(rank_ - 1, inline_axes); ++i) axes_[i] = axis(i);
  if (rank_ == 1) {
    axes_[0].extent.value = view.shape[0];
    axes_[0].stride = first_stride_;
  }
  if (rank_ - 1 <= inline_axes) return;
  StoreAxesKernel kernel{};
  for (int i = inline_axes; i < rank_ - 1; ++i) kernel.axes[kernel.count++] = axis(i);
  more_ = kernel.target = call.take<Axis>(kernel.count);
  launch(call, 1, kernel);
}

}  // namespace onepass::gpu
