#include "ops/operation.h"

#include <cstdlib>

#include "zdnn/nnpa.h"

namespace onepass {
namespace {

// A GPU's widest memory transaction, and a multiple of every CPU's cache line.
constexpr size_t scratch_alignment = 256;
// Leaves room for sums and small multiples of sizes in 64 bits.
constexpr int64_t max_bytes = int64_t{1} << 56;

bool describes_memory(const View& view) {
  if (view.byte_strides.size() != view.rank()) return false;
  int64_t bytes = size_of(view.dtype);
  for (int axis = 0; axis < view.rank(); ++axis) {
    const int64_t extent = std::max<int64_t>(view.shape[axis], 1);
    int64_t reach = 0;
    if (view.shape[axis] < 0 || __builtin_mul_overflow(bytes, extent, &bytes) ||
        __builtin_mul_overflow(view.byte_strides[axis], extent, &reach) || bytes > max_bytes ||
        reach > max_bytes || reach < -max_bytes) {
      return false;
    }
  }
  return true;
}

const char* build_option(DeviceType type) {
  switch (type) {
    case DeviceType::cuda: return "ONEPASS_CUDA";
    case DeviceType::rocm: return "ONEPASS_HIP";
    case DeviceType::nnpa: return "ONEPASS_ZDNN";
    default: return "ONEPASS_SYCL";
  }
}

[[noreturn]] void reject_unbuilt(const char* function, const char* argument, Device device) {
  const char* option = build_option(device.type);
  fail(ErrorCode::value, function, argument, " is on ", device,
       ", which this build does not support. Build with -D", option,
       "=ON; with pip, add -Ccmake.define.", option, "=ON");
}

}  // namespace

void check_built(const char* function, const char* argument, Device device) {
  if (device.type == DeviceType::cpu || device.type == gpu::device_type) return;
  if (device.type != DeviceType::nnpa) reject_unbuilt(function, argument, device);
  fail(ErrorCode::value, function, argument, " is on ", device,
       ", which holds no arrays and runs only the 11 elementwise functions and chains");
}

Arguments::Arguments(const char* function, std::optional<Device> target, bool takes_nnpa)
    : function(function),
      uses_nnpa(takes_nnpa && target && target->type == DeviceType::nnpa),
      device(uses_nnpa ? Device{} : target.value_or(Device{})),
      can_split(true),
      has_target_(target.has_value()) {
  check_built(function, "the work", device);
  if (!target || !uses_nnpa) return;
  if (!zdnn::built) reject_unbuilt(function, "the work", *target);
  if (target->index != 0) reject("there is only nnpa:0, got ", *target);
}

void Arguments::array(const char* name, const View& view, bool dtype_fits, const char* wanted) {
  if (!dtype_fits) fail(ErrorCode::type, function, name, " must be ", wanted, ", got ", view.dtype);
  if (!describes_memory(view)) {
    reject(name, " cannot have shape ", view.shape, " with byte strides ", view.byte_strides);
  }
  if (view.data == nullptr && view.size() > 0) reject(name, " has no data");
  if (has_target_) {
    if (uses_nnpa && view.device != device)
      reject(name, " is on ", view.device, ", but nnpa takes arrays on the host");
    if (view.device != device && view.device.type != DeviceType::cpu)
      reject(name, " is on ", view.device, ", but device is ", device);
    streams |= view.device != device;
  } else if (first_ == nullptr) {
    first_ = name;
    device = view.device;
    check_built(function, name, device);
  } else if (view.device != device) {
    reject(name, " is on ", view.device, ", but ", first_, " is on ", device);
  }
  if (view.device.type != DeviceType::cpu && !is_aligned(view, size_of(view.dtype))) {
    reject(name, " is not aligned to its dtype, ", view.dtype, ", as a GPU needs");
  }
}

void Arguments::floats(const char* name, const View& view) {
  array(name, view, is_float(view.dtype), "float16, bfloat16, float32 or float64");
  has_float64 |= view.dtype == DType::float64;
}

void Arguments::integers(const char* name, const View& view) {
  array(name, view, is_index(view.dtype), "int32 or int64");
}

void Arguments::indices(const char* name, const View& view) {
  integers(name, view);
  if (view.rank() != 1) reject(name, " must have one dimension, got shape ", view.shape);
}

void Arguments::bytes(const char* name, const View& view) {
  array(name, view, view.dtype == DType::uint8, "uint8");
}

void Arguments::shape(const char* name, const View& view, const Dims& wanted) const {
  if (view.shape != wanted) reject(name, " must have shape ", wanted, ", got ", view.shape);
}

void Arguments::result(const View& out, const Dims& wanted) const {
  shape("out", out, wanted);
  if (overlaps_itself(out)) {
    reject("out has elements that share memory: shape ", out.shape, ", byte strides ",
           out.byte_strides);
  }
}

int normalize_axis(const char* function, int64_t axis, const Dims& shape) {
  if (axis < -shape.size() || axis >= shape.size()) {
    fail(ErrorCode::value, function, "axis ", axis, " is out of range for shape ", shape);
  }
  return static_cast<int>(axis < 0 ? axis + shape.size() : axis);
}

struct Operation::Twin {
  explicit Twin(const Operation& first)
      : context{.threads = first.context.threads}, operation(first.name, {}, context, first.dry) {}

