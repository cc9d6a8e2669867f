#include "ops/adam/check.h"

#include "ops/adam/options.h"

namespace onepass {
namespace {

constexpr const char* step_name = "adam_step";

std::string name_of(std::span<const AdamParameter> parameters, size_t index) {
  const char* const name = parameters[index].name;
  return name != nullptr ? name : text("parameter ", index);
}

void check_arrays(Arguments& arguments, const AdamParameter& parameter) {
  const View& weight = parameter.weight;
  for (const auto& [name, view] : {std::pair("weight", &weight), {"grad", &parameter.grad}}) {
    if (view->dtype > DType::float32) {
      fail(ErrorCode::type, step_name, name, " must be float16, bfloat16 or float32, got ",
           view->dtype);
    }
    arguments.floats(name, *view);
  }
  arguments.shape("grad", parameter.grad, weight.shape);
  if (overlaps_itself(weight)) arguments.reject("weight has elements that share memory");
  if (!parameter.master && needs_master(weight))
    arguments.reject("a ", weight.dtype, " weight on ", weight.device, " needs a master");
  Arguments state(step_name);
  for (const auto& [name, view] : {std::pair("exp_avg", &parameter.exp_avg),
                                   {"exp_avg_sq", &parameter.exp_avg_sq},
                                   {"master", parameter.master ? &*parameter.master : nullptr}}) {
    if (view == nullptr) continue;
    if (view->dtype != DType::float32)
      fail(ErrorCode::type, step_name, name, " must be float32, got ", view->dtype);
    if (view->device != Device{}) state.reject(name, " must be on the host, not on ", view->device);
    state.floats(name, *view);
    state.shape(name, *view, weight.shape);
    if (view->size() > 1 && !is_flat(merged(select_axes(*view, order_of(parameter.exp_avg))))) {
      state.reject(name, " must have no gaps and the order of exp_avg, got byte strides ",
                   view->byte_strides);
    }
  }
}

// Threads would race for what two parameters share.
void check_apart(std::span<const AdamParameter> parameters) {
  struct Use {
    Extent extent;
    const View* view;
    const char* name;
    size_t parameter;
  };
  std::vector<Use> uses;
  uses.reserve(5 * parameters.size());
  for (size_t i = 0; i < parameters.size(); ++i) {
    const AdamParameter& own = parameters[i];
    if (own.weight.size() == 0) continue;
    const auto add = [&](const char* name, const View& view) {
      uses.push_back({extent_of(view), &view, name, i});
    };
    add("weight", own.weight);
    add("grad", own.grad);
    add("exp_avg", own.exp_avg);
    add("exp_avg_sq", own.exp_avg_sq);
    if (own.master) add("master", *own.master);
  }
  std::ranges::sort(uses, {}, [](const Use& use) { return use.extent.begin; });
  const auto is_read = [&](const Use& use) { return use.view == &parameters[use.parameter].grad; };
  for (auto a = uses.begin(); a != uses.end(); ++a) {
    for (auto b = a + 1; b != uses.end() && b->extent.begin < a->extent.end; ++b) {
      if ((is_read(*a) && is_read(*b)) || !may_overlap(*a->view, *b->view)) continue;
      fail(ErrorCode::value, step_name, "the ", a->name, " of ", name_of(parameters, a->parameter),
           " shares memory with the ", b->name, " of ", name_of(parameters, b->parameter));
    }
  }
}

}  // namespace

Arguments check_parameters(std::span<const AdamParameter> parameters) {
  Arguments arguments(step_name);
  for (size_t i = 0; i < parameters.size(); ++i) {
    try {
      check_arrays(arguments, parameters[i]);
      check_options(arguments, parameters[i].options);
      if (const int64_t steps = parameters[i].steps; steps < 0 || steps == largest<int64_t>)
        arguments.reject("the count of steps cannot be ", steps);
    } catch (const Error& error) {
      throw Error(error.code(), text(error.what(), ", for ", name_of(parameters, i)));
    }
  }
  check_apart(parameters);
  return arguments;
}

}  // namespace onepass
