// The 11 elementwise operations, cast and copy: all of them one MapTask.
#include "onepass/elementwise.hpp"

#include "core/plan.h"
#include "onepass/update.hpp"
#include "ops/operation.h"

namespace onepass {
namespace {

void run_map(Operation& operation, MapTask& task) {
  if (task.out.size() == 0) return;
  plan_map(task);
  operation.run(task);
}

DType precision_for(DType a, DType b) { return std::max({a, b, DType::float32}); }

// Checks one operand, and gives it the shape of `out`.
void prepare(Arguments& arguments, const char* name, const View& view, const View& out,
             MapInput& input) {
  // As in PyTorch, one number on the host can meet arrays on any device.
  if (view.rank() == 0 && view.device != out.device && view.device.type == DeviceType::cpu) {
    Arguments(arguments.function).floats(name, view);
    input.number = cpu::read_number(view.data, view.dtype);
    return;
  }
  arguments.floats(name, view);
  if (view.shape == out.shape) {
    input.array = view;
    return;
  }
  if (broadcast_shapes(view.shape, out.shape) != out.shape) {
    arguments.reject(name, " has shape ", view.shape, ", which does not broadcast to that of out, ",
                     out.shape);
  }
  input.array = broadcast_to(view, out.shape);
}

void map(const char* function, Formula formula, const Operand& a, const Operand& b, const View& out,
         const Context& context) {
  const bool binary = arity_of(formula) == 2 && formula != Formula::relu;
  const View* const views[] = {std::get_if<View>(&a), std::get_if<View>(&b)};
  Arguments arguments(function);
  MapTask task;
  task.formula = formula;
  DType promoted = DType::float32;
  for (int i = 0; i < 2; ++i) {
    if (views[i] == nullptr) {
      task.inputs[i].number = std::get<double>(i == 0 ? a : b);
      continue;
    }
    prepare(arguments, i == 1 ? "b" : binary ? "a" : "x", *views[i], out, task.inputs[i]);
    promoted = promote(*views[i], views[0] != nullptr ? *views[0] : *views[i]);
  }
  arguments.floats("out", out);
  arguments.result(out, out.shape);
  task.precision = precision_for(promoted, out.dtype);

  const bool overlap = std::ranges::any_of(task.inputs, [&](const MapInput& input) {
    const View& view = input.array;
    return view.data != nullptr && !coincide(view, out) && may_overlap(view, out);
  });
  execute(arguments, context, [&](Operation& operation) {
    write_result(operation, out, overlap, [&](const View& target) {
      MapTask planned = task;
      planned.out = target;
      run_map(operation, planned);
    });
  });
}

}  // namespace

void convert(Operation& operation, const View& from, const View& to) {
  MapTask task{Formula::identity, precision_for(from.dtype, to.dtype), {{from}, {}}, to};
  run_map(operation, task);
}

void fill(Operation& operation, double value, const View& to) {
  if (to.size() > 0) operation.run(filling(value, merged(to)));
}

void cast(const View& x, const View& out, const Context& context) {
  if (x.shape != out.shape) {
    fail(ErrorCode::value, "cast", "out must have shape ", x.shape, ", got ", out.shape);
  }
  map("cast", Formula::identity, x, 0.0, out, context);
}

void copy(const View& x, const View& out, const Context& context) {
  map("copy", Formula::identity, x, 0.0, out, context);
}

void add(const Operand& a, const Operand& b, const View& out, const Context& context) {
  map("add", Formula::add, a, b, out, context);
}

void subtract(const Operand& a, const Operand& b, const View& out, const Context& context) {
  map("subtract", Formula::subtract, a, b, out, context);
}

void multiply(const Operand& a, const Operand& b, const View& out, const Context& context) {
  map("multiply", Formula::multiply, a, b, out, context);
}

void divide(const Operand& a, const Operand& b, const View& out, const Context& context) {
  map("divide", Formula::divide, a, b, out, context);
}

void minimum(const Operand& a, const Operand& b, const View& out, const Context& context) {
  map("minimum", Formula::minimum, a, b, out, context);
}

void maximum(const Operand& a, const Operand& b, const View& out, const Context& context) {
  map("maximum", Formula::maximum, a, b, out, context);
}

void exp(const View& x, const View& out, const Context& context) {
  map("exp", Formula::exp, x, 0.0, out, context);
}

void log(const View& x, const View& out, const Context& context) {
  map("log", Formula::log, x, 0.0, out, context);
}

void tanh(const View& x, const View& out, const Context& context) {
  map("tanh", Formula::tanh, x, 0.0, out, context);
}

void sigmoid(const View& x, const View& out, const Context& context) {
  map("sigmoid", Formula::sigmoid, x, 0.0, out, context);
}

void relu(const View& x, std::optional<double> clip, const View& out, const Context& context) {
  const double limit = clip.value_or(infinity<double>);
  if (!(limit > 0)) fail(ErrorCode::value, "relu", "clip must be positive, got ", limit);
  map("relu", Formula::relu, x, limit, out, context);
}

}  // namespace onepass
