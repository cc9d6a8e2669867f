// A chain: one pass for each shape among its results.
#include "core/plan.h"
#include "ops/chain/lower.h"
#include "ops/mapping.h"
#include "zdnn/nnpa.h"

namespace onepass {
namespace {

struct Names {
  std::string inputs[max_operands];
  std::string outs[max_operands];

  Names() {
    for (int i = 0; i < max_operands; ++i) {
      inputs[i] = text("input ", i);
      outs[i] = text("out ", i);
    }
  }
};

const Names& names() {
  static const Names all;
  return all;
}

// Returns whether the chain is a single operation, for which there are kernels of its own.
bool run_single(const Chain& chain, std::span<const Operand> inputs, std::span<const View> outs,
                const Context& context) {
  if (outs.size() != 1 || chain.results()[0] < chain.inputs()) return false;
  const Step& step = chain.steps()[chain.results()[0] - chain.inputs()];
  if (!has_map(step.formula)) return false;
  Operand operands[2];
  std::array<const char*, 2> operand_names = {"", ""};
  for (int i = 0; i < arity_of(step.formula); ++i) {
    const int value = i == 0 ? step.a : step.b;
    if (value < chain.inputs()) {
      operands[i] = inputs[value];
      operand_names[i] = names().inputs[value].c_str();
      continue;
    }
    const Step& earlier = chain.steps()[value - chain.inputs()];
    if (earlier.formula != Formula::constant) return false;
    operands[i] = earlier.number;
  }
  if (std::ranges::all_of(operands, [](const Operand& x) { return x.index() == 0; })) return false;
  map(chain.name().c_str(), step.formula, operands[0], operands[1], operand_names, outs[0],
      context);
  return true;
}

struct Pass {
  std::vector<int> results;
  Program program;
  std::vector<MapInput> inputs;
};

std::vector<Pass> plan_passes(const Arguments& arguments, const Chain& chain,
                              std::span<const MapInput> inputs, std::span<const View> outs) {
  std::vector<Pass> passes;
  for (int result = 0; result < std::ssize(outs); ++result) {
    const auto same = std::ranges::find_if(passes, [&](const Pass& pass) {
      return outs[pass.results[0]].shape == outs[result].shape;
    });
    (same != passes.end() ? *same : passes.emplace_back()).results.push_back(result);
  }
  for (Pass& pass : passes) {
    pass.program = lower(chain, inputs, pass.results, arguments.device.type != DeviceType::cpu);
    uint64_t used = 0;
    for (const int result : pass.results) used |= chain.inputs_of(result);
    pass.inputs.reserve(std::popcount(used));
    for (int i = 0; i < chain.inputs(); ++i) {
      if ((used >> i & 1) == 0) continue;
      MapInput& input = pass.inputs.emplace_back(inputs[i]);
      broadcast_input(arguments, names().inputs[i].c_str(), input, outs[pass.results[0]].shape);
      if (input.array.data == nullptr) pass.inputs.pop_back();
    }
  }
  return passes;
}

// A result may lie exactly on an input of its own pass, and on none of another's.
bool needs_temporary(std::span<const Pass> passes, int result, const View& out) {
  return std::ranges::any_of(passes, [&](const Pass& pass) {
    const bool own = std::ranges::count(pass.results, result) > 0;
    return std::ranges::any_of(pass.inputs, [&](const MapInput& input) {
      return own ? disturbs(out, input) : may_overlap(input.array, out);
    });
  });
}

}  // namespace

void evaluate(const Chain& chain, std::span<const Operand> inputs, std::span<const View> outs,
              const Context& context) {
  Arguments arguments(chain.name().c_str(), context.device, true);
  if (std::ssize(inputs) != chain.inputs() || outs.size() != chain.results().size()) {
    arguments.reject("the chain has ", chain.inputs(), " inputs and ", chain.results().size(),
                     " results, and got ", inputs.size(), " and ", outs.size());
  }
  if (outs.empty() || run_single(chain, inputs, outs, context)) return;

  std::vector<MapInput> taken(inputs.size());
  const Operand* operands[max_operands];
  for (size_t i = 0; i < inputs.size(); ++i) {
    operands[i] = &inputs[i];
    take_operand(arguments, names().inputs[i].c_str(), inputs[i],
                 context.device.value_or(outs[0].device), taken[i]);
  }
  for (size_t i = 0; i < outs.size(); ++i) {
    arguments.floats(outs.size() == 1 ? "out" : names().outs[i].c_str(), outs[i]);
    arguments.result(outs[i], outs[i].shape);
    for (size_t other = 0; other < i; ++other) {
      if (may_overlap(outs[other], outs[i]))
        arguments.reject(names().outs[other], " and ", names().outs[i], " share memory");
    }
  }
  const DType precision = precision_for({operands, inputs.size()}, outs);
  const std::vector<Pass> passes = plan_passes(arguments, chain, taken, outs);

  execute(arguments, context, [&](Operation& operation) {
    std::vector<View> targets(outs.begin(), outs.end());
    for (int i = 0; i < std::ssize(outs); ++i) {
      if (needs_temporary(passes, i, outs[i]))
        targets[i] = operation.at(outs[i].device).take(outs[i].dtype, outs[i].shape);
    }
    for (const Pass& pass : passes) {
      std::vector<MapInput> own_inputs = pass.inputs;
      std::vector<View> own_outs;
      own_outs.reserve(pass.results.size());
      for (const int result : pass.results) own_outs.push_back(targets[result]);
      ChainTask task{pass.program.instructions, pass.program.slots, precision, own_inputs,
                     own_outs};
      if (arguments.uses_nnpa) {
        if constexpr (zdnn::built) zdnn::run(operation, task);
        continue;
      }
      run_mapping(operation, precision, own_inputs, own_outs, false, [&](Operation& own) {
        task.crossed = plan_map(task.inputs, task.outs);
        own.run(task);
      });
    }
    for (size_t i = 0; i < outs.size(); ++i) {
      if (targets[i].data != outs[i].data)
        convert(operation.at(outs[i].device), targets[i], outs[i]);
    }
  });
}

}  // namespace onepass
