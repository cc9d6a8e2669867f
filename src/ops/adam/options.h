// What AdamW and 1-bit Adam share: the rules for their options, and the correction of the bias.
#pragma once

#include <cmath>

#include "onepass/update.hpp"
#include "ops/operation.h"

namespace onepass {

void check_options(const Arguments& arguments, const AdamOptions& options);

// The share of its final size that a moving average has reached, when it started at 0.
inline double bias_after(int64_t steps, double beta) {
  return 1 - std::pow(beta, static_cast<double>(steps));
}

}  // namespace onepass
