#include "core/layout.h"

#include <cstdlib>

namespace onepass {
namespace {

View without_axes(const View& view) { return {view.data, view.dtype, {}, view.device}; }

int64_t modulo(int64_t value, int64_t period) { return (value % period + period) % period; }

// Seen modulo `period`, a view covers at most `length` bytes from `start`.
struct Stripe {
  int64_t start;
  int64_t length;
};

Stripe stripe_of(const View& view, int64_t period) {
  Dims inner;
  for (int axis = 0; axis < view.rank(); ++axis) {
    if (view.byte_strides[axis] % period != 0) inner.push_back(axis);
  }
  const Extent extent = extent_of(select_axes(view, inner));
  return {reinterpret_cast<intptr_t>(extent.begin), extent.end - extent.begin};
}

// Finds views that take turns along an axis of `a`, such as two sets of columns of one matrix.
bool interleave(const View& a, const View& b) {
  return std::ranges::any_of(a.byte_strides, [&](int64_t stride) {
    const int64_t period = std::abs(stride);
    if (period == 0) return false;
    const Stripe first = stripe_of(a, period);
    const Stripe second = stripe_of(b, period);
    const int64_t distance = modulo(second.start - first.start, period);
    return distance >= first.length && distance + second.length <= period;
  });
}

}  // namespace

View::View(const void* data, DType dtype, const Dims& shape, Device device)
    : View(data, dtype, shape, shape, device) {
  // Unsigned, because a shape that overflows is refused later, by name.
  auto stride = static_cast<uint64_t>(size_of(dtype));
  for (int axis = rank() - 1; axis >= 0; --axis) {
    byte_strides[axis] = static_cast<int64_t>(stride);
    stride *= static_cast<uint64_t>(shape[axis]);
  }
}

View::View(const void* data, DType dtype, const Dims& shape, const Dims& strides, Device device)
    : data(static_cast<std::byte*>(const_cast<void*>(data))),
      dtype(dtype),
      device(device),
      shape(shape) {
  for (const int64_t stride : strides) {
    // One that overflows is refused later, by name, so it must not pass for a small one. CuPy
    // divides a negative stride's bytes as an unsigned number, which only that kind of product
    // undoes.
    int64_t bytes = 0;
    uint64_t wrapped = 0;
    if (__builtin_mul_overflow(stride, size_of(dtype), &bytes) &&
        __builtin_mul_overflow(stride, size_of(dtype), &wrapped)) {
      bytes = largest<int64_t>;
    }
    byte_strides.push_back(bytes);
  }
}

View merged(const View& view) {
  View result = without_axes(view);
  for (int axis = 0; axis < view.rank(); ++axis) {
    const int64_t extent = view.shape[axis];
    const int64_t stride = view.byte_strides[axis];
    if (extent == 1) continue;
    if (result.rank() > 0 && result.byte_strides.back() == extent * stride) {
      result.shape.back() *= extent;
      result.byte_strides.back() = stride;
    } else {
      result.shape.push_back(extent);
      result.byte_strides.push_back(stride);
    }
  }
  if (result.rank() == 0) {
    result.shape.push_back(1);
    result.byte_strides.push_back(size_of(view.dtype));
  }
  return result;
}

View select_axes(const View& view, const Dims& axes) {
  View result = without_axes(view);
  for (const int64_t axis : axes) {
    result.shape.push_back(view.shape[static_cast<int>(axis)]);
    result.byte_strides.push_back(view.byte_strides[static_cast<int>(axis)]);
  }
  return result;
}

View drop_axes(const View& view, int first) {
  Dims axes;
  for (int axis = first; axis < view.rank(); ++axis) axes.push_back(axis);
  return select_axes(view, axes);
}

void flip(View& view, int axis) {
  view.data += (view.shape[axis] - 1) * view.byte_strides[axis];
  view.byte_strides[axis] = -view.byte_strides[axis];
}

Dims by_falling_stride(const View& view, Dims axes) {
  const auto step = [&](int i) { return std::abs(view.byte_strides[static_cast<int>(axes[i])]); };
  for (int i = 1; i < axes.size(); ++i) {
    for (int j = i; j > 0 && step(j - 1) < step(j); --j) std::swap(axes[j - 1], axes[j]);
  }
  return axes;
}

Dims all_axes(int rank) {
  Dims axes;
  for (int axis = 0; axis < rank; ++axis) axes.push_back(axis);
  return axes;
}

Dims concatenate(Dims first, const Dims& second) {
  for (const int64_t value : second) first.push_back(value);
  return first;
}

Extent extent_of(const View& view) {
  Extent extent{view.data, view.data + size_of(view.dtype)};
  for (int axis = 0; axis < view.rank(); ++axis) {
    const int64_t reach = (view.shape[axis] - 1) * view.byte_strides[axis];
    (reach < 0 ? extent.begin : extent.end) += reach;
  }
  return extent;
}

bool is_aligned(const View& view, int64_t bytes) {
  for (int axis = 0; axis < view.rank(); ++axis) {
    if (view.shape[axis] > 1 && view.byte_strides[axis] % bytes != 0) return false;
  }
  return is_aligned(view.data, bytes);
}

View join_axes(std::initializer_list<std::pair<const View*, int>> views) {
  View result = select_axes(*views.begin()->first, {});
  for (const auto& [view, dropped] : views) {
    for (int axis = 0; axis < view->rank() - dropped; ++axis) {
      if (view->shape[axis] == 1) continue;
      result.shape.push_back(view->shape[axis]);
      result.byte_strides.push_back(view->byte_strides[axis]);
    }
  }
  return merged(result);
}

bool may_overlap(const View& a, const View& b) {
  if (a.size() == 0 || b.size() == 0) return false;
  const Extent first = extent_of(a);
  const Extent second = extent_of(b);
  if (first.end <= second.begin || second.end <= first.begin) return false;
  return !interleave(a, b) && !interleave(b, a);
}

bool coincide(const View& a, const View& b) {
  if (a.data != b.data || size_of(a.dtype) != size_of(b.dtype) || a.shape != b.shape) return false;
  for (int axis = 0; axis < a.rank(); ++axis) {
    if (a.shape[axis] > 1 && a.byte_strides[axis] != b.byte_strides[axis]) return false;
  }
  return true;
}

bool overlaps_itself(const View& view) {
  if (view.size() == 0) return false;
  const Dims axes = by_falling_stride(view, all_axes(view.rank()));
  int64_t covered = size_of(view.dtype);
  for (int i = axes.size() - 1; i >= 0; --i) {
    const auto axis = static_cast<int>(axes[i]);
    if (view.shape[axis] == 1) continue;
    const int64_t step = std::abs(view.byte_strides[axis]);
    if (step < covered) return true;
    covered += (view.shape[axis] - 1) * step;
  }
  return false;
}

}  // namespace onepass
