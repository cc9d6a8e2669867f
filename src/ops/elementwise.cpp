// The 11 elementwise operations, cast and copy: all of them one MapTask.
#include "onepass/elementwise.hpp"

#include "core/plan.h"
#include "onepass/update.hpp"
#include "ops/mapping.h"

namespace onepass {
namespace {

void unary(const char* function, Formula formula, const View& x, const View& out,
           const Context& context) {
  map(function, formula, x, 0.0, {"x", ""}, out, context);
}

void binary(const char* function, Formula formula, const Operand& a, const Operand& b,
            const View& out, const Context& context) {
  map(function, formula, a, b, {"a", "b"}, out, context);
}

}  // namespace

void convert(Operation& operation, const View& from, const View& to) {
  if (to.size() == 0) return;
  MapTask task = converting(from, to);
  plan_map(task);
  operation.run(task);
}

void fill(Operation& operation, double value, const View& to) {
  if (to.size() > 0) operation.run(filling(value, merged(to)));
}

void cast(const View& x, const View& out, const Context& context) {
  if (x.shape != out.shape) {
    fail(ErrorCode::value, "cast", "out must have shape ", x.shape, ", got ", out.shape);
  }
  unary("cast", Formula::identity, x, out, context);
}

void copy(const View& x, const View& out, const Context& context) {
  const bool from_host = x.device.type == DeviceType::cpu;
  if (context.device || from_host == (out.device.type == DeviceType::cpu))
    return unary("copy", Formula::identity, x, out, context);
  Context crossing = context;
  crossing.device = from_host ? out.device : x.device;
  check_built("copy", from_host ? "out" : "x", *crossing.device);
  unary("copy", Formula::identity, x, out, crossing);
}

void add(const Operand& a, const Operand& b, const View& out, const Context& context) {
  binary("add", Formula::add, a, b, out, context);
}

void subtract(const Operand& a, const Operand& b, const View& out, const Context& context) {
  binary("subtract", Formula::subtract, a, b, out, context);
}

void multiply(const Operand& a, const Operand& b, const View& out, const Context& context) {
  binary("multiply", Formula::multiply, a, b, out, context);
}

void divide(const Operand& a, const Operand& b, const View& out, const Context& context) {
  binary("divide", Formula::divide, a, b, out, context);
}

void minimum(const Operand& a, const Operand& b, const View& out, const Context& context) {
  binary("minimum", Formula::minimum, a, b, out, context);
}

void maximum(const Operand& a, const Operand& b, const View& out, const Context& context) {
  binary("maximum", Formula::maximum, a, b, out, context);
}

void exp(const View& x, const View& out, const Context& context) {
  unary("exp", Formula::exp, x, out, context);
}

void log(const View& x, const View& out, const Context& context) {
  unary("log", Formula::log, x, out, context);
}

void tanh(const View& x, const View& out, const Context& context) {
  unary("tanh", Formula::tanh, x, out, context);
}

void sigmoid(const View& x, const View& out, const Context& context) {
  unary("sigmoid", Formula::sigmoid, x, out, context);
}

void relu(const View& x, std::optional<double> clip, const View& out, const Context& context) {
  map("relu", Formula::relu, x, checked_clip(clip), {"x", "clip"}, out, context);
}

}  // namespace onepass
