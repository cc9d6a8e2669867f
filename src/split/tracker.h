// Keeps a split call's report, and tells of its progress.
#pragma once

#include <chrono>

#include "core/call.h"
#include "onepass/split.hpp"

namespace onepass::split {

class Tracker {
 public:
  explicit Tracker(const Call& call) : split_(call.dry ? nullptr : call.context.split) {}

  [[nodiscard]] bool reports() const { return split_ != nullptr && split_->report != nullptr; }

  // Gives the time since the last lap to a stage.
  void lap(double SplitReport::* stage) {
    if (!reports()) return;
    const Clock::time_point now = Clock::now();
    split_->report->*stage += std::chrono::duration<double>(now - last_).count();
    last_ = now;
  }

  void add_tiles(int64_t count) {
    if (reports()) split_->report->tiles += count;
  }

  void finish_tile(int64_t index, int64_t count) {
    add_tiles(1);
    if (split_ == nullptr || !split_->progress) return;
    split_->progress(index + 1, count);
    last_ = Clock::now();
  }

 private:
  using Clock = std::chrono::steady_clock;

  const Split* split_;
  Clock::time_point last_ = Clock::now();
};

}  // namespace onepass::split
