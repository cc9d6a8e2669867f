// What the binding needs of an array library. NumPy and PyTorch have fast paths of their own here;
// the others are adapters in onepass/_frameworks.py.
#pragma once

#include <nanobind/nanobind.h>

#include <optional>

#include "core/dlpack.h"

namespace onepass::python {

namespace nb = nanobind;

// For messages.
struct Argument {
  const char* function;
  const char* name;
};

class Framework;

struct Array {
  explicit Array(nb::object object = {}) : object(std::move(object)) {}

  nb::object object;
  nb::object keeper;  // Whatever else must live as long as the view is used.
  View view;
  const Framework* framework = nullptr;
};

// Each question takes time, so a call asks only those that matter to it, and each once.
enum class Asking : uint8_t { the_array, modes_too, autocast_too };

class Framework {
 public:
  // `adapter` is the Python object that does what is rare or slow anyway.
  explicit Framework(nb::handle adapter) : adapter(adapter) {}
  virtual ~Framework() = default;

  // Fills in the view of array.object. False means that the array must be converted first.
  virtual bool describe(Argument argument, Array& array, bool written) const = 0;
  // A new array on the device of `like`. With `same_order`, it has like's shape and axis order.
  [[nodiscard]] virtual Array allocate(const char* function, const Array& like, const Dims& shape,
                                       DType dtype, bool same_order) const = 0;
  // Whether the framework has no need to see an operation on the array.
  [[nodiscard]] virtual bool is_plain(nb::handle /*array*/, Asking /*asking*/) const {
    return true;
  }
  // Sets the stream or the threads for work on `array`.
  virtual void prepare(const char* /*function*/, const Array& /*array*/,
                       Context& /*context*/) const {}
  // Whether `allocate` gives memory in the order of that stream, which can serve as scratch.
  [[nodiscard]] virtual bool lends_scratch() const { return true; }
  // What the user gets once the work is queued. `given` tells an `out` from a new array.
  virtual nb::object deliver(const char* /*function*/, Array& result, bool /*given*/) const {
    return std::move(result.object);
  }

  const nb::handle adapter;

 protected:
  // Through a capsule from the adapter.
  bool describe_exported(Argument argument, Array& array) const;
  [[nodiscard]] Array adopt(const char* function, nb::object result) const;
};

// Null for an object that is no array.
const Framework* framework_of(Argument argument, nb::handle object);

// Whether neither a framework nor op.fuse needs to see an operation on the object.
bool is_plain(nb::handle object, Asking asking);

const Framework* make_numpy(nb::handle adapter);
const Framework* make_torch(nb::handle adapter);
const Framework* make_adapted(nb::handle adapter);
const Framework* make_jax(nb::handle adapter);

// A function of onepass._frameworks.
nb::object helper(const char* name);

// Any framework's way to name a float type.
DType parse_dtype(const char* function, nb::handle dtype);
// An adapter's own object for each dtype, made when it is first needed.
class DTypeObjects {
 public:
  nb::handle get(nb::handle adapter, DType dtype) const;

 private:
  mutable nb::handle objects_[static_cast<int>(DType::uint8) + 1];
};

nb::object to_tuple(const Dims& dims);

// Takes over a new reference from a call that may have raised.
inline nb::object checked(PyObject* result) {
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

}  // namespace onepass::python
