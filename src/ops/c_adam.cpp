// The C API of the optimizer's step.
#include "ops/c_call.h"

using namespace onepass;

onepass_status onepass_all_finite(const DLTensor* const* arrays, int count, int* finite,
                                  const onepass_context* context) {
  return guard("all_finite", context, [&](const CArguments& c) {
    c.require(finite, "finite");
    std::vector<View> views;
    for (const DLTensor* array : c.list(arrays, count, "arrays"))
      views.push_back(c.view(array, "an array"));
    *finite = all_finite(views, c.context) ? 1 : 0;
  });
}

onepass_status onepass_adam_step(onepass_adam_parameter* parameters, int count,
                                 const onepass_context* context) {
  return guard("adam_step", context, [&](const CArguments& c) {
    std::vector<AdamParameter> own;
    for (const onepass_adam_parameter& given : c.list(parameters, count, "parameters")) {
      AdamParameter& next = own.emplace_back(AdamParameter{
          c.view(given.weight, "weight"),
          c.view(given.grad, "grad"),
          given.master != nullptr ? std::optional(c.view(given.master, "master")) : std::nullopt,
          c.view(given.exp_avg, "exp_avg"),
          c.view(given.exp_avg_sq, "exp_avg_sq"),
          {},
          given.steps,
          given.checksum,
          given.name});
      if (const onepass_adam_options* options = given.options) {
        next.options = {options->lr,
                        options->beta1,
                        options->beta2,
                        options->eps,
                        options->weight_decay,
                        options->grad_scale,
                        options->coupled_decay != 0,
                        options->maximize != 0};
      }
    }
    // A call that fails halfway must leave no checksum standing.
    for (int i = 0; i < count && c.context.scratch_needed == nullptr; ++i)
      parameters[i].checksum = 0;
    adam_step(own, c.context);
    for (int i = 0; i < count; ++i) {
      parameters[i].steps = own[i].steps;
      parameters[i].checksum = own[i].checksum;
    }
  });
}
