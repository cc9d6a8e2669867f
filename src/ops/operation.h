// What all operations share: argument checks, scratch, and the choice of a back end.
#pragma once

#include <memory>
#include <vector>

#include "core/call.h"
#include "core/layout.h"
#include "core/text.h"
#include "cpu/cpu.h"
#include "gpu/gpu.h"

namespace onepass {

// The arguments of one call, checked one by one. All arrays must share a device.
class Arguments {
 public:
  explicit Arguments(const char* function) : function(function) {}
  // For a function that can be split. With a `target`, arrays may be there or on the host.
  Arguments(const char* function, std::optional<Device> target, bool takes_nnpa = false);

  void floats(const char* name, const View& view);
  void integers(const char* name, const View& view);
  void indices(const char* name, const View& view);  // Integers in one dimension.
  void bytes(const char* name, const View& view);
  void shape(const char* name, const View& view, const Dims& wanted) const;
  // The rules for `out`, beside those of its dtype.
  void result(const View& out, const Dims& wanted) const;

  template <class... Parts>
  [[noreturn]] void reject(const Parts&... parts) const {
    fail(ErrorCode::value, function, parts...);
  }

  const char* const function;
  const bool uses_nnpa = false;  // Then `device`, with the arrays and the scratch, is the host.
  Device device;
  bool has_float64 = false;
  bool can_split = false;
  bool streams = false;  // Whether an array is not on `device`.

 private:
  void array(const char* name, const View& view, bool dtype_fits, const char* wanted);

  const char* first_ = nullptr;
  bool has_target_ = false;
};

void check_built(const char* function, const char* argument, Device device);

// Counts a negative axis from the end.
int normalize_axis(const char* function, int64_t axis, const Dims& shape);

class Operation final : public Call {
 public:
  Operation(const Arguments& arguments, const Context& context, bool dry)
      : Call(arguments.function, arguments.device, context, dry),
        is_split(arguments.streams || (arguments.can_split && context.split != nullptr)) {}
  Operation(const char* name, Device device, const Context& context, bool dry)
      : Call(name, device, context, dry), is_split(false) {}
  ~Operation();

  const bool is_split;

  // This, or in a call that streams, its twin for the work and the scratch on the host.
  Operation& at(Device where);

  template <class Task>
  void run(const Task& task) {
    if (device.type == DeviceType::cpu) return cpu::run(*this, task);
    if constexpr (gpu::built) gpu::run(*this, task);
  }

  // Calls body(index) `count` times. Each round's scratch serves the next one too.
  template <class Body>
  void repeat(int64_t count, const Body& body) {
    for (int64_t index = 0; index < count; ++index) {
      next_reused_ = 0;
      body(index);
    }
    next_reused_.reset();
    reused_.clear();
  }

  void clear(void* memory, size_t bytes);
  // Whether the host can wait for results: not in a dry call, nor under graph capture.
  [[nodiscard]] bool can_read() const;
  void read(void* host, const void* memory, size_t bytes);

  // What a caller's buffer must hold to serve the scratch taken so far.
  [[nodiscard]] size_t scratch_needed() const;

 private:
  void* take_bytes(size_t bytes) override;
  void* take_new(size_t bytes);

  struct Twin;

  std::shared_ptr<Twin> twin_;
  size_t taken_ = 0;
  std::vector<void*> owned_;
  std::vector<std::pair<void*, size_t>> reused_;
  std::optional<size_t> next_reused_;
};

// Runs body(operation) as the context asks: for real, only to count scratch, or both.
template <class Body>
void execute(const Arguments& arguments, const Context& context, const Body& body) {
  if (context.device && context.device != arguments.device && !arguments.uses_nnpa) {
    arguments.reject("it runs where its arrays are, on ", arguments.device, ", and not on ",
                     *context.device);
  }
  const gpu::DeviceScope scope(arguments.function, arguments.device);
  if constexpr (gpu::built) {
    if (arguments.device.type != DeviceType::cpu) {
      gpu::check_abilities(arguments.function, arguments.device, arguments.has_float64);
    }
  }
  if (context.scratch_needed != nullptr || !context.scratch.empty()) {
    Operation rehearsal(arguments, context, true);
    body(rehearsal);
    if (context.scratch_needed != nullptr) {
      *context.scratch_needed = rehearsal.scratch_needed();
      return;
    }
    if (rehearsal.scratch_needed() > context.scratch.size()) {
      arguments.reject("scratch has ", context.scratch.size(), " bytes, and this call needs ",
                       rehearsal.scratch_needed());
    }
  }
  Operation operation(arguments, context, false);
  body(operation);
}

// Converts `from` into `to`, of the same shape and without overlap.
void convert(Operation& operation, const View& from, const View& to);
void fill(Operation& operation, double value, const View& to);

// Calls write(target) so that `out` gets the result: through a temporary, if `indirect`.
template <class Write>
void write_result(Operation& operation, const View& out, bool indirect, const Write& write) {
  if (!indirect) return write(out);
  Operation& there = operation.at(out.device);
  const View temporary = there.take(out.dtype, out.shape);
  write(temporary);
  convert(there, temporary, out);
}

}  // namespace onepass
