// What this build can do on this machine.
#pragma once

#include <vector>

#include "onepass/core.hpp"

namespace onepass {

struct DeviceInfo {
  Device device;
  std::string name;
  size_t memory_bytes = 0;
};

struct Info {
  std::string version;
  std::vector<std::string> backends;  // Those that were built.
  std::vector<DeviceInfo> devices;    // The GPUs that they found.
  std::string gpu_problem;            // Why a GPU back end found none, if it says.
  std::string instruction_set;
  int threads = 0;
};

ONEPASS_API Info info();

// The most threads that a CPU call uses: at first OMP_NUM_THREADS, else the cores allowed.
ONEPASS_API int num_threads();
ONEPASS_API void set_num_threads(int threads);

}  // namespace onepass
