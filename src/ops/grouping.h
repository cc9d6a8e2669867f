// From pointers, indices or coordinates to a Grouping, with their checks.
#pragma once

#include "core/tasks.h"
#include "ops/operation.h"

namespace onepass {

// Use: mark_pointers and mark_keys as needed, then verify, then sort_by unless that is not needed.
class GroupingBuilder {
 public:
  GroupingBuilder(Operation& operation, int64_t entries);

  void mark_pointers(const View& ptr);
  // With `coalesced`, the keys must rise strictly from one entry to the next.
  void mark_keys(std::span<const Key> keys, const char* name, bool coalesced);

  // The call's one wait. It throws for the first bad pointer or key, and returns whether the keys
  // are known to be in order.
  bool verify();

  // Groups the entries that agree in all keys with `groups` set, wherever they are.
  void sort_by(std::span<const Key> keys);

  void softmax(const View& values, const View& out);

 private:
  int64_t read_index(const View& array, int64_t position);
  void explain_pointers(int64_t position);
  void explain_keys(int64_t position);
  [[nodiscard]] size_t head_bytes() const;

  Operation& operation_;
  int64_t entries_;
  Grouping grouping_;
  Findings* findings_ = nullptr;
  bool verified_ = false;
  int key_bits_ = 63;

  const View* ptr_ = nullptr;
  std::span<const Key> keys_;
  const char* key_name_ = nullptr;
  bool coalesced_ = false;
};

}  // namespace onepass