  Context context;
  Operation operation;
};

Operation& Operation::at(Device where) {
  if (where == device) return *this;
  if (twin_ == nullptr) twin_ = std::make_shared<Twin>(*this);
  return twin_->operation;
}

Operation::~Operation() {
  for (void* memory : owned_) {
    if (device.type == DeviceType::cpu) {
      std::free(memory);
    } else if constexpr (gpu::built) {
      gpu::release(gpu::queue_of(*this), memory);
    }
  }
}

size_t Operation::scratch_needed() const { return taken_ > 0 ? taken_ + scratch_alignment : 0; }

void* Operation::take_bytes(size_t bytes) {
  if (!next_reused_) return take_new(bytes);
  if (*next_reused_ == reused_.size()) reused_.emplace_back();
  auto& [memory, size] = reused_[(*next_reused_)++];
  if (memory == nullptr || size < bytes) memory = take_new(size = bytes);
  return memory;
}

void* Operation::take_new(size_t bytes) {
  const size_t offset = taken_;
  bytes = round_up(std::max<size_t>(bytes, 1), scratch_alignment);
  taken_ += bytes;
  if (dry || !context.scratch.empty()) {
    if (!dry && scratch_needed() > context.scratch.size())
      fail(ErrorCode::memory, name, "the scratch ran out");
    // A dry call gets addresses that are aligned like real ones, and never used.
    const uintptr_t start = dry ? 1 : reinterpret_cast<uintptr_t>(context.scratch.data());
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    return reinterpret_cast<void*>(round_up(start, scratch_alignment) + offset);
  }
  void* memory = nullptr;
  if (context.allocate != nullptr) {
    memory = context.allocate(context.user, bytes);
  } else if (device.type == DeviceType::cpu) {
    memory = owned_.emplace_back() = cpu::allocate(bytes);
  } else if constexpr (gpu::built) {
    memory = owned_.emplace_back() = gpu::allocate(gpu::queue_of(*this), bytes);
  }
  if (memory == nullptr) fail(ErrorCode::memory, name, "no room for ", bytes, " bytes on ", device);
  return memory;
}

void Operation::clear(void* memory, size_t bytes) {
  if (dry) return;
  if (device.type == DeviceType::cpu) {
    std::memset(memory, 0, bytes);
  } else if constexpr (gpu::built) {
    gpu::clear(gpu::queue_of(*this), memory, bytes);
  }
}

bool Operation::can_read() const {
  if constexpr (gpu::built) {
    if (!dry && device.type != DeviceType::cpu) return !gpu::is_capturing(gpu::queue_of(*this));
  }
  return !dry;
}

void Operation::read(void* host, const void* memory, size_t bytes) {
  if (device.type == DeviceType::cpu) {
    std::memcpy(host, memory, bytes);
  } else if constexpr (gpu::built) {
    gpu::copy(gpu::queue_of(*this), host, memory, bytes);
  }
}

}  // namespace onepass
