// Frameworks that are reached through __dlpack__ and a Python adapter.
#include <nanobind/ndarray.h>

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

// Memory of our own, on the device's default stream.
class Buffer {
 public:
  Buffer(const char* function, Device device, size_t bytes) : queue_{function, device, nullptr} {
    if (device.type == DeviceType::cpu) {
      data = cpu::allocate(bytes);
    } else if constexpr (gpu::built) {
      data = gpu::allocate(queue_, bytes);
    }
    if (data == nullptr)
      fail(ErrorCode::memory, function, "no room for ", bytes, " bytes on ", device);
  }
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;

  ~Buffer() {
    if (queue_.device.type == DeviceType::cpu) {
      std::free(data);
    } else if constexpr (gpu::built) {
      // JAX lets go of a buffer while work that reads it may still be queued on its own streams.
      gpu::release_when_idle(queue_, data);
    }
  }

  void* data = nullptr;

 private:
  gpu::Queue queue_;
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
    const auto bytes =
        static_cast<size_t>(std::max<int64_t>(result.view.size(), 1) * size_of(dtype));
    auto buffer = std::make_unique<Buffer>(function, like.view.device, bytes);
    result.view.data = static_cast<std::byte*>(buffer->data);
    result.keeper = nb::capsule(buffer.release(),
                                [](void* owned) noexcept { delete static_cast<Buffer*>(owned); });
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
    size_t shape[max_rank];
    std::ranges::copy(view.shape, shape);
    const DLDataType dtype = to_dlpack(view.dtype);
    const nb::object made =
        nb::ndarray<nb::jax>(view.data, view.rank(), shape, result.keeper, nullptr,
                             {dtype.code, dtype.bits, 1}, static_cast<int>(view.device.type),
                             view.device.index)
            .cast(nb::rv_policy::reference);
    return adapter.attr("place")(made, result.object);
  }
};

}  // namespace

const Framework* make_adapted(nb::handle adapter) { return new Adapted(adapter); }
const Framework* make_jax(nb::handle adapter) { return new Jax(adapter); }

}  // namespace onepass::python
