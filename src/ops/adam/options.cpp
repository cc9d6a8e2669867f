#include "ops/adam/options.h"

namespace onepass {

void check_options(const Arguments& arguments, const AdamOptions& options) {
  const auto within = [&](const char* name, double value, double least, double most,
                          const char* range) {
    if (!(value >= least && value <= most))
      arguments.reject(name, " must be ", range, ", got ", value);
  };
  constexpr double finite = largest<float>;
  constexpr double below_one = 1 - 0x1p-53;
  within("lr", options.lr, -finite, finite, "finite");  // Schedulers may end just below 0.
  within("eps", options.eps, 0, finite, "finite and not negative");
  within("weight_decay", options.weight_decay, 0, finite, "finite and not negative");
  within("beta1", options.beta1, 0, below_one, "from 0 to below 1");
  within("beta2", options.beta2, 0, below_one, "from 0 to below 1");
  within("grad_scale", options.grad_scale, std::numeric_limits<float>::min(), finite,
         "finite and positive");
}

}  // namespace onepass
