#include "ops/c_call.h"

namespace onepass {
namespace {

// A fixed buffer, so that reporting a failure cannot fail.
thread_local char last_error[1024];

}  // namespace

onepass_status report(onepass_status status, const char* message) {
  last_error[std::string_view(message).copy(last_error, sizeof(last_error) - 1)] = '\0';
  return status;
}

Context context_of(const char* function, const onepass_context& given) {
  Context context{.stream = given.stream, .scratch_needed = given.scratch_needed};
  if (given.scratch != nullptr)
    context.scratch = {static_cast<std::byte*>(given.scratch), given.scratch_bytes};
  if (given.device == nullptr) return context;
  // No tensor can be there, so only here does that type mean something.
  context.device = given.device->device_type == kDLExtDev
                       ? Device{DeviceType::nnpa, given.device->device_id}
                       : from_dlpack(*given.device, function, "the work");
  return context;
}

CSplit::CSplit(const char* function, const onepass_split& given)
    : split{given.max_bytes, given.max_dim, given.report != nullptr ? &report_ : nullptr},
      given_(given.report) {
  if (given.progress == nullptr) return;
  split.progress = [function, &given](int64_t done, int64_t total) {
    if (given.progress(given.user, done, total) != 0)
      fail(ErrorCode::cancelled, function, "cancelled after ", done, " of ", total, " tiles");
  };
}

CSplit::~CSplit() {
  if (given_ == nullptr) return;
  given_->tiles += report_.tiles;
  given_->split_seconds += report_.split_seconds;
  given_->compute_seconds += report_.compute_seconds;
  given_->merge_seconds += report_.merge_seconds;
}

}  // namespace onepass

const char* onepass_last_error() { return onepass::last_error; }
