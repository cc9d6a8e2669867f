// What tiles pass through between the host and a GPU: a stream for each direction, pinned memory,
// and events for each tile under way. Making these takes milliseconds, so they are kept.
#pragma once

#include "gpu/gpu.h"

namespace onepass::split {

// Tiles under way: one in each stage, and some to keep the link busy while the host converts.
inline constexpr int lanes = 6;
// Of device memory, and of pinned memory.
inline constexpr int64_t staging_budget = 256'000'000;
inline constexpr int64_t staging_alignment = 256;

enum class Stage : uint8_t { upload, compute, download };

// On loan to one call. When it ends, all of the call's work has.
class Ring {
 public:
  // Compute is on the caller's queue. Without `overlap`, the copies are too.
  Ring(const gpu::Queue& queue, bool overlap);
  Ring(const Ring&) = delete;
  Ring& operator=(const Ring&) = delete;
  ~Ring();

  [[nodiscard]] gpu::Queue queue(Stage stage) const;
  // The same memory for the same size.
  std::byte* pinned(int64_t bytes);

  // Notes that a lane's work of this stage is queued. The next stage's queue waits for it.
  void pass_on(int lane, Stage stage);
  [[nodiscard]] bool has_passed(int lane, Stage stage) const;
  void wait(int lane, Stage stage) const;

  struct Parts;

 private:
  gpu::Queue queue_;
  bool overlap_;
  Parts* parts_;
};

}  // namespace onepass::split
