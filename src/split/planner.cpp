#include "split/planner.h"

namespace onepass::split {
namespace {

// Of an array that runs along another axis than the tiles do: a few cache lines.
constexpr int64_t least_run = 128;
// Elements that each partial result stands for, so that those take next to no memory.
constexpr int64_t least_reduced = 1024;

}  // namespace

Tiling::Tiling(const Dims& shape, const Dims& order, const Dims& least, const Limits& limits)
    : shape_(shape), order_(order), tile_(shape) {
  std::fill_n(&tile_[0], tile_.size(), 1);
  int64_t elements = 1;
  const auto grow = [&](int axis, int64_t wanted, int64_t unit) {
    elements /= tile_[axis];
    int64_t extent = std::min({wanted, shape[axis], limits.max_dim, limits.elements / elements});
    if (extent < unit) unit = 1;
    if (extent < shape[axis]) {
      // As many tiles as that takes, but of even size.
      extent -= extent % unit;
      extent = round_up(ceil_div(shape[axis], ceil_div(shape[axis], extent)), unit);
    }
    tile_[axis] = extent;
    elements *= extent;
  };
  for (int i = order.size() - 1; i >= 0; --i) {
    const auto axis = static_cast<int>(order[i]);
    grow(axis, least[axis], 1);
  }
  for (int i = order.size() - 1; i >= 0; --i) {
    const auto axis = static_cast<int>(order[i]);
    grow(axis, shape[axis], i + 1 == order.size() ? limits.column_unit : limits.row_unit);
    count_ *= count(axis);
  }
}

View Tiling::cut(const Array& array, int64_t index) const {
  View view = array.view;
  for (int i = order_.size() - 1; i >= 0; --i) {
    const auto axis = static_cast<int>(order_[i]);
    const int64_t extent = (array.reduced >> axis & 1) != 0 ? 1 : tile_[axis];
    const int64_t first = index % count(axis) * extent;
    index /= count(axis);
    view.data += first * view.byte_strides[axis];
    view.shape[axis] = std::min(extent, view.shape[axis] - first);
  }
  return view;
}

View distinct(View view) {
  for (int axis = 0; axis < view.rank(); ++axis) {
    if (view.byte_strides[axis] == 0) view.shape[axis] = 1;
  }
  return view;
}

View packed_like(const View& view, const Dims& order, DType dtype, std::byte* memory) {
  View result = view;
  result.data = memory;
  result.dtype = dtype;
  int64_t stride = size_of(dtype);
  for (int i = order.size() - 1; i >= 0; --i) {
    const auto axis = static_cast<int>(order[i]);
    if (view.byte_strides[axis] == 0) continue;
    result.byte_strides[axis] = stride;
    stride *= view.shape[axis];
  }
  return result;
}

Tiling plan(std::span<const Array> arrays, Device device, const Limits& limits) {
  const Dims& shape = arrays[0].view.shape;
  Dims axes, least;
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] > 1) axes.push_back(axis);
    least.push_back(1);
  }
  const auto weight = [&](const Array& array) {
    return std::pair(array.is_staged(device) && array.reduced == 0, distinct(array.view).size());
  };
  const View& leader = std::ranges::max_element(arrays, {}, weight)->view;
  const Dims order = by_falling_stride(leader, axes);
  for (const Array& array : arrays) {
    if (array.reduced != 0) {
      int64_t wanted = least_reduced;
      for (int i = order.size() - 1; i >= 0; --i) {
        const auto axis = static_cast<int>(order[i]);
        if ((array.reduced >> axis & 1) == 0) continue;
        least[axis] = wanted;
        wanted = ceil_div(wanted, shape[axis]);
      }
    } else if (axes.size() > 1 && distinct(array.view).size() == leader.size()) {
      const auto fastest = static_cast<int>(by_falling_stride(array.view, axes).back());
      least[fastest] = std::max(least[fastest], least_run);
    }
  }
  return {shape, order, least, limits};
}

}  // namespace onepass::split
