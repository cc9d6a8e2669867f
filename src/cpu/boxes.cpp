#include "cpu/boxes.h"

namespace onepass::cpu {
namespace {

// Narrower rectangles are taller, and smaller boxes deeper, to earn back the cost of starting one.
constexpr int64_t narrow = 96;
constexpr int64_t box_elements = 16 * staged_elements;

// The last three axes of a view with two or more.
View last_planes(const View& view) {
  if (view.rank() > 2) return drop_axes(view, view.rank() - 3);
  View planes = select_axes(view, {0, 0, 1});
  planes.shape[0] = 1;
  return planes;
}

}  // namespace

Boxes::Boxes(const View& out, int64_t size) : whole_(last_planes(out).shape), count_(out.size()) {
  const int64_t width = std::min(whole_[2], staged_elements);
  const int64_t height =
      std::min(whole_[1], column_bytes / size * std::clamp<int64_t>(narrow / width, 1, 4));
  const int64_t depth = std::clamp<int64_t>(box_elements / (height * width), 1, whole_[0]);
  box_ = {depth, height, width};
  for (int axis = 0; axis < 3; ++axis) {
    boxes_.push_back(ceil_div(whole_[axis], box_[axis]));
    count_ = count_ / whole_[axis] * boxes_[axis];
  }
  const int64_t pitch = depth == 1 && width > narrow / 2 ? padded_row : width;
  buffer_strides_ = {height * pitch, pitch, 1};
  const int down = out.rank() - 2;
  for (int axis = down - 1;
       axis >= 0 && std::abs(out.byte_strides[axis]) < std::abs(out.byte_strides[down]); --axis) {
    between_ *= axis == down - 1 ? boxes_[0] : out.shape[axis];
    order_ = {1, 0, 2};
    buffer_strides_ = {width, depth * pitch, 1};
  }
}

Boxes::Box Boxes::at(int64_t index) const {
  const int64_t strip = index / boxes_[2] / between_;
  const int64_t layer = strip / boxes_[1] * between_ + index / boxes_[2] % between_;
  const Dims place{layer % boxes_[0], strip % boxes_[1], index % boxes_[2]};
  Box box{layer / boxes_[0], {}};
  for (int axis = 0; axis < 3; ++axis) {
    const int64_t first = place[axis] * box_[axis];
    box.position = box.position * whole_[axis] + first;
    box.shape.push_back(std::min(box_[axis], whole_[axis] - first));
  }
  return box;
}

View Boxes::cut(const View& view, const Box& box, Buffer* buffer) const {
  View part = last_planes(view);
  part.data = address_of(view, box.position);
  part.shape = box.shape;
  if (buffer != nullptr) part = turn(part, buffer->bytes, buffer_strides_);
  return merged(select_axes(part, order_));
}

}  // namespace onepass::cpu
