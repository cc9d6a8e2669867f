// What the optimizer's step learns about its arrays without bringing them to the host.
#pragma once

#include <vector>

#include "core/call.h"

namespace onepass::gpu {

struct Fingerprint {
  uint32_t sums[2];  // They change with any bit, and with the order of the elements.
  uint32_t non_finite;
};

class Fingerprints {
 public:
  // The arrays are flat, and none is empty. Takes all the scratch.
  Fingerprints(Call& call, std::span<const View> arrays);

  // Of the arrays as they are once the stream gets there. Waits for that.
  [[nodiscard]] std::vector<Fingerprint> read() const;

  struct Entry;

 private:
  Call& call_;
  size_t count_;
  int64_t blocks_ = 0;
  const Entry* entries_;
  Fingerprint* results_;
};

}  // namespace onepass::gpu
