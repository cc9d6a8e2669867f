// One call of an operation, as a back end sees it.
#pragma once

#include "core/base.h"

namespace onepass {

class Call {
 public:
  const char* const name;
  const Device device;
  const Context& context;
  // A dry call runs the host's logic to add up its scratch. Launches and parallel loops do
  // nothing then, and back ends touch arrays only inside those.
  const bool dry;
  // Set for a long run of short loops, which then take the library's own threads. A framework's
  // pool ends each loop by waiting for all of its threads, even one that has no core to run on.
  bool has_many_loops = false;

  Call(const char* name, Device device, const Context& context, bool dry)
      : name(name), device(device), context(context), dry(dry) {}
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;

  // Scratch that lasts to the end of the call. Take it before writing to the result.
  template <class T>
  T* take(int64_t count) {
    return static_cast<T*>(take_bytes(static_cast<size_t>(count) * sizeof(T)));
  }

  View take(DType dtype, const Dims& shape) {
    View view(nullptr, dtype, shape, device);
    view.data = take<std::byte>(view.size() * size_of(dtype));
    return view;
  }

 protected:
  ~Call() = default;
  virtual void* take_bytes(size_t bytes) = 0;
};

}  // namespace onepass
