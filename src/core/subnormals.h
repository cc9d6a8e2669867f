#pragma once

#include <cstdint>

namespace onepass {

// A thread may have been told to flush subnormals, as by torch.set_flush_denormal, or have
// inherited that. Results must not depend on which thread makes them.
class KeepSubnormals {
 public:
  KeepSubnormals() {
    if ((mode_ & flush_bits) != 0) set_mode(mode_ & ~flush_bits);
  }
  KeepSubnormals(const KeepSubnormals&) = delete;
  KeepSubnormals& operator=(const KeepSubnormals&) = delete;
  ~KeepSubnormals() {
    if ((mode_ & flush_bits) != 0) set_mode(mode_);
  }

 private:
#if defined(__x86_64__)
  static constexpr uint64_t flush_bits = 0x8040;
  static uint64_t get_mode() { return __builtin_ia32_stmxcsr(); }
  static void set_mode(uint64_t mode) { __builtin_ia32_ldmxcsr(mode); }
#elif defined(__aarch64__)
  static constexpr uint64_t flush_bits = 1 << 24;
  static uint64_t get_mode() {
    uint64_t mode = 0;
    asm volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
  }
  static void set_mode(uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode)); }
#else
  static constexpr uint64_t flush_bits = 0;
  static uint64_t get_mode() { return 0; }
  static void set_mode(uint64_t /*mode*/) {}
#endif

  uint64_t mode_ = get_mode();
};

}  // namespace onepass
