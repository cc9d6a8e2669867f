#include "parse.h"

#include <nanobind/stl/string.h>

#include "core/text.h"

namespace onepass::python {

void reject_type(Argument argument, const char* wanted, nb::handle object) {
  PyErr_Clear();
  fail(ErrorCode::type, argument.function, argument.name, " must be ", wanted, ", got ",
       nb::inst_name(object).c_str());
}

int64_t parse_integer(Argument argument, nb::handle object) {
  if (PyIndex_Check(object.ptr()) == 0 || PyBool_Check(object.ptr()))
    reject_type(argument, "an integer", object);
  const int64_t value = PyNumber_AsSsize_t(object.ptr(), nullptr);
  if (PyErr_Occurred() != nullptr) reject_type(argument, "an integer", object);
  return value;
}

std::optional<int64_t> parse_count(Argument argument, nb::handle object) {
  if (object.is_none()) return std::nullopt;
  const int64_t count = parse_integer(argument, object);
  if (count < 0)
    fail(ErrorCode::value, argument.function, argument.name, " must not be negative, got ", count);
  return count;
}

Dims parse_dims(Argument argument, nb::handle object) {
  if (!PyTuple_Check(object.ptr()) && !PyList_Check(object.ptr()))
    return {parse_integer(argument, object)};
  check_rank(static_cast<int64_t>(nb::len(object)), argument.function, argument.name);
  Dims dims;
  for (const nb::handle item : object) dims.push_back(parse_integer(argument, item));
  return dims;
}

std::optional<double> as_number(Argument argument, nb::handle object) {
  if (PyFloat_Check(object.ptr())) return PyFloat_AS_DOUBLE(object.ptr());
  if (!PyLong_Check(object.ptr()) &&
      (framework_of(argument, object) != nullptr || !nb::cast<bool>(helper("is_number")(object)))) {
    return std::nullopt;
  }
  const double number = PyFloat_AsDouble(object.ptr());
  if (PyErr_Occurred() != nullptr) reject_type(argument, "a number that fits a float", object);
  return number;
}

double parse_number(Argument argument, nb::handle object) {
  if (const std::optional<double> number = as_number(argument, object)) return *number;
  return nb::cast<double>(
      helper("number_in")(text(argument.function, ": ", argument.name), object));
}

bool parse_flag(Argument argument, nb::handle object) {
  const int flag = PyObject_IsTrue(object.ptr());
  if (flag < 0) reject_type(argument, "a bool", object);
  return flag != 0;
}

}  // namespace onepass::python
