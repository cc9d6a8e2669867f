// Views, devices, errors and the context of a call: what every family's header builds on.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <variant>

#include "onepass/export.h"

namespace onepass {

inline constexpr int max_rank = 16;

// The values equal those of onepass_status.
enum class ErrorCode : uint8_t { type = 1, value, not_coalesced, memory, device, cancelled };

class ONEPASS_API Error : public std::runtime_error {
 public:
  Error(ErrorCode code, const std::string& message) : std::runtime_error(message), code_(code) {}
  [[nodiscard]] ErrorCode code() const { return code_; }

 private:
  ErrorCode code_;
};

enum class DType : uint8_t { float16, bfloat16, float32, float64, int32, int64, uint8 };

constexpr int64_t size_of(DType dtype) {
  switch (dtype) {
    case DType::uint8: return 1;
    case DType::float16:
    case DType::bfloat16: return 2;
    case DType::float32:
    case DType::int32: return 4;
    default: return 8;
  }
}

// The two 16-bit formats as plain storage.
struct Float16 {
  uint16_t bits;
};
struct BFloat16 {
  uint16_t bits;
};

template <class T>
constexpr DType dtype_of() {
  if constexpr (std::is_same_v<T, Float16>) {
    return DType::float16;
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    return DType::bfloat16;
  } else if constexpr (std::is_floating_point_v<T> && sizeof(T) <= 8) {
    return sizeof(T) == 4 ? DType::float32 : DType::float64;
  } else if constexpr (std::is_same_v<T, uint8_t>) {
    return DType::uint8;
  } else {
    static_assert(std::is_signed_v<T> && (sizeof(T) == 4 || sizeof(T) == 8), "no such dtype");
    return sizeof(T) == 4 ? DType::int32 : DType::int64;
  }
}

// The values are DLPack's. `nnpa`, IBM Z's accelerator, has that of kDLExtDev. It holds no arrays:
// as a context's `device`, it runs elementwise functions and chains on the host's, in DLFLOAT16.
enum class DeviceType : uint8_t { cpu = 1, cuda = 2, rocm = 10, nnpa = 12, oneapi = 14 };

struct Device {
  DeviceType type = DeviceType::cpu;
  int index = 0;
  bool operator==(const Device&) const = default;
};

// A shape, its strides or a list of axes: up to max_rank numbers, held inline.
class Dims {
 public:
  // Unused places are never cleared and seldom copied: that would be a third of a small call.
  Dims() {}  // NOLINT(modernize-use-equals-default)
  Dims(const Dims& other) { *this = other; }
  Dims& operator=(const Dims& other) {  // NOLINT(bugprone-unhandled-self-assignment)
    size_ = other.size_;
    std::memmove(values_, other.values_, usual_size * sizeof(int64_t));
    if (size_ > usual_size) std::memmove(values_, other.values_, sizeof(values_));
    return *this;
  }
  Dims(std::initializer_list<int64_t> values) : Dims(std::span(values.begin(), values.size())) {}
  explicit Dims(std::span<const int64_t> values) {
    for (const int64_t value : values) push_back(value);
  }

  void push_back(int64_t value) {
    if (size_ == max_rank) {
      throw Error(ErrorCode::value, "onepass supports at most 16 dimensions");
    }
    values_[size_++] = value;
  }
  [[nodiscard]] int size() const { return size_; }
  [[nodiscard]] bool empty() const { return size_ == 0; }
  int64_t& operator[](int i) { return values_[i]; }
  int64_t operator[](int i) const { return values_[i]; }
  int64_t& back() { return values_[size_ - 1]; }
  [[nodiscard]] int64_t back() const { return values_[size_ - 1]; }
  [[nodiscard]] const int64_t* begin() const { return values_; }
  [[nodiscard]] const int64_t* end() const { return values_ + size_; }
  bool operator==(const Dims& other) const {
    return std::equal(begin(), end(), other.begin(), other.end(),
                      [](int64_t a, int64_t b) { return a == b; });
  }

 private:
  static constexpr int usual_size = 4;

  int size_ = 0;
  int64_t values_[max_rank];
};

// Memory that the caller owns, seen as a strided array. Operations write only through `out`.
struct ONEPASS_API View {
  std::byte* data = nullptr;
  DType dtype = DType::float32;
  Device device;
  Dims shape;
  Dims byte_strides;  // In bytes, so that fields of packed records can be read in place.

  View() {}  // NOLINT(modernize-use-equals-default): as for Dims.
  // Dense, with the last axis varying fastest.
  View(const void* data, DType dtype, const Dims& shape, Device device = {});
  // With strides that count elements, as in DLPack.
  View(const void* data, DType dtype, const Dims& shape, const Dims& strides, Device device);
  template <class T>
  View(const T* data, const Dims& shape, Device device = {})
      : View(data, dtype_of<T>(), shape, device) {}

  [[nodiscard]] int rank() const { return shape.size(); }
  [[nodiscard]] int64_t size() const {
    int64_t count = 1;
    for (const int64_t extent : shape) count *= extent;
    return count;
  }
};

// An array, or a number that is broadcast and never widens the result.
using Operand = std::variant<double, View>;

// Somebody else's threads, for CPU work.
class ThreadPool {
 public:
  virtual ~ThreadPool() = default;
  [[nodiscard]] virtual int size() const = 0;
  // Calls work(argument) at least once, on up to `threads` threads, and waits for all of them.
  virtual void run(int threads, void (*work)(void*), void* argument) const = 0;
};

struct Split;

// Where a call runs and where its temporary memory comes from. The default is always valid.
struct Context {
  // A cudaStream_t, a hipStream_t or a sycl::queue*. Null is the device's default.
  void* stream = nullptr;

  // Memory on the arrays' device, left alone by the caller until the stream has passed the call.
  // If empty, `allocate` is asked; without that, the library allocates in stream order.
  std::span<std::byte> scratch = {};
  void* (*allocate)(void* user, size_t bytes) = nullptr;  // Must align to 16 bytes.
  void* user = nullptr;

  // If set, the call only checks its arguments and stores here how much scratch it needs.
  size_t* scratch_needed = nullptr;

  const ThreadPool* threads = nullptr;  // Null is the library's own pool.

  // For the functions that split.hpp names. Arrays on the host are streamed through `device`, and
  // such a call waits for `stream` before and after. By default, work runs where the arrays are.
  std::optional<Device> device = std::nullopt;
  const Split* split = nullptr;
};

}  // namespace onepass
