// One pass over pointers or keys that checks them and marks where groups start. Keys are compared
// with their neighbours 64 at a time, and the comparisons are combined as words of bits.
#include <atomic>

#include "core/threads.h"
#include "cpu/cpu.h"
#include "cpu/runs.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/segments/marks.cpp"
#include <hwy/foreach_target.h>

#include "cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace onepass::cpu::HWY_NAMESPACE {
namespace {

void raise_to(uint64_t& finding, uint64_t value) {
  const std::atomic_ref shared(finding);
  uint64_t seen = shared.load();
  while (seen < value && !shared.compare_exchange_weak(seen, value)) {
  }
}

template <class I>
void mark_pointer_range(const MarkPointersTask& task, int64_t begin, int64_t end) {
  const std::byte* const data = task.ptr.data;
  const int64_t stride = task.ptr.byte_strides[0];
  const auto at = [&](int64_t i) -> int64_t { return load_unaligned<I>(data + i * stride); };
  const auto reject = [&](int64_t i) { raise_to(task.findings->bad_pointer, ~uint64_t(i)); };
  if (begin == 0 && at(0) != 0) return reject(0);
  if (end == task.ptr.size() && at(end - 1) != task.entries) reject(end - 1);

  // Only a range's first and last word can be shared with another range. The words between them
  // are stored again for each pointer, which costs less than a branch would.
  const int64_t entries = task.entries;
  const int64_t first_word = at(begin) >> 6;
  const int64_t last_word = at(end - 1) >> 6;
  int64_t previous = begin > 0 ? std::max<int64_t>(at(begin - 1), 0) : 0;
  uint64_t word = 0;
  for (int64_t i = begin; i < end; ++i) {
    const int64_t value = at(i);
    if (value < previous || value > entries) return reject(i);
    const uint64_t same_word = static_cast<uint64_t>(value ^ previous) < 64 ? ~uint64_t{0} : 0;
    word = (word & same_word) | uint64_t{1} << (value & 63);
    const std::atomic_ref head(task.heads[value >> 6]);
    if (value >> 6 != first_word && value >> 6 != last_word) {
      head.store(word, std::memory_order_relaxed);
    } else if (value != previous || i == begin) {
      head.fetch_or(word, std::memory_order_relaxed);
    }
    previous = value;
  }
}

// A bit for each of 64 entries.
struct Comparison {
  uint64_t falls;
  uint64_t changes;
  uint64_t invalid;
  uint64_t largest_key;  // Not for each entry.
};

template <class I>
Comparison compare_keys(const Key& key, int64_t position, int64_t count) {
  const Tag<I> d;
  // With the entry before the first, which for entry 0 is a 0.
  alignas(64) I staged[65];
  const std::byte* before = reinterpret_cast<std::byte*>(staged);
  if (position > 0 && count == 64 && is_flat(key.values)) {
    before = key.values.data + (position - 1) * sizeof(I);
    prefetch_beyond(before, 64 * sizeof(I));
  } else {
    std::ranges::fill(staged, 0);
    const int64_t lead = position > 0 ? 1 : 0;
    gather(key.values, position - lead, count + lead,
           reinterpret_cast<std::byte*>(staged + 1 - lead));
  }
  const auto previous = [&](int64_t i) HWY_ATTR { return load_bytes(d, before + i * sizeof(I)); };
  const auto current = [&](int64_t i) HWY_ATTR { return previous(i + 1); };
  const auto top = Set(d, static_cast<I>(std::min<int64_t>(key.limit - 1, largest<I>)));
  // Negative exactly for keys out of range.
  const auto flagged = [&](int64_t i) HWY_ATTR { return Or(current(i), Sub(top, current(i))); };

  auto all = Zero(d), flags = all;
  for (int64_t i = 0; i < 64; i += lanes<I>()) {
    all = Max(all, current(i));
    flags = Or(flags, flagged(i));
  }
  Comparison result{
      collect_bits(d, [&](int64_t i) HWY_ATTR { return Lt(current(i), previous(i)); }),
      ~collect_bits(d, [&](int64_t i) HWY_ATTR { return Eq(current(i), previous(i)); }), 0,
      static_cast<uint64_t>(ReduceMax(d, all))};
  if (!AllFalse(d, IsNegative(flags))) {
    result.invalid = collect_bits(d, [&](int64_t i) HWY_ATTR { return IsNegative(flagged(i)); });
  }
  return result;
}

void mark_key_range(const MarkKeysTask& task, int64_t begin, int64_t end) {
  Findings found{};
  const auto note = [](uint64_t& finding, int64_t position, uint64_t word) {
    if (word != 0)
      finding = std::max(finding, ~static_cast<uint64_t>(position + std::countr_zero(word)));
  };
  for (int64_t position = begin; position < end; position += 64) {
    const int64_t count = std::min<int64_t>(64, end - position);
    const uint64_t present = ~uint64_t{0} >> (64 - count);
    uint64_t tied = ~uint64_t{0}, falls = 0, starts = 0, invalid = 0;
    for (const Key& key : task.keys) {
      const Comparison next = key.values.dtype == DType::int64
                                  ? compare_keys<int64_t>(key, position, count)
                                  : compare_keys<int32_t>(key, position, count);
      falls |= tied & next.falls;
      tied &= ~next.changes;
      if (key.groups) starts |= next.changes;
      invalid |= next.invalid;
      found.largest_key = std::max(found.largest_key, next.largest_key);
    }
    uint64_t& heads = task.heads[position / 64];
    const uint64_t exempt = heads | (position == 0 ? 1 : 0);
    note(found.bad_key, position, invalid & present);
    note(found.unsorted, position, (falls | (task.distinct ? tied : 0)) & ~exempt & present);
    heads |= starts & present;
  }
  if (task.findings == nullptr) return;
  raise_to(task.findings->bad_key, found.bad_key);
  raise_to(task.findings->unsorted, found.unsorted);
  raise_to(task.findings->largest_key, found.largest_key);
}

}  // namespace

void mark_pointers(Call& call, const MarkPointersTask& task) {
  with_index_type(task.ptr.dtype, [&]<class I>(I) {
    parallel_for(call, task.ptr.size(), elements_per_task,
                 [&](int64_t begin, int64_t end) { mark_pointer_range<I>(task, begin, end); });
  });
}

void mark_keys(Call& call, const MarkKeysTask& task) {
  parallel_for(call, task.keys[0].values.size(), elements_per_task,
               [&](int64_t begin, int64_t end) { mark_key_range(task, begin, end); });
}

}  // namespace onepass::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace onepass::cpu {

void run(Call& call, const MarkPointersTask& task) { ONEPASS_DISPATCH(mark_pointers)(call, task); }
void run(Call& call, const MarkKeysTask& task) { ONEPASS_DISPATCH(mark_keys)(call, task); }

}  // namespace onepass::cpu
#endif
