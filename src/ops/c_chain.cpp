// The C API of chains.
#include "ops/c_call.h"

using namespace onepass;

struct onepass_chain {
  Chain chain;
};

onepass_status onepass_chain_create(int num_inputs, const onepass_step* steps, int num_steps,
                                    const int* results, int num_results, onepass_chain** chain) {
  return guard("chain_create", nullptr, [&](const CArguments& c) {
    c.require(chain, "chain");
    std::vector<Step> own;
    for (const onepass_step& step : c.list(steps, num_steps, "steps")) {
      const auto code = static_cast<unsigned>(step.formula);
      own.push_back({static_cast<Formula>(std::min(code, 255U)), step.a, step.b, step.number});
    }
    *chain = new onepass_chain{{num_inputs, own, c.list(results, num_results, "results"), "chain"}};
  });
}

onepass_status onepass_chain_derivative(const onepass_chain* chain, const int* results,
                                        int num_results, const int* inputs, int num_inputs,
                                        onepass_chain** derivative) {
  return guard("chain_derivative", nullptr, [&](const CArguments& c) {
    c.require(derivative, "derivative");
    *derivative = new onepass_chain{c.require(chain, "chain")
                                        ->chain.derivative(c.list(results, num_results, "results"),
                                                           c.list(inputs, num_inputs, "inputs"))};
  });
}

onepass_status onepass_chain_evaluate(const onepass_chain* chain, const DLTensor* const* inputs,
                                      int num_inputs, const DLTensor* const* outs, int num_outs,
                                      const onepass_context* context) {
  return guard("chain", context, [&](const CArguments& c) {
    std::vector<Operand> operands;
    std::vector<View> views;
    for (const DLTensor* input : c.list(inputs, num_inputs, "inputs"))
      operands.emplace_back(c.view(input, "an input"));
    for (const DLTensor* out : c.list(outs, num_outs, "outs")) views.push_back(c.view(out, "out"));
    evaluate(c.require(chain, "chain")->chain, operands, views, c.context);
  });
}

void onepass_chain_destroy(onepass_chain* chain) { delete chain; }
