// The functions of the package, called without Python in between. _core.pyi has their types.
#include <nanobind/stl/string.h>

#include "core/layout.h"
#include "core/text.h"
#include "frame.h"
#include "onepass/onepass.hpp"
#include "parse.h"

namespace onepass::python {
namespace {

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
  define_signs(m);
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
