#include "splitting.h"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>

#include "gpu/gpu.h"

namespace onepass::python {

Device parse_device(const char* function, nb::handle device) {
  const auto [type, index] = nb::cast<std::pair<int, int>>(
      nb::module_::import_("onepass._split")
          .attr("parse_device")(function, device, static_cast<int>(gpu::device_type)));
  return {static_cast<DeviceType>(type), index};
}

nb::handle split_variable() {
  static const nb::handle variable = checked(PyContextVar_New("onepass.split", nullptr)).release();
  return variable;
}

nb::object current_split() {
  PyObject* scope = nullptr;
  if (PyContextVar_Get(split_variable().ptr(), nullptr, &scope) != 0) throw nb::python_error();
  return nb::steal(scope);
}

Watch::Watch(nb::object scope) : scope_(std::move(scope)) {
  split.progress = [this](int64_t done, int64_t total) { after_tile(done, total); };
  if (!scope_.is_valid()) return;
  split.max_bytes = nb::cast<int64_t>(scope_.attr("max_bytes"));
  split.max_dim = nb::cast<int64_t>(scope_.attr("max_dim"));
  split.report = &report_;
  if (nb::object progress = scope_.attr("progress"); !progress.is_none())
    progress_ = std::move(progress);
}

Watch::~Watch() {
  if (!scope_.is_valid()) return;
  const nb::error_scope pending;
  const nb::object none = nb::steal(
      PyObject_CallMethod(scope_.ptr(), "add", "Lddd", static_cast<long long>(report_.tiles),
                          report_.split_seconds, report_.compute_seconds, report_.merge_seconds));
  // Ctrl-C may have come just now.
  if (!none.is_valid() && PyErr_ExceptionMatches(PyExc_KeyboardInterrupt) != 0)
    PyErr_SetInterrupt();
}

void Watch::after_tile(int64_t done, int64_t total) {
  // Taking the interpreter's lock from a busy thread takes 5 ms.
  constexpr std::chrono::milliseconds interval{100};
  if (!progress_.is_valid() && Clock::now() - checked_ < interval) return;
  const nb::gil_scoped_acquire locked;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
  // In an empty context, so that calls which it makes are not split, and do not call it again.
  if (progress_.is_valid()) checked(PyContext_New()).attr("run")(progress_, done, total);
  checked_ = Clock::now();
}

}  // namespace onepass::python
