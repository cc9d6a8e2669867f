// The kernels of the elementwise family. onepass/_elementwise.py and _fuse.py make the public
// functions of them. Unless `forced`, each returns NotImplemented for an operand that is not plain.
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "core/plan.h"
#include "frame.h"
#include "ops/mapping.h"
#include "parse.h"

namespace onepass::python {
namespace {

bool are_plain(std::span<const nb::handle> objects) {
  for (size_t i = 0; i < objects.size(); ++i) {
    const bool asked = i > 0 && objects[i].type().is(objects[0].type());
    if (!is_plain(objects[i], asked ? Asking::the_array : Asking::modes_too)) return false;
  }
  return true;
}

// The other operands adapt to the leading one: in framework, device and, if integer, dtype.
void take_operands(Frame& frame, const char* const* names, std::span<const nb::handle> objects,
                   Operand* operands) {
  size_t leader = 0;
  const View* lead = nullptr;
  while (leader < objects.size() &&
         (lead = frame.try_leading(names[leader], objects[leader])) == nullptr) {
    ++leader;
  }
  if (lead == nullptr) {
    nb::list all;
    for (const nb::handle object : objects) all.append(object);
    leader = nb::cast<size_t>(helper("leading_operand")(frame.function, all));
    lead = &frame.input(names[leader], objects[leader]);
  }
  for (size_t i = 0; i < objects.size(); ++i) {
    if (i == leader) {
      operands[i] = *lead;
    } else if (const auto number = as_number({frame.function, names[i]}, objects[i])) {
      operands[i] = *number;
    } else {
      operands[i] = frame.input(names[i], objects[i], Role::floats, lead->dtype);
    }
  }
}

// `out`, or a new result of the operands that have a bit in `used`. As in NumPy, those may be
// broadcast further, to the shape of `out`.
const View& make_result(Frame& frame, const char* const* names, std::span<const Operand> operands,
                        uint64_t used, nb::handle out, nb::handle dtype = nb::none(),
                        bool contiguous = false) {
  Dims shape;
  Promotion own, all;
  for (size_t i = 0; i < operands.size(); ++i) {
    const View* const view = std::get_if<View>(&operands[i]);
    if (view == nullptr) continue;
    all.add(*view);
    if ((used >> i & 1) == 0) continue;
    own.add(*view);
    if (shape.empty()) shape = view->shape;
    if (shape == view->shape) continue;
    if (const std::optional<Dims> both = broadcast_shapes(shape, view->shape)) {
      shape = *both;
      continue;
    }
    for (size_t earlier = 0;; ++earlier) {
      const View* const other = std::get_if<View>(&operands[earlier]);
      if (other == nullptr || broadcast_shapes(other->shape, view->shape)) continue;
      fail(ErrorCode::value, frame.function, names[earlier], " has shape ", other->shape, " and ",
           names[i], " has shape ", view->shape, ", which do not broadcast");
    }
  }
  if (!out.is_none()) return frame.given_result(out);
  return frame.typed_result(
      out, shape, dtype, own.dtype().value_or(all.dtype().value_or(DType::float64)), !contiguous);
}

// `b` is None for one operand, and the clip for relu.
nb::object py_map(const char* function, Formula formula, nb::handle a, nb::handle b, nb::handle out,
                  nb::handle device, bool forced) {
  const bool binary = arity_of(formula) == 2 && formula != Formula::relu;
  const nb::handle objects[] = {a, b};
  if (!forced && !are_plain({objects, binary ? 2U : 1U})) return nb::not_implemented();
  const char* const names[] = {binary ? "a" : "x", binary ? "b" : "clip"};
  Frame frame(function, device);
  Operand operands[2];
  if (formula == Formula::relu) {
    operands[1] = checked_clip(b.is_none() ? std::nullopt
                                           : std::optional(parse_number({function, "clip"}, b)));
  }
  if (binary) {
    take_operands(frame, names, objects, operands);
  } else {
    operands[0] = frame.input("x", a);
  }
  const View* const x = binary ? nullptr : std::get_if<View>(&operands[0]);
  const View& result = x != nullptr ? frame.result(out, x->shape, x->dtype, true)
                                    : make_result(frame, names, operands, 3, out);
  return frame.run([&](const Context& context) {
    map(function, formula, operands[0], operands[1], {names[0], names[1]}, result, context);
  });
}

// A chain, with the names of its inputs.
class NamedChain {
 public:
  NamedChain(Chain given, std::vector<std::string> given_names)
      : chain(std::move(given)), names(std::move(given_names)) {
    names.resize(chain.inputs(), "a gradient");
  }

