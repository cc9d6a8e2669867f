// PyTorch, without linking it: tensors and the stream through DLPack's C exchange API, results from
// its Python functions, and its threads through its stable C functions. Versions that lack these
// go through the adapter, and use the library's own threads.
#include <dlfcn.h>

#include "core/text.h"
#include "framework.h"

namespace onepass::python {
namespace {

class TorchThreads final : public ThreadPool {
 public:
  TorchThreads() {
    void* const library = dlopen("libtorch_cpu.so", RTLD_LAZY | RTLD_NOLOAD);
    if (library == nullptr) return;
    parallel_for_ = reinterpret_cast<decltype(parallel_for_)>(dlsym(library, "torch_parallel_for"));
    count_ = reinterpret_cast<decltype(count_)>(dlsym(library, "torch_get_num_threads"));
  }

  [[nodiscard]] bool available() const { return parallel_for_ != nullptr && count_ != nullptr; }

  [[nodiscard]] int size() const override {
    uint32_t count = 1;
    count_(&count);
    return static_cast<int>(count);
  }

  void run(int threads, void (*work)(void*), void* argument) const override {
    auto job = [=] { work(argument); };
    const auto share = [](int64_t, int64_t, void* erased) { (*static_cast<decltype(job)*>(erased))(); };
    if (parallel_for_(0, threads, 1, share, &job) != 0) job();
  }

 private:
  int32_t (*parallel_for_)(int64_t, int64_t, int64_t, void (*)(int64_t, int64_t, void*), void*) = nullptr;
  int32_t (*count_)(uint32_t*) = nullptr;
};

const DLPackExchangeAPI* exchange_api(nb::handle tensor_type) {
  const nb::object capsule = nb::getattr(tensor_type, "__dlpack_c_exchange_api__", nb::none());
  if (PyCapsule_IsValid(capsule.ptr(), "dlpack_exchange_api") == 0) return nullptr;
  const auto* api = static_cast<DLPackExchangeAPI*>(PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
  const bool usable = api->header.version.major == DLPACK_MAJOR_VERSION && api->dltensor_from_py_object_no_sync != nullptr;
  return usable ? api : nullptr;
}

nb::object interned(const char* name) { return checked(PyUnicode_InternFromString(name)); }

// A whole call should cost no more than torch.add, so nothing is looked up by name twice.
class Torch final : public Framework {
 public:
  explicit Torch(nb::handle adapter) : Framework(adapter), torch_(adapter.attr("xp")) {}

  bool describe(Argument argument, Array& array, bool /*written*/) const override {
    // The exchange API knows nothing of autograd or of a pending negation.
    if (array.object.attr(requires_grad_).ptr() == Py_True ||
        PyLong_AsLong(nb::object(forward_ad_.attr(current_level_)).ptr()) >= 0) {
      adapter.attr("refuse_gradient")(text(argument.function, ": ", argument.name).c_str(), array.object);
    }
    return is_neg_(array.object).ptr() == Py_False && describe_memory(argument, array);
  }

  [[nodiscard]] Array allocate(const char* function, const Array& like, const Dims& shape, DType dtype,
                               bool same_order) const override {
    const bool converts = dtype != like.view.dtype;
    const nb::handle dtype_object = dtypes_.get(adapter, dtype);
    const size_t positional = same_order ? 1 : 3;
    nb::object sizes, strides;
    PyObject* arguments[4] = {like.object.ptr()};
    if (!same_order) {
      // Of the ways to make a tensor, this one has the quickest argument parsing.
      Dims steps = View(nullptr, DType::uint8, shape).byte_strides;
      for (int axis = 0; axis < steps.size(); ++axis) steps[axis] = std::max<int64_t>(steps[axis], 1);
      arguments[1] = (sizes = to_tuple(shape)).ptr();
      arguments[2] = (strides = to_tuple(steps)).ptr();
    }
    arguments[positional] = dtype_object.ptr();
    Array result;
    result.object = checked(PyObject_Vectorcall((same_order ? empty_like_ : new_empty_strided_).ptr(), arguments,
                                                positional, converts ? dtype_keyword_.ptr() : nullptr));
    if (!describe_memory({function, "the result"}, result)) {
      fail(ErrorCode::type, function, "PyTorch made a result without memory of its own, as under a transform");
    }
    return result;
  }

  void prepare(const Array& array, Context& context) const override {
    const Device device = array.view.device;
    if (device.type == DeviceType::cpu) {
      if (threads_.available()) context.threads = &threads_;
    } else if (api_ == nullptr || device.type == DeviceType::oneapi) {
      context.stream = PyLong_AsVoidPtr(adapter.attr("stream")(array.object).ptr());
    } else if (api_->current_work_stream(static_cast<DLDeviceType>(device.type), device.index, &context.stream) != 0) {
      throw nb::python_error();
    }
  }

  nb::object deliver(const char* /*function*/, Array& result, bool given) const override {
    // Autograd must learn that a tensor which it may have saved has changed.
    if (given) increment_version_(result.object);
    return std::move(result.object);
  }

 private:
  bool describe_memory(Argument argument, Array& array) const {
    if (api_ == nullptr) return describe_exported(argument, array);
    DLTensor tensor;
    if (api_->dltensor_from_py_object_no_sync(array.object.ptr(), &tensor) != 0) {
      PyErr_Clear();
      return false;
    }
    if (!from_dlpack(tensor.dtype)) return false;
    array.view = from_dlpack(tensor, argument.function, argument.name);
    return true;
  }

  const nb::object torch_;
  const DLPackExchangeAPI* const api_ = exchange_api(torch_.attr("Tensor"));
  const nb::object empty_like_ = torch_.attr("empty_like");
  const nb::object new_empty_strided_ = torch_.attr("Tensor").attr("new_empty_strided");
  const nb::object is_neg_ = torch_.attr("Tensor").attr("is_neg");
  const nb::object forward_ad_ = torch_.attr("autograd").attr("forward_ad");
  const nb::object increment_version_ = torch_.attr("autograd").attr("graph").attr("increment_version");
  const nb::object requires_grad_ = interned("requires_grad");
  const nb::object current_level_ = interned("_current_level");
  const nb::object dtype_keyword_ = nb::make_tuple(interned("dtype"));
  const TorchThreads threads_;
  DTypeObjects dtypes_;
};

}  // namespace

const Framework* make_torch(nb::handle adapter) { return new Torch(adapter); }

}  // namespace onepass::python
