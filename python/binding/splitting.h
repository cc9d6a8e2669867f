// The argument `device`, and what op.split and Ctrl-C have to say to a call that runs in tiles.
#pragma once

#include <chrono>

#include "framework.h"
#include "onepass/split.hpp"

namespace onepass::python {

// The index is -1 if none was named.
Device parse_device(const char* function, nb::handle device);

// The context variable that op.split sets.
nb::handle split_variable();
// Its value, which is not valid outside a `with`.
nb::object current_split();

class Watch {
 public:
  explicit Watch(nb::object scope);
  Watch(const Watch&) = delete;
  Watch& operator=(const Watch&) = delete;
  ~Watch();

  Split split;

 private:
  using Clock = std::chrono::steady_clock;

  void after_tile(int64_t done, int64_t total);

  nb::object scope_;
  nb::object progress_;
  SplitReport report_;
  Clock::time_point checked_ = Clock::now();
};

}  // namespace onepass::python
