// Frameworks that are reached through __dlpack__ and a Python adapter.
#include <memory>

#include "core/text.h"
#include "cpu/cpu.h"
#include "framework.h"
#include "gpu/gpu.h"

namespace onepass::python {
namespace {

class Adapted : public Framework {
 public:
  using Framework::Framework;

  bool describe(Argument argument, Array& array, bool /*written*/) const override {
    return describe_exported(argument, array);
  }

  [[nodiscard]] Array allocate(const char* function, const Array& like, const Dims& shape,
                               DType dtype, bool same_order) const override {
    return adopt(function, adapter.attr("empty")(like.object, to_tuple(shape),
                                                 dtypes_.get(adapter, dtype), same_order));
  }

  void prepare(const char* /*function*/, const Array& array, Context& context) const override {
    context.stream = PyLong_AsVoidPtr(adapter.attr("stream")(array.object).ptr());
  }

  nb::object deliver(const char* /*function*/, Array& result, bool /*given*/) const override {
    if (!finish_.is_none()) finish_(result.object);
    return std::move(result.object);
  }

 private:
  const nb::object finish_ = nb::getattr(adapter, "finish", nb::none());
  DTypeObjects dtypes_;
};

// Memory of our own, on the device's default stream. JAX may let go of it on any thread, even while
// the interpreter ends, so freeing it needs nothing of Python.
class Buffer {
 public:
  // Gives `view` its data, and returns a capsule of DLPack's that owns it.
  static nb::object make(const char* function, View& view) {
    auto buffer = std::make_unique<Buffer>(function, view);
    nb::object capsule = checked(PyCapsule_New(&buffer->managed_, "dltensor", [](PyObject* self) {
      // Whoever takes the tensor over renames the capsule.
      if (PyCapsule_IsValid(self, "dltensor") == 0) return;
      auto* const managed = static_cast<DLManagedTensor*>(PyCapsule_GetPointer(self, "dltensor"));
      managed->deleter(managed);
    }));
    view.data = static_cast<std::byte*>(buffer.release()->managed_.dl_tensor.data);
    return capsule;
  }

  Buffer(const char* function, const View& view) : device_(view.device), shape_(view.shape) {
    const auto bytes = static_cast<size_t>(std::max<int64_t>(view.size(), 1) * size_of(view.dtype));
    void* data = nullptr;
    if (device_.type == DeviceType::cpu) {
      data = cpu::allocate(bytes);
    } else if constexpr (gpu::built) {
      data = gpu::allocate({function, device_, nullptr}, bytes);
    }
    if (data == nullptr)
      fail(ErrorCode::memory, function, "no room for ", bytes, " bytes on ", device_);
    const DLDevice device{static_cast<DLDeviceType>(device_.type), device_.index};
    managed_ = {{data, device, view.rank(), to_dlpack(view.dtype), &shape_[0], nullptr, 0},
                this,
                [](DLManagedTensor* self) { delete static_cast<Buffer*>(self->manager_ctx); }};
  }
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;

  ~Buffer() {
    if (device_.type == DeviceType::cpu) {
      std::free(managed_.dl_tensor.data);
    } else if constexpr (gpu::built) {
      // JAX lets go of a buffer while work that reads it may still be queued on its own streams.
      gpu::release_when_idle({"onepass", device_, nullptr}, managed_.dl_tensor.data);
    }
  }

 private:
  Device device_;
  Dims shape_;
  DLManagedTensor managed_;
};

// JAX shares neither its allocator nor its streams. Its export waits for the array, and we wait
// for the result before we hand it over.
class Jax final : public Framework {
 public:
  using Framework::Framework;

  bool describe(Argument argument, Array& array, bool written) const override {
    if (written)
      fail(ErrorCode::type, argument.function, argument.name,
           " cannot be a JAX array, which is immutable");
    return describe_exported(argument, array);
  }

  [[nodiscard]] Array allocate(const char* function, const Array& like, const Dims& shape,
                               DType dtype, bool /*same_order*/) const override {
    if (dtype == DType::float64) adapter.attr("require_x64")(function);
    Array result(like.object);  // Until the result exists, this tells its device.
    result.view = View(nullptr, dtype, shape, like.view.device);
    result.keeper = Buffer::make(function, result.view);
    return result;
  }

  [[nodiscard]] bool lends_scratch() const override { return false; }

  nb::object deliver(const char* function, Array& result, bool /*given*/) const override {
    const View& view = result.view;
    if constexpr (gpu::built) {
      if (view.device.type != DeviceType::cpu) {
        const nb::gil_scoped_release unlocked;
        gpu::wait({function, view.device, nullptr});
      }
    }
    return adapter.attr("adopt")(
        result.keeper, nb::make_tuple(static_cast<int>(view.device.type), view.device.index),
        result.object);
  }
};

}  // namespace

const Framework* make_adapted(nb::handle adapter) { return new Adapted(adapter); }
const Framework* make_jax(nb::handle adapter) { return new Jax(adapter); }

}  // namespace onepass::python
