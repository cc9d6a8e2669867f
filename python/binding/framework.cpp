// What is cached here lives as long as the process, and is guarded by the interpreter's lock.
#include "framework.h"

#include <map>
#include <vector>

#include "core/text.h"

namespace onepass::python {
namespace {

auto& known_types() {
  static std::vector<std::pair<PyObject*, const Framework*>> known;
  return known;
}

auto find_type(nb::handle object) {
  return std::ranges::find(known_types(), object.type().ptr(),
                           [](const auto& entry) { return entry.first; });
}

const Framework* framework_for(nb::handle adapter) {
  static std::map<PyObject*, const Framework*> made;
  if (adapter.is_none()) return nullptr;
  if (const auto found = made.find(adapter.ptr()); found != made.end()) return found->second;
  const std::string name = nb::str(adapter.attr("name")).c_str();
  const auto make = name == "NumPy"     ? make_numpy
                    : name == "PyTorch" ? make_torch
                    : name == "JAX"     ? make_jax
                                        : make_adapted;
  const Framework* framework = make(adapter.inc_ref());
  return made[adapter.ptr()] = framework;
}

}  // namespace

nb::object helper(const char* name) {
  return nb::module_::import_("onepass._frameworks").attr(name);
}

bool is_plain(nb::handle object, Asking asking) {
  if (const auto found = find_type(object); found != known_types().end())
    return found->second == nullptr || found->second->is_plain(object, asking);
  if (PyFloat_Check(object.ptr()) || PyLong_Check(object.ptr())) return true;
  const nb::object answer = helper("is_plain")(object);
  return answer.is_none() ? framework_of({"is_plain", "x"}, object)->is_plain(object, asking)
                          : nb::cast<bool>(answer);
}

const Framework* framework_of(Argument argument, nb::handle object) {
  if (const auto found = find_type(object); found != known_types().end()) return found->second;
  const Framework* framework = framework_for(
      helper("adapter_for")(text(argument.function, ": ", argument.name).c_str(), object));
  known_types().emplace_back(object.type().inc_ref().ptr(), framework);
  return framework;
}

bool Framework::describe_exported(Argument argument, Array& array) const {
  try {
    array.keeper = adapter.attr("export")(array.object);
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_Exception)) throw;
    return false;  // The adapter explains why, if it cannot convert the array either.
  }
  // The capsule stays unclaimed, so that its own destructor releases the tensor.
  const auto* managed =
      static_cast<DLManagedTensor*>(PyCapsule_GetPointer(array.keeper.ptr(), "dltensor"));
  if (managed == nullptr) throw nb::python_error();
  if (!from_dlpack(managed->dl_tensor.dtype)) return false;
  array.view = from_dlpack(managed->dl_tensor, argument.function, argument.name);
  return true;
}

Array Framework::adopt(const char* function, nb::object result) const {
  Array array(std::move(result));
  if (!describe({function, "the result"}, array, true)) {
    fail(ErrorCode::type, function, "the framework cannot share a result of this dtype");
  }
  return array;
}

DType parse_dtype(const char* function, nb::handle dtype) {
  static const nb::handle known = nb::dict().release();
  PyObject* code = PyDict_GetItem(known.ptr(), dtype.ptr());
  if (code != nullptr) return static_cast<DType>(PyLong_AsLong(code));
  const nb::object parsed = helper("float_code")(function, dtype);
  known[dtype] = parsed;
  return static_cast<DType>(nb::cast<int>(parsed));
}

nb::handle DTypeObjects::get(nb::handle adapter, DType dtype) const {
  nb::handle& object = objects_[static_cast<int>(dtype)];
  if (!object.is_valid()) object = adapter.attr("dtype")(to_text(dtype).c_str()).release();
  return object;
}

nb::object to_tuple(const Dims& dims) {
  nb::object tuple = checked(PyTuple_New(dims.size()));
  for (int i = 0; i < dims.size(); ++i) {
    PyTuple_SET_ITEM(tuple.ptr(), i, checked(PyLong_FromLongLong(dims[i])).release().ptr());
  }
  return tuple;
}

}  // namespace onepass::python
