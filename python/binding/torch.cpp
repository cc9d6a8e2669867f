// PyTorch, without linking it: tensors and the stream through DLPack's C exchange API, results from
// its Python functions, and its threads through its stable C functions. Versions that lack these
// go through the adapter, and use the library's own threads.
#include <dlfcn.h>

#include <memory>

#include "core/layout.h"
#include "core/text.h"
#include "core/threads.h"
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
    const auto share = [](int64_t thread, int64_t, void* erased) {
      take_seat(static_cast<int>(thread));
      (*static_cast<decltype(job)*>(erased))();
    };
    if (parallel_for_(0, threads, 1, share, &job) != 0) job();
  }

 private:
  int32_t (*parallel_for_)(int64_t, int64_t, int64_t, void (*)(int64_t, int64_t, void*),
                           void*) = nullptr;
  int32_t (*count_)(uint32_t*) = nullptr;
};

const DLPackExchangeAPI* exchange_api(nb::handle tensor_type) {
  const nb::object capsule = nb::getattr(tensor_type, "__dlpack_c_exchange_api__", nb::none());
  if (PyCapsule_IsValid(capsule.ptr(), "dlpack_exchange_api") == 0) return nullptr;
  const auto* api =
      static_cast<DLPackExchangeAPI*>(PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
  const bool usable = api->header.version.major == DLPACK_MAJOR_VERSION &&
                      api->dltensor_from_py_object_no_sync != nullptr;
  return usable ? api : nullptr;
}

nb::object interned(const char* name) { return checked(PyUnicode_InternFromString(name)); }

// A whole call should cost no more than torch.add, so nothing is looked up by name twice.
class Torch final : public Framework {
 public:
  explicit Torch(nb::handle adapter) : Framework(adapter), torch_(adapter.attr("xp")) {}

  bool describe(Argument argument, Array& array, bool /*written*/) const override {
    // The exchange API knows nothing of autograd or of a pending negation.
    if ((array.object.attr(requires_grad_).ptr() == Py_True &&
         is_grad_enabled_().ptr() == Py_True) ||
        PyLong_AsLong(nb::object(forward_ad_.attr(current_level_)).ptr()) >= 0) {
      adapter.attr("refuse_gradient")(text(argument.function, ": ", argument.name).c_str(),
                                      array.object);
    }
    if (is_neg_(array.object).ptr() != Py_False || !describe_memory(argument, array)) return false;
    // A view of a storage that was resized to nothing, as FSDP leaves them, has its offset for an
    // address. Asking about the storage takes time, and real addresses are mostly far higher.
    if (reinterpret_cast<uintptr_t>(array.view.data) >> 40 == 0 && array.view.size() > 0 &&
        nb::cast<int64_t>(array.object.attr("untyped_storage")().attr("nbytes")()) == 0) {
      fail(ErrorCode::value, argument.function, argument.name, " has no data");
    }
    return true;
  }

  [[nodiscard]] Array allocate(const char* function, const Array& like, const Dims& shape,
                               DType dtype, bool same_order) const override {
    if (api_ != nullptr && !same_order && like.view.device.type == DeviceType::cpu &&
        like.object.type().is(tensor_)) {
      Array result;
      result.view = View(nullptr, dtype, shape);
      if (make_small(result)) return result;
    }
    // Where empty_like gives the same, it takes less time.
    same_order |= shape == like.view.shape && is_flat(merged(like.view));
    const bool converts = dtype != like.view.dtype;
    const nb::handle dtype_object = dtypes_.get(adapter, dtype);
    const size_t positional = same_order ? 1 : 3;
    nb::object sizes, strides;
    PyObject* arguments[4] = {like.object.ptr()};
    if (!same_order) {
      // Of the ways to make a tensor, this one has the quickest argument parsing.
      Dims steps = View(nullptr, DType::uint8, shape).byte_strides;
      for (int axis = 0; axis < steps.size(); ++axis)
        steps[axis] = std::max<int64_t>(steps[axis], 1);
      arguments[1] = (sizes = to_tuple(shape)).ptr();
      arguments[2] = (strides = to_tuple(steps)).ptr();
    }
    arguments[positional] = dtype_object.ptr();
    Array result;
    result.object = checked(
        PyObject_Vectorcall((same_order ? empty_like_ : new_empty_strided_).ptr(), arguments,
                            positional, converts ? dtype_keyword_.ptr() : nullptr));
    if (!describe_memory({function, "the result"}, result)) {
      fail(ErrorCode::type, function,
           "PyTorch made a result without memory of its own, as under a transform");
    }
    return result;
  }

  [[nodiscard]] bool is_plain(nb::handle array, Asking asking) const override {
    return array.type().is(tensor_) && array.attr(requires_grad_).ptr() == Py_False &&
           (asking < Asking::modes_too || PyLong_AsLong(count_modes_().ptr()) == 0) &&
           // On the CPU, autocast leaves these functions alone.
           (asking < Asking::autocast_too || is_autocast_().ptr() == Py_False ||
            array.attr("is_cpu").ptr() == Py_True);
  }

  void prepare(const char* function, const Array& array, Context& context) const override {
    if (is_tracing_().ptr() == Py_True)
      fail(ErrorCode::type, function, "torch.jit.trace would record the result as a constant");
    const Device device = array.view.device;
    if (device.type == DeviceType::cpu) {
      if (threads_.available()) context.threads = &threads_;
    } else if (api_ == nullptr || device.type == DeviceType::oneapi) {
      context.stream = PyLong_AsVoidPtr(adapter.attr("stream")(array.object).ptr());
    } else if (api_->current_work_stream(static_cast<DLDeviceType>(device.type), device.index,
                                         &context.stream) != 0) {
      throw nb::python_error();
    }
  }

  nb::object deliver(const char* /*function*/, Array& result, bool given) const override {
    // Autograd must learn that a tensor which it may have saved has changed.
    if (given) increment_version_(result.object);
    return std::move(result.object);
  }

 private:
  // PyTorch's own allocation takes two thirds of the time of a small torch.add; wrapping memory of
  // ours takes a quarter. The price is a storage that cannot be resized, as from torch.from_numpy.
  bool make_small(Array& result) const {
    constexpr int64_t small_bytes = 32 << 10;
    struct Header {
      DLManagedTensorVersioned managed;
      Dims shape;
      Dims strides;
    };
    View& view = result.view;
    size_t bytes = view.size() * size_of(view.dtype);
    if (bytes == 0 || bytes > small_bytes) return false;
    size_t room = bytes + 64;
    auto* const header = new (::operator new(sizeof(Header) + room)) Header;
    void* data = header + 1;
    view.data = static_cast<std::byte*>(std::align(64, bytes, data, room));
    header->shape = view.shape;
    header->strides = View(nullptr, DType::uint8, view.shape).byte_strides;
    header->managed = {{DLPACK_MAJOR_VERSION, 0},
                       nullptr,
                       [](DLManagedTensorVersioned* self) { ::operator delete(self); },
                       0,
                       {view.data,
                        {kDLCPU, 0},
                        view.rank(),
                        to_dlpack(view.dtype),
                        &header->shape[0],
                        &header->strides[0],
                        0}};
    void* tensor = nullptr;
    api_->managed_tensor_to_py_object_no_sync(&header->managed, &tensor);
    result.object = checked(static_cast<PyObject*>(tensor));
    return true;
  }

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
  const nb::object tensor_ = torch_.attr("Tensor");
  const DLPackExchangeAPI* const api_ = exchange_api(tensor_);
  const nb::object empty_like_ = torch_.attr("empty_like");
  const nb::object new_empty_strided_ = tensor_.attr("new_empty_strided");
  const nb::object is_neg_ = tensor_.attr("is_neg");
  const nb::object forward_ad_ = torch_.attr("autograd").attr("forward_ad");
  const nb::object increment_version_ =
      torch_.attr("autograd").attr("graph").attr("increment_version");
  const nb::object is_grad_enabled_ = torch_.attr("is_grad_enabled");
  const nb::object is_tracing_ = torch_.attr("_C").attr("_is_tracing");
  const nb::object count_modes_ = torch_.attr("_C").attr("_len_torch_dispatch_stack");
  const nb::object is_autocast_ = torch_.attr("_C").attr("_is_any_autocast_enabled");
  const nb::object requires_grad_ = interned("requires_grad");
  const nb::object current_level_ = interned("_current_level");
  const nb::object dtype_keyword_ = nb::make_tuple(interned("dtype"));
  const TorchThreads threads_;
  DTypeObjects dtypes_;
};

}  // namespace

const Framework* make_torch(nb::handle adapter) { return new Torch(adapter); }

}  // namespace onepass::python
