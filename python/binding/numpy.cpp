// NumPy through its C API, which unlike the buffer protocol and DLPack describes every array:
// bfloat16, read-only, and with strides that are no multiple of the element's size.
#include "framework.h"

#define NPY_NO_DEPRECATED_API NPY_1_22_API_VERSION
#include <numpy/arrayobject.h>

#include "core/text.h"

namespace onepass::python {
namespace {

PyArrayObject* native(nb::handle object) { return reinterpret_cast<PyArrayObject*>(object.ptr()); }

std::optional<DType> dtype_of(PyArrayObject* array) {
  if (!PyArray_ISNOTSWAPPED(array)) return std::nullopt;
  const int type = PyArray_TYPE(array);
  if (type == NPY_FLOAT32) return DType::float32;
  if (type == NPY_FLOAT64) return DType::float64;
  if (type == NPY_HALF) return DType::float16;
  if (type == NPY_UINT8) return DType::uint8;
  if (PyTypeNum_ISSIGNED(type) && PyArray_ITEMSIZE(array) >= 4) {
    return PyArray_ITEMSIZE(array) == 4 ? DType::int32 : DType::int64;
  }
  if (PyTypeNum_ISUSERDEF(type) &&
      std::string_view(PyArray_DESCR(array)->typeobj->tp_name).ends_with("bfloat16")) {
    return DType::bfloat16;
  }
  return std::nullopt;
}

class NumPy final : public Framework {
 public:
  using Framework::Framework;

  bool describe(Argument argument, Array& array, bool written) const override {
    PyArrayObject* const source = native(array.object);
    if (written && !PyArray_ISWRITEABLE(source)) {
      fail(ErrorCode::value, argument.function, argument.name, " is read-only");
    }
    const std::optional<DType> dtype = dtype_of(source);
    if (!dtype) return false;
    check_rank(PyArray_NDIM(source), argument.function, argument.name);
    array.view = View(PyArray_DATA(source), *dtype, {});
    for (int axis = 0; axis < PyArray_NDIM(source); ++axis) {
      array.view.shape.push_back(PyArray_DIM(source, axis));
      array.view.byte_strides.push_back(PyArray_STRIDE(source, axis));
    }
    return true;
  }

  [[nodiscard]] Array allocate(const char* function, const Array& like, const Dims& shape,
                               DType dtype, bool same_order) const override {
    auto* const descr =
        reinterpret_cast<PyArray_Descr*>(dtypes_.get(adapter, dtype).inc_ref().ptr());
    return adopt(
        function,
        checked(same_order ? PyArray_NewLikeArray(native(like.object), NPY_KEEPORDER, descr, 0)
                           : PyArray_Empty(shape.size(), shape.begin(), descr, 0)));
  }

 private:
  DTypeObjects dtypes_;
};

}  // namespace

const Framework* make_numpy(nb::handle adapter) {
  if (PyArray_ImportNumPyAPI() < 0) throw nb::python_error();
  return new NumPy(adapter);
}

}  // namespace onepass::python
