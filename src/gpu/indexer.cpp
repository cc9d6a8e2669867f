#include "gpu/indexer.h"

#include "gpu/table.h"

namespace onepass::gpu {

template <class Index>
IndexerOf<Index>::IndexerOf(Call& call, const View& view)
    : rank_(view.rank()), first_stride_(static_cast<Index>(view.byte_strides[0])) {
  const auto axis = [&](int i) {
    return Axis{DivisorOf<Index>(view.shape[rank_ - 1 - i]),
                static_cast<Index>(view.byte_strides[rank_ - 1 - i])};
  };
  for (int i = 0; i < std::min(rank_ - 1, inline_axes); ++i) axes_[i] = axis(i);
  if (rank_ == 1) {
    axes_[0].extent.value = static_cast<Index>(view.shape[0]);
    axes_[0].stride = first_stride_;
  }
  if (rank_ - 1 <= inline_axes) return;
  Axis more[max_rank];
  for (int i = inline_axes; i < rank_ - 1; ++i) more[i - inline_axes] = axis(i);
  more_ = static_cast<const Axis*>(upload(call, more, (rank_ - 1 - inline_axes) * sizeof(Axis)));
}

template class IndexerOf<int32_t>;
template class IndexerOf<int64_t>;

}  // namespace onepass::gpu
