// The GPU back end, as `ops` sees it. A build has one vendor or none; with none, `built` is false
// and nothing here is defined or called.
#pragma once

#include "core/call.h"
#include "core/layout.h"
#include "core/tasks.h"
#include "onepass/runtime.hpp"

namespace onepass::gpu {

inline constexpr DeviceType device_type = DeviceType::ONEPASS_GPU_DEVICE_TYPE;
inline constexpr bool built = device_type != DeviceType::cpu;

void run(Call& call, const MapTask& task);
void run(Call& call, const ChainTask& task);
void run(Call& call, const LogsumexpTask& task);
void run(Call& call, const RowTask& task);
void run(Call& call, const PackTask& task);
void run(Call& call, const UnpackTask& task);
void run(Call& call, const CopyBytesTask& task);
void run(Call& call, const CompressTask& task);
void run(Call& call, const AverageTask& task);
void run(Call& call, const MomentumTask& task);
void run(Call& call, const ExpandTask& task);
void run(Call& call, const DescendTask& task);
void run(Call& call, const MarkPointersTask& task);
void run(Call& call, const MarkKeysTask& task);
void run(Call& call, const TakeKeysTask& task);
void run(Call& call, const SortTask& task);
void run(Call& call, const ExpandPointersTask& task);
void run(Call& call, const RankGroupsTask& task);
void run(Call& call, const SegmentTask& task);
void run(Call& call, const TableTask& task);
void run(Call& call, const SpoilTask& task);

// Adds the back end's name and its devices.
void describe(Info& info);

struct Abilities {
  std::string name;
  int width = 0;  // Of the warps that kernels run in; 0 if the device has none that suit.
  int64_t max_threads = 0;
  int64_t processors = 0;
  int64_t local_bytes = 0;  // The most that a block can have.
  int max_cluster = 1;      // Blocks that can run together and read each other's local memory.
  bool float16 = true;
  bool float64 = true;
  bool atomic64 = true;
};

Abilities ask_abilities(const char* function, Device device);
// The same, remembered. Tests change it to stand for another device.
Abilities& abilities_of(const char* function, Device device);
void check_abilities(const char* function, Device device, bool float64);

// Where some work is queued, and the function to blame if the device refuses it.
struct Queue {
  const char* function;
  Device device;
  void* stream;
};

inline Queue queue_of(const Call& call) { return {call.name, call.device, call.context.stream}; }

// These need the queue's device to be current, and take effect in the order of its stream.
void* allocate(const Queue& queue, size_t bytes);  // Null if there is no room.
void release(const Queue& queue, void* memory) noexcept;
void clear(const Queue& queue, void* memory, size_t bytes);
void start_copy(const Queue& queue, void* to, const void* from, size_t bytes);
bool is_capturing(const Queue& queue);
// These wait as well.
void copy(const Queue& queue, void* to, const void* from, size_t bytes);
void wait(const Queue& queue);

// Marks a point in the stream, for the calling thread's next copy_from_bookmark. That is a `copy`
// which need not wait for later work.
void set_bookmark(const Queue& queue);
void copy_from_bookmark(const Queue& queue, void* to, const void* from, size_t bytes);

// Streams, events and pinned memory serve all queues of one domain. The first two last for ever.
size_t domain_of(const Queue& queue);
void* create_stream(const Queue& queue);
void* create_event(const Queue& queue);
void record(const Queue& queue, void* event);
void follow(const Queue& queue, void* event);  // The queue's later work waits for the event.
bool has_passed(const Queue& queue, void* event);
void wait_for(const Queue& queue, void* event);
void* allocate_pinned(const Queue& queue, size_t bytes);  // Null if there is no room.
void release_pinned(const Queue& queue, void* memory) noexcept;
bool is_pinned(const Queue& queue, Extent extent);

// Waits for all of the device's streams first. Any device may be current.
void release_when_idle(const Queue& queue, void* memory) noexcept;

int current_device(const char* function);
// Makes a device the calling thread's current one, and returns the one that was.
int exchange_device(const char* function, int index);
void restore_device(int index) noexcept;

class DeviceScope {
 public:
  DeviceScope(const char* function, Device device) : index_(device.index), previous_(index_) {
    if constexpr (built) {
      if (device.type == device_type) previous_ = exchange_device(function, index_);
    }
  }
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;
  ~DeviceScope() {
    if constexpr (built) {
      if (previous_ != index_) restore_device(previous_);
    }
  }

 private:
  int index_;
  int previous_;
};

}  // namespace onepass::gpu