  // `out` and `dtypes` are None, or have an entry for each result, which may be None.
  [[nodiscard]] nb::object run(const nb::tuple& arguments, nb::handle out, nb::handle device,
                               bool forced, nb::handle dtypes, bool contiguous) const {
    const size_t count = names.size();
    if (arguments.size() != count || count == 0) {
      fail(ErrorCode::type, chain.name().c_str(), "it takes ", count, " inputs, got ",
           arguments.size());
    }
    nb::handle objects[max_operands];
    const char* input_names[max_operands];
    for (size_t i = 0; i < count; ++i) {
      objects[i] = arguments[i];
      input_names[i] = names[i].c_str();
    }
    if (!forced && !are_plain({objects, count})) return nb::not_implemented();
    Frame frame(chain.name().c_str(), device);
    std::vector<Operand> operands(count);
    take_operands(frame, input_names, {objects, count}, operands.data());
    std::vector<View> results;
    for (int i = 0; i < std::ssize(chain.results()); ++i) {
      const auto entry = [&](nb::handle all) {
        return all.is_none() ? nb::none() : nb::object(all[i]);
      };
      if (i > 0) frame.next_result();
      results.push_back(make_result(frame, input_names, operands, chain.inputs_of(i), entry(out),
                                    entry(dtypes), contiguous));
    }
    return frame.run([&](const Context& context) { evaluate(chain, operands, results, context); });
  }

  Chain chain;
  std::vector<std::string> names;
};

using StepTuple = std::tuple<uint8_t, int, int, double>;

void define_chain(nb::module_& m) {
  nb::class_<NamedChain>(m, "Chain")
      .def("__init__",
           [](NamedChain* self, const std::string& name, const std::vector<std::string>& inputs,
              const std::vector<StepTuple>& given, const std::vector<int>& results) {
             std::vector<Step> steps;
             steps.reserve(given.size());
             for (const auto& [formula, a, b, number] : given)
               steps.push_back({static_cast<Formula>(formula), a, b, number});
             new (self) NamedChain({static_cast<int>(inputs.size()), steps, results, name}, inputs);
           })
      .def("derivative",
           [](const NamedChain& self, const std::vector<int>& results,
              const std::vector<int>& inputs) {
             return NamedChain(self.chain.derivative(results, inputs), self.names);
           })
      .def_ro("names", &NamedChain::names)
      .def_prop_ro("results",
                   [](const NamedChain& self) {
                     return std::vector(self.chain.results().begin(), self.chain.results().end());
                   })
      .def("inputs_of",
           [](const NamedChain& self, size_t result) {
             if (result >= self.chain.results().size()) throw nb::index_error();
             return self.chain.inputs_of(static_cast<int>(result));
           })
      .def("run", &NamedChain::run, nb::arg(), nb::arg().none(), nb::arg().none(), nb::arg(),
           nb::arg() = nb::none(), nb::arg() = false);
  m.attr("max_chain_steps") = max_chain_steps;
}

}  // namespace

void define_elementwise(nb::module_& m) {
  const std::pair<const char*, Formula> maps[] = {
      {"exp", Formula::exp},         {"log", Formula::log},
      {"tanh", Formula::tanh},       {"sigmoid", Formula::sigmoid},
      {"add", Formula::add},         {"subtract", Formula::subtract},
      {"divide", Formula::divide},   {"multiply", Formula::multiply},
      {"minimum", Formula::minimum}, {"maximum", Formula::maximum},
      {"relu", Formula::relu}};
  nb::dict formulas;
  formulas["constant"] = static_cast<int>(Formula::constant);
  formulas["power"] = static_cast<int>(Formula::power);
  for (const auto& entry : maps) {
    formulas[entry.first] = static_cast<int>(entry.second);
    m.def(
        entry.first,
        [entry](nb::handle a, nb::handle b, nb::handle out, nb::handle device, bool forced) {
          return py_map(entry.first, entry.second, a, b, out, device, forced);
        },
        nb::arg().none(), nb::arg().none(), nb::arg().none(), nb::arg().none(), nb::arg());
  }
  m.attr("formulas") = formulas;
  m.attr("split_scope") = split_variable();
  define_chain(m);
}

}  // namespace onepass::python
