// Casts, copies, and the step of onepass.torch.OffloadAdamW.
#include "onepass/update.hpp"

#include "core/layout.h"
#include "core/text.h"
#include "frame.h"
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

bool py_all_finite(const nb::list& arrays) {
  Frame frame("all_finite");
  std::vector<View> views;
  for (const nb::handle array : arrays) views.push_back(frame.input("an array", array));
  if (views.empty()) return true;
  frame.result(nb::none(), {0}, DType::uint8);  // Gives the frame its device and stream.
  bool finite = true;
  frame.run_unlocked([&](const Context& context) { finite = all_finite(views, context); });
  return finite;
}

AdamOptions parse_options(const nb::tuple& given) {
  const auto number = [&](size_t i) { return nb::cast<double>(given[i]); };
  return {number(0),
          number(1),
          number(2),
          number(3),
          number(4),
          number(5),
          nb::cast<bool>(given[6]),
          nb::cast<bool>(given[7])};
}

// _core.pyi describes the entries. Returns their checksums.
nb::list py_adam_step(const nb::list& entries, bool only_check) {
  Frame frame("adam_step", nb::none(), true);
  std::vector<AdamParameter> parameters(entries.size());
  std::vector<float*> counters;
  for (size_t i = 0; i < parameters.size(); ++i) {
    const auto entry = nb::cast<nb::tuple>(entries[i]);
    AdamParameter& own = parameters[i];
    own.name = nb::cast<const char*>(entry[0]);
    own.grad = frame.input("grad", entry[2]);
    if (i > 0) frame.next_result();
    own.weight = frame.given_result(entry[1]);
    if (!entry[3].is_none()) own.master = frame.input("master", entry[3]);
    own.exp_avg = frame.input("exp_avg", entry[4]);
    own.exp_avg_sq = frame.input("exp_avg_sq", entry[5]);
    const View& step = frame.input("step", entry[6]);
    if (step.dtype != DType::float32 || step.device != Device{} || step.size() != 1)
      fail(ErrorCode::type, frame.function, "step must be one float32 on the host, for ", own.name);
    const float steps = *counters.emplace_back(array_of<float>(step));
    own.steps = steps >= 0 && steps < 0x1p62F ? static_cast<int64_t>(steps) : -1;
    own.checksum = nb::cast<uint64_t>(entry[7]);
    own.options = parse_options(nb::cast<nb::tuple>(entry[8]));
  }
  if (parameters.empty()) return {};
  frame.run_unlocked([&](Context context) {
    size_t scratch = 0;
    if (only_check) context.scratch_needed = &scratch;
    adam_step(parameters, context);
    // Here, where no KeyboardInterrupt can come between a step and its count.
    for (size_t i = 0; i < parameters.size(); ++i)
      *counters[i] = static_cast<float>(parameters[i].steps);
  });
  nb::list checksums;
  for (const AdamParameter& parameter : parameters) checksums.append(parameter.checksum);
  return checksums;
}

}  // namespace

void define_update(nb::module_& m) {
  m.def("cast", py_cast, required("x"), required("dtype"), nb::kw_only(), optional("out"),
        "A new array of another float type, rounded to nearest even.");
  m.def("copy", py_copy, required("x"), nb::kw_only(), required("out"),
        "Writes x to out, converting and broadcasting it, also between host and GPU. Returns out.");
  m.def("all_finite", py_all_finite, nb::arg("arrays"));
  m.def("adam_step", py_adam_step, nb::arg("entries"), nb::arg("only_check") = false);
}

}  // namespace onepass::python
