#include <sys/mman.h>

#include <cstdlib>
#include <memory>

#include "cpu/cpu.h"

namespace onepass::cpu {

void prefer_huge_pages(void* memory, size_t bytes) {
  constexpr size_t huge_page = size_t{2} << 20;
  if (bytes < 2 * huge_page) return;
  void* first = memory;
  // It is advice: without it the call is slower, and as right.
  if (std::align(huge_page, huge_page, first, bytes) != nullptr) {
    madvise(first, bytes / huge_page * huge_page, MADV_HUGEPAGE);
  }
}

void* allocate(size_t bytes) {
  constexpr size_t alignment = 64;
  void* memory = std::aligned_alloc(alignment, round_up(bytes, alignment));
  if (memory != nullptr) prefer_huge_pages(memory, bytes);
  return memory;
}

}  // namespace onepass::cpu
