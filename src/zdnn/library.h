// What zDNN and its number format can take, and how its refusals are passed on.
#pragma once

#include "core/text.h"
#include "onepass/nnpa.h"

namespace onepass::zdnn {

// A transformed tensor is made of pages, each of rows of DLFLOAT16 cells.
inline constexpr int64_t page_bytes = 4096;
inline constexpr int64_t page_rows = 32;
inline constexpr int64_t row_cells = 64;
inline constexpr int64_t page_cells = page_rows * row_cells;

// The sizes of DLFLOAT16's numbers, apart from 0.
inline constexpr float least_number = 0x1.008p-31F;
inline constexpr float most_number = 0x1.ffp32F;

struct Limits {
  int64_t max_dim;
  int64_t max_pages;
};

// They leave room for a whole page. Throws if the machine has no accelerator.
Limits ask_limits(const char* function);

class StatusError : public Error {
 public:
  template <class... Parts>
  StatusError(zdnn_status status, const char* function, const Parts&... parts)
      : Error(ErrorCode::device, text(function, ": ", parts...)), status(status) {}

  zdnn_status status;
};

}  // namespace onepass::zdnn
