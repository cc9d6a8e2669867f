#include "zdnn/library.h"

#include <mutex>

namespace onepass::zdnn {

Limits ask_limits(const char* function) {
  static std::once_flag started;
  std::call_once(started, zdnn_init);  // A static zDNN does not do this by itself.
  if (!zdnn_is_nnpa_installed()) {
    throw StatusError(ZDNN_UNAVAILABLE_FUNCTION, function,
                      "this machine has no NNPA accelerator, which came with IBM z16");
  }
  const uint32_t max_dim = zdnn_get_nnpa_max_dim_idx_size();
  const uint64_t max_bytes = zdnn_get_nnpa_max_tensor_size();
  if (max_dim < row_cells || max_bytes < page_bytes) {
    throw StatusError(ZDNN_UNAVAILABLE_FUNCTION, function, "zDNN allows only ", max_dim,
                      " elements in a dimension and ", max_bytes,
                      " bytes in a tensor, which is less than a page");
  }
  return {max_dim, static_cast<int64_t>(max_bytes / page_bytes)};
}

}  // namespace onepass::zdnn
