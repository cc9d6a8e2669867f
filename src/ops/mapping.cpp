#include "ops/mapping.h"

#include "core/plan.h"
#include "ops/chain/lower.h"
#include "zdnn/nnpa.h"

namespace onepass {
namespace {

// As a chain of one step. In a chain, relu's clip is a constant.
void run_on_nnpa(Operation& operation, MapTask& task) {
  const Step steps[] = {{Formula::constant, 0, 0, task.inputs[1].number},
                        {task.formula, 0, task.formula == Formula::relu ? 2 : 1}};
  const Program program = lower({2, steps, std::array{3}}, task.inputs, std::array{0}, false);
  std::vector<MapInput> arrays;
  for_each_view(task.inputs, {}, [&](const View& view) { arrays.push_back({view}); });
  if constexpr (zdnn::built) {
    zdnn::run(operation,
              {program.instructions, program.slots, task.precision, arrays, {&task.out, 1}});
  }
}

}  // namespace

void take_operand(Arguments& arguments, const char* name, const Operand& operand, Device device,
                  MapInput& input) {
  const View* const view = std::get_if<View>(&operand);
  if (view == nullptr) {
    input.number = std::get<double>(operand);
  } else if (view->rank() == 0 && view->device != device && view->device.type == DeviceType::cpu) {
    Arguments(arguments.function).floats(name, *view);
    input.number = cpu::read_number(view->data, view->dtype);
  } else {
    arguments.floats(name, *view);
    input.array = *view;
  }
}

void broadcast_input(const Arguments& arguments, const char* name, MapInput& input,
                     const Dims& shape) {
  View& view = input.array;
  if (view.shape == shape || (view.data == nullptr && view.rank() == 0)) return;
  if (broadcast_shapes(view.shape, shape) != shape) {
    arguments.reject(name, " has shape ", view.shape, ", which does not broadcast to that of out, ",
                     shape);
  }
  view = broadcast_to(view, shape);
}

DType precision_for(std::span<const Operand* const> operands, std::span<const View> outs) {
  Promotion promotion;
  for (const Operand* operand : operands) {
    if (const View* view = std::get_if<View>(operand)) promotion.add(*view);
  }
  DType precision = std::max(promotion.dtype().value_or(DType::float32), DType::float32);
  for (const View& out : outs) precision = std::max(precision, out.dtype);
  return precision;
}

void round_wide_input(Operation& operation, MapInput& input, DType precision) {
  View& view = input.array;
  if (view.data == nullptr || view.dtype <= precision || view.device.type == DeviceType::cpu)
    return;
  const View rounded = operation.take(precision, {});
  convert(operation, select_axes(view, {}), rounded);
  view = broadcast_to(rounded, view.shape);
}

double checked_clip(std::optional<double> clip) {
  const double limit = clip.value_or(infinity<double>);
  if (!(limit > 0)) fail(ErrorCode::value, "relu", "clip must be positive, got ", limit);
  return limit;
}

void map(const char* function, Formula formula, const Operand& a, const Operand& b,
         std::array<const char*, 2> names, const View& out, const Context& context) {
  const Operand* const operands[] = {&a, &b};
  Arguments arguments(function, context.device, formula != Formula::identity);
  MapInput inputs[2];
  for (int i = 0; i < 2; ++i) {
    take_operand(arguments, names[i], *operands[i], context.device.value_or(out.device), inputs[i]);
    broadcast_input(arguments, names[i], inputs[i], out.shape);
  }
  arguments.floats("out", out);
  arguments.result(out, out.shape);
  const DType precision = precision_for(operands, {&out, 1});
  const bool overlap = disturbs(out, inputs[0]) || disturbs(out, inputs[1]);
  execute(arguments, context, [&](Operation& operation) {
    write_result(operation, out, overlap, [&](const View& target) {
      MapTask task{formula, precision, {inputs[0], inputs[1]}, target};
      if (arguments.uses_nnpa) return run_on_nnpa(operation, task);
      run_mapping(operation, precision, task.inputs, {&task.out, 1}, formula == Formula::identity,
                  [&](Operation& own) {
                    plan_map(task);
                    own.run(task);
                  });
    });
  });
}

}  // namespace onepass
