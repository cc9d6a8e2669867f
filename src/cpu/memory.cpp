#include <sys/mman.h>

#include <cstdlib>
#include <memory>

#include "core/threads.h"
#include "cpu/cpu.h"

namespace onepass::cpu {

constexpr size_t huge_page = size_t{2} << 20;

void prefer_huge_pages(void* memory, size_t bytes) {
  if (bytes < 2 * huge_page) return;
  void* first = memory;
  // It is advice: without it the call is slower, and as right.
  if (std::align(huge_page, huge_page, first, bytes) != nullptr) {
    madvise(first, bytes / huge_page * huge_page, MADV_HUGEPAGE);
  }
}

void populate(const Call& call, const std::byte* begin, const std::byte* end) {
  constexpr int populate_write = 23;  // Advice from Linux 5.14 on, which older headers lack.
  auto* first = static_cast<void*>(const_cast<std::byte*>(begin));
  auto bytes = static_cast<size_t>(end - begin);
  if (std::align(huge_page, huge_page, first, bytes) == nullptr) return;
  parallel_for(call, static_cast<int64_t>(bytes / huge_page), 1, [&](int64_t from, int64_t to) {
    madvise(static_cast<std::byte*>(first) + from * huge_page, (to - from) * huge_page,
            populate_write);
  });
}

void* allocate(size_t bytes) {
  constexpr size_t alignment = 64;
  void* memory = std::aligned_alloc(alignment, round_up(bytes, alignment));
  if (memory != nullptr) prefer_huge_pages(memory, bytes);
  return memory;
}

}  // namespace onepass::cpu
