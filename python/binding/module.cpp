// The functions of the package, called without Python in between. _core.pyi has their types.
#include <nanobind/stl/string.h>

#include "core/layout.h"
#include "core/text.h"
#include "frame.h"
#include "onepass/onepass.hpp"
#include "parse.h"

namespace onepass::python {
namespace {

nb::object py_pack_signs(nb::handle x, nb::handle out) {
  Frame frame("pack_signs");
  const View& input = frame.input("x", x);
  const View& result = frame.result(out, {ceil_div(input.size(), 8)}, DType::uint8);
  return frame.run([&](const Context& context) { pack_signs(input, result, context); });
}

nb::object py_unpack_signs(nb::handle bits, nb::handle count, nb::handle dtype, nb::handle scale,
                           nb::handle out) {
  Frame frame("unpack_signs");
  const View& input = frame.input("bits", bits, Role::bytes);
  const double magnitude = parse_number({frame.function, "scale"}, scale);
  const std::optional<int64_t> wanted = parse_count({frame.function, "count"}, count);
  if (wanted && *wanted > 8 * input.size()) {
    fail(ErrorCode::value, frame.function, "count is ", *wanted, ", but bits holds only ",
         8 * input.size());
  }
  Dims shape{wanted.value_or(8 * input.size())};
  // `out` may have any shape, and then gives the count.
  if (!out.is_none()) {
    const View& given = frame.given_result(out);
    if (given.size() == wanted.value_or(given.size())) shape = given.shape;
  }
  const View& result = frame.typed_result(out, shape, dtype, DType::float32);
  return frame.run(
      [&](const Context& context) { unpack_signs(input, magnitude, result, context); });
}

nb::dict py_info() {
  const Info facts = info();
  nb::list backends, devices;
  for (const std::string& backend : facts.backends) backends.append(backend);
  for (const DeviceInfo& found : facts.devices) {
    nb::dict device;
    device["device"] = to_text(found.device);
    device["name"] = found.name;
    device["memory_bytes"] = found.memory_bytes;
    devices.append(device);
  }
  nb::dict result;
  result["version"] = facts.version;
  result["backends"] = backends;
  result["devices"] = devices;
  result["gpu_problem"] = facts.gpu_problem;
  result["instruction_set"] = facts.instruction_set;
  result["threads"] = facts.threads;
  return result;
}

void translate(const std::exception_ptr& thrown, void* not_coalesced) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    PyObject* const types[] = {
        PyExc_TypeError,   PyExc_ValueError,   static_cast<PyObject*>(not_coalesced),
        PyExc_MemoryError, PyExc_RuntimeError, PyExc_RuntimeError};
    PyErr_SetString(types[static_cast<int>(error.code()) - 1], error.what());
  }
}

void define_module(nb::module_& m) {
  const nb::handle not_coalesced =
      PyErr_NewException("onepass._core.NotCoalesced", PyExc_ValueError, nullptr);
  m.attr("NotCoalesced") = not_coalesced;
  nb::register_exception_translator(translate, not_coalesced.ptr());
  nb::set_leak_warnings(false);  // Frameworks are kept to the end, and with them what they know.
  m.attr("__version__") = ONEPASS_VERSION;

  m.def("is_plain", [](nb::handle x) { return is_plain(x, Asking::autocast_too); }, required("x"));
  define_logsumexp(m);
  define_sparse(m);
  m.def("pack_signs", py_pack_signs, required("x"), nb::kw_only(), optional("out"),
        "One bit for each element, 1 unless x < 0, as a flat uint8 array in the order of "
        "numpy.packbits.");
  m.def(
      "unpack_signs", py_unpack_signs, required("bits"), optional("count"), nb::kw_only(),
      optional("dtype"), required("scale") = 1.0, optional("out"),
      "+scale or -scale for each of the first count bits, as float32 unless dtype says otherwise.");
  define_update(m);
  define_elementwise(m);
  m.def("info", py_info, "The version, back ends, devices, instruction set and threads.");
  m.def(
      "set_num_threads",
      [](nb::handle n) {
        const int64_t count = parse_integer({"set_num_threads", "n"}, n);
        set_num_threads(static_cast<int>(std::clamp<int64_t>(count, -largest<int>, largest<int>)));
      },
      required("n"), "Sets the most threads that a CPU call uses.");
}

}  // namespace
}  // namespace onepass::python

NB_MODULE(_core, m) { onepass::python::define_module(m); }
