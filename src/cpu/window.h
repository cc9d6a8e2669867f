#pragma once

#include "cpu/runs.h"

namespace onepass::cpu {

// A block of any merged view as adjacent float32, in whole steps: in place if it is that, or else a
// copy that is padded.
class Window {
 public:
  static constexpr int64_t most = staged_elements;

  Window(const View& view, int64_t position, int64_t count, float padding = 0)
      : view_(view), position_(position), count_(count) {
    if (view.dtype == DType::float32 && count % step_elements == 0 &&
        adjacent_from(view, position) >= count) {
      in_place_ = address_of(view, position);
      return;
    }
    read_run(view, position, count, sink_of(copy_));
    std::fill(copy_ + count, copy_ + round_up(count, step_elements), padding);
  }
  Window(const Window&) = delete;
  Window& operator=(const Window&) = delete;

  std::byte* data() { return in_place_ != nullptr ? in_place_ : sink_of(copy_).data; }

  void write_back() const {
    if (in_place_ == nullptr) write_run(source_of(copy_), view_, position_, count_);
  }

 private:
  alignas(64) float copy_[most];
  const View& view_;
  int64_t position_;
  int64_t count_;
  std::byte* in_place_ = nullptr;
};

}  // namespace onepass::cpu
