// One thread's calls to zDNN, on one tile after the other.
#pragma once

#include <array>

#include "core/call.h"
#include "onepass/chain.hpp"
#include "onepass/split.hpp"
#include "zdnn/library.h"

namespace onepass::zdnn {

// Whole pages, as a transformed tensor. The extents go from zDNN's dim4 to its dim1.
struct Pages {
  void* memory;
  std::array<uint32_t, 4> extents;
};

// As a Call, it keeps loops on its own thread, and has a report of its own.
class Worker : public Call {
 public:
  explicit Worker(Call& call);
  virtual ~Worker() = default;

  void run(int64_t tile, int64_t count);

  SplitReport report;

 protected:
  virtual void work_on(int64_t tile) = 0;

  // Scratch of the whole call, so only a constructor may take it.
  std::byte* take_pages(int64_t count);

  // These return whether zDNN warned of a range violation, and throw for any other status.
  [[nodiscard]] bool transform(const float* from, const Pages& to) const;
  [[nodiscard]] bool transform_back(const Pages& from, float* to) const;
  // One of the 11 operations. `out` overlaps no operand, and a clip of 0 is none.
  [[nodiscard]] bool apply(Formula formula, const Pages& a, const Pages& b, float clip,
                           const Pages& out) const;

 private:
  struct Tensor;

  void* take_bytes(size_t bytes) override { return whole_.take<std::byte>(bytes); }
  bool check(const char* function, zdnn_status status) const;

  Call& whole_;
  Split split_;
  Context context_;
  int64_t tile_ = 0;
  int64_t count_ = 0;
};

}  // namespace onepass::zdnn
