// Casts, copies, and the step of onepass.torch.OffloadAdamW.
#include "onepass/update.hpp"

#include "core/layout.h"
#include "core/text.h"
#include "frame.h"
#include "ops/adam/check.h"
#include "parse.h"

namespace onepass::python {
namespace {

nb::object py_cast(nb::handle x, nb::handle dtype, nb::handle out) {
  Frame frame("cast", nb::none());
  const DType wanted = parse_dtype(frame.function, dtype);
  const View& input = frame.input("x", x, Role::floats, wanted);
  const View& result = frame.typed_result(out, input.shape, dtype, wanted, true);
  return frame.run([&](const Context& context) { cast(input, result, context); });
}

nb::object py_copy(nb::handle x, nb::handle out) {
  Frame frame("copy", nb::none(), true);
  const View& input = frame.input("x", x, Role::floats, DType::float64);
  const View& result = frame.given_result(out);
  return frame.run([&](const Context& context) { copy(input, result, context); });
}

bool py_all_finite(const nb::sequence& arrays) {
  Frame frame("all_finite");
  std::vector<View> views;
  for (const nb::handle array : arrays) views.push_back(frame.input("an array", array));
  if (views.empty()) return true;
  frame.result(nb::none(), {0}, DType::uint8);  // Gives the frame its device and stream.
  bool finite = true;
  frame.run_unlocked([&](const Context& context) { finite = all_finite(views, context); });
  return finite;
}

AdamOptions parse_options(nb::handle options, double grad_scale) {
  const auto given = nb::cast<nb::tuple>(options);
  const auto number = [&](size_t i) { return nb::cast<double>(given[i]); };
  return {.lr = number(0),
          .beta1 = number(1),
          .beta2 = number(2),
          .eps = number(3),
          .weight_decay = number(4),
          .grad_scale = grad_scale,
          .coupled_decay = nb::cast<bool>(given[5]),
          .maximize = nb::cast<bool>(given[6])};
}

// Made once for all parameters.
struct Keys {
  nb::str master{"master"}, exp_avg{"exp_avg"}, exp_avg_sq{"exp_avg_sq"}, step{"step"};
  nb::object is_cpu = checked(PyUnicode_InternFromString("is_cpu"));
};

// Returns where the state counts its steps, or null if it is not ready: before the first step, or
// once a model or its framework has moved something.
float* read_state(Frame& frame, const Keys& keys, nb::handle found, AdamParameter& own) {
  if (found.is_none()) return nullptr;
  const auto state = nb::cast<nb::dict>(found);
  const nb::object master = state.get(keys.master, nb::none());
  const nb::object exp_avg = state.get(keys.exp_avg, nb::none());
  if (exp_avg.is_none() || exp_avg.attr(keys.is_cpu).ptr() != Py_True ||
      (master.is_none() && needs_master(own.weight))) {
    return nullptr;
  }
  if (!master.is_none()) own.master = frame.input("master", master);
  own.exp_avg = frame.input("exp_avg", exp_avg);
  own.exp_avg_sq = frame.input("exp_avg_sq", state[keys.exp_avg_sq]);
  const View& step = frame.input("step", state[keys.step]);
  if (step.dtype != DType::float32 || step.device != Device{} || step.size() != 1)
    fail(ErrorCode::type, frame.function, "step must be one float32 on the host, for ", own.name);
  float* const counter = array_of<float>(step);
  own.steps = *counter >= 0 && *counter < 0x1p62F ? static_cast<int64_t>(*counter) : -1;
  return counter;
}

// _core.pyi describes the arguments.
nb::list py_adam_step(const nb::list& names, const nb::list& parameters, const nb::list& weights,
                      const nb::list& grads, const nb::list& options, const nb::dict& states,
                      const nb::dict& checksums, double grad_scale, bool only_check) {
  Frame frame("adam_step", nb::none(), true);
  const Keys keys;
  std::vector<AdamParameter> all(parameters.size());
  std::vector<float*> counters(all.size());
  nb::list unready;
  for (size_t i = 0; i < all.size(); ++i) {
    AdamParameter& own = all[i];
    own.name = nb::cast<const char*>(names[i]);
    own.grad = frame.input("grad", grads[i]);
    if (i > 0) frame.next_result();
    own.weight = frame.given_result(weights[i]);
    const bool same_group = i > 0 && options[i].is(options[i - 1]);
    own.options = same_group ? all[i - 1].options : parse_options(options[i], grad_scale);
    counters[i] = read_state(frame, keys, states.get(nb::object(parameters[i]), nb::none()), own);
    if (counters[i] == nullptr) unready.append(i);
  }
  if (all.empty() || !unready.empty()) return unready;
  // A call that fails halfway must leave no checksum standing.
  for (size_t i = 0; i < all.size() && !only_check && !checksums.empty(); ++i)
    all[i].checksum = nb::cast<uint64_t>(checksums.attr("pop")(parameters[i], 0));
  frame.run_unlocked([&](Context context) {
    size_t scratch = 0;
    if (only_check) context.scratch_needed = &scratch;
    adam_step(all, context);
    // Here, where no KeyboardInterrupt can come between a step and its count.
    for (size_t i = 0; i < all.size(); ++i) *counters[i] = static_cast<float>(all[i].steps);
  });
  for (size_t i = 0; i < all.size(); ++i) {
    if (all[i].checksum != 0) checksums[nb::object(parameters[i])] = all[i].checksum;
  }
  return unready;
}

}  // namespace

void define_update(nb::module_& m) {
  m.def("cast", py_cast, required("x"), required("dtype"), nb::kw_only(), optional("out"),
        "A new array of another float type, rounded to nearest even.");
  m.def("copy", py_copy, required("x"), nb::kw_only(), required("out"),
        "Writes x to out, converting and broadcasting it, also between host and GPU. Returns out.");
  m.def("all_finite", py_all_finite, nb::arg("arrays"));
  m.def("adam_step", py_adam_step);
}

}  // namespace onepass::python
