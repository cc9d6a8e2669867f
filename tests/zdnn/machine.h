// Gives a test the model in a known state, and several threads whatever the cores.
#pragma once

#include <zdnn_model.h>

#include "harness.h"
#include "nnpa_cases.h"

namespace onepass::test {

using check::Case;
using check::cases;
using check::nnpa;

class Machine {
 public:
  explicit Machine(uint32_t max_dim = 32768, uint64_t max_pages = 1 << 20, int threads = 3) {
    zdnn_model_reset(max_dim, max_pages * 4096);
    set_num_threads(threads);
    generator().seed(2027);  // NOLINT(bugprone-random-generator-seed)
  }
  Machine(const Machine&) = delete;
  ~Machine() { set_num_threads(threads_); }  // NOLINT(bugprone-exception-escape)

 private:
  int threads_ = num_threads();
};

inline int64_t count_of(const Dims& shape) { return View(nullptr, DType::uint8, shape).size(); }

inline Values operand_for(const Case& own, const Dims& shape) {
  const std::vector<float> values = check::operand_for(own, count_of(shape), random_int(1, 9999));
  return {values.begin(), values.end()};
}

// Each result is one of the two numbers of DLFLOAT16 that are nearest to the exact one.
inline void expect_rounded(const Case& own, const Values& a, const Values& b, const Values& out) {
  REQUIRE(out.size() == a.size());
  for (size_t i = 0; i < out.size(); ++i) {
    const double exact = own.exact(a[i], b[i]);
    if (check::error_of(out[i], exact) > 0.5)
      FAIL(text(own.name, ": element ", i, " is ", out[i], ", not ", exact));
  }
}

}  // namespace onepass::test
