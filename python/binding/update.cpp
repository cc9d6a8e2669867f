// Casts and copies.
#include "onepass/update.hpp"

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

}  // namespace

void define_update(nb::module_& m) {
  m.def("cast", py_cast, required("x"), required("dtype"), nb::kw_only(), optional("out"),
        "A new array of another float type, rounded to nearest even.");
  m.def("copy", py_copy, required("x"), nb::kw_only(), required("out"),
        "Writes x to out, converting and broadcasting it, also between host and GPU. Returns out.");
}

}  // namespace onepass::python
