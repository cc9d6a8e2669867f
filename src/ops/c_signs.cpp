// The C API of compression.
#include "ops/c_call.h"

namespace {

using namespace onepass;

Carry carry_of(const CArguments& c, const onepass_carry* carry) {
  c.require(carry, "carry");
  return {c.view(carry->values, "carry.values"), c.view(carry->scale, "carry.scale")};
}

Signs signs_of(const CArguments& c, const onepass_signs* signs, const char* name) {
  c.require(signs, name);
  return {c.view(signs->bits, "bits"), c.view(signs->scales, "scales")};
}

FrozenAdam adam_of(const CArguments& c, const onepass_frozen_adam* adam) {
  c.require(adam, "adam");
  return {.exp_avg = c.view(adam->exp_avg, "exp_avg"),
          .exp_avg_sq = c.view(adam->exp_avg_sq, "exp_avg_sq"),
          .lr = adam->lr,
          .beta1 = adam->beta1,
          .beta2 = adam->beta2,
          .eps = adam->eps,
          .weight_decay = adam->weight_decay,
          .warmup_steps = adam->warmup_steps,
          .step = adam->step};
}

}  // namespace

onepass_status onepass_compress_signs(const DLTensor* x, const onepass_carry* carry,
                                      const onepass_signs* out, const onepass_context* context) {
  return guard("compress_signs", context, [&](const CArguments& c) {
    compress_signs(c.view(x, "x"), carry_of(c, carry), signs_of(c, out, "out"), c.context);
  });
}

onepass_status onepass_carried_error(const onepass_carry* carry, const DLTensor* out,
                                     const onepass_context* context) {
  return guard("carried_error", context, [&](const CArguments& c) {
    carried_error(carry_of(c, carry), c.view(out, "out"), c.context);
  });
}

onepass_status onepass_average_signs(const onepass_signs* signs, const DLTensor* exp_avg_sq,
                                     const onepass_carry* carry, const onepass_signs* out,
                                     const onepass_context* context) {
  return guard("average_signs", context, [&](const CArguments& c) {
    std::optional<View> variance;
    if (exp_avg_sq != nullptr) variance = c.view(exp_avg_sq, "exp_avg_sq");
    average_signs(signs_of(c, signs, "signs"), variance, carry_of(c, carry),
                  signs_of(c, out, "out"), c.context);
  });
}

onepass_status onepass_expand_signs(const onepass_signs* signs, const DLTensor* out,
                                    const onepass_context* context) {
  return guard("expand_signs", context, [&](const CArguments& c) {
    expand_signs(signs_of(c, signs, "signs"), c.view(out, "out"), c.context);
  });
}

onepass_status onepass_compress_momentum(const DLTensor* grad, const onepass_frozen_adam* adam,
                                         const onepass_carry* carry, const onepass_signs* out,
                                         const onepass_context* context) {
  return guard("compress_momentum", context, [&](const CArguments& c) {
    compress_momentum(c.view(grad, "grad"), adam_of(c, adam), carry_of(c, carry),
                      signs_of(c, out, "out"), c.context);
  });
}

onepass_status onepass_apply_momentum(const onepass_signs* signs, const onepass_frozen_adam* adam,
                                      const DLTensor* weight, const onepass_context* context) {
  return guard("apply_momentum", context, [&](const CArguments& c) {
    apply_momentum(signs_of(c, signs, "signs"), adam_of(c, adam), c.view(weight, "weight"),
                   c.context);
  });
}
