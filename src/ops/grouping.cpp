#include "ops/grouping.h"

namespace onepass {
namespace {

// The findings and the heads share one block, to be cleared at once.
constexpr int64_t findings_words = 4;
static_assert(sizeof(Findings) <= findings_words * sizeof(uint64_t));

Entries entries_of(const View& view) { return {view.byte_strides[0], merged(drop_axes(view, 1))}; }

}  // namespace

GroupingBuilder::GroupingBuilder(Operation& operation, int64_t entries)
    : operation_(operation), entries_(entries) {
  auto* block = operation.take<uint64_t>(findings_words + static_cast<int64_t>(head_bytes() / 8));
  operation.clear(block, findings_words * sizeof(uint64_t) + head_bytes());
  findings_ = reinterpret_cast<Findings*>(block);
  grouping_.heads = block + findings_words;
}

// With room for a bit just past the last entry.
size_t GroupingBuilder::head_bytes() const { return (entries_ / 64 + 1) * sizeof(uint64_t); }

void GroupingBuilder::mark_pointers(const View& ptr) {
  ptr_ = &ptr;
  operation_.run(MarkPointersTask{merged(ptr), entries_, grouping_.heads, findings_});
}

void GroupingBuilder::mark_keys(std::span<const Key> keys, const char* name, bool coalesced) {
  keys_ = keys;
  key_name_ = name;
  coalesced_ = coalesced;
  if (entries_ > 0) operation_.run(MarkKeysTask{keys, coalesced, grouping_.heads, findings_});
}

int64_t GroupingBuilder::read_index(const View& array, int64_t position) {
  return with_index_type(array.dtype, [&](auto value) -> int64_t {
    operation_.read(&value, address_of(array, position), sizeof(value));
    return value;
  });
}

void GroupingBuilder::explain_pointers(int64_t position) {
  const int64_t value = read_index(*ptr_, position);
  const auto reject = [&](const auto&... cause) {
    fail(ErrorCode::value, operation_.name, "ptr[", position, "] is ", value, ", ", cause...);
  };
  if (position == 0 && value != 0) reject("but ptr must start at 0");
  if (value > entries_) reject("past the end of the ", entries_, " entries");
  const int64_t previous = position > 0 ? read_index(*ptr_, position - 1) : 0;
  if (value < previous) reject("less than the ", previous, " before it");
  reject("but ptr must end at the number of entries, ", entries_);
}

void GroupingBuilder::explain_keys(int64_t position) {
  size_t axis = 0;
  int64_t value = 0;
  for (;; ++axis) {
    value = read_index(keys_[axis].values, position);
    if (value < 0 || value >= keys_[axis].limit || axis + 1 == keys_.size()) break;
  }
  fail(ErrorCode::value, operation_.name, key_name_, "[", keys_.size() > 1 ? text(axis, ", ") : "",
       position, "] is ", value, ", but must be ",
       value < 0 ? "at least 0" : text("less than ", keys_[axis].limit));
}

bool GroupingBuilder::verify() {
  if (!operation_.can_read()) return false;
  Findings found{};
  operation_.read(&found, findings_, sizeof(found));
  if (found.bad_pointer != 0) explain_pointers(static_cast<int64_t>(~found.bad_pointer));
  if (found.bad_key != 0) explain_keys(static_cast<int64_t>(~found.bad_key));
  if (coalesced_ && found.unsorted != 0) {
    fail(ErrorCode::not_coalesced, operation_.name, "the pattern is not coalesced: entry ",
         ~found.unsorted, " does not come after the one before it");
  }
  verified_ = true;
  key_bits_ = static_cast<int>(found.key_bits);
  return found.unsorted == 0;
}

void GroupingBuilder::sort_by(std::span<const Key> keys) {
  if (entries_ == 0) return;
  const auto bits_for = [&](const Key& key) {
    return std::clamp(bits_of(key.limit - 1), 1, std::max(key_bits_, 1));
  };
  std::vector<const Key*> grouping_keys;
  int widest = bits_of(entries_);
  for (const Key& key : keys) {
    if (!key.groups) continue;
    grouping_keys.push_back(&key);
    widest = std::max(widest, bits_for(key));
  }
  const DType dtype = widest < 32 ? DType::int32 : DType::int64;
  const auto take = [&] { return operation_.take(dtype, {entries_}); };
  View sorted = take();
  View spare_keys = take();
  View spare_order = take();
  View& order = grouping_.order = take();

  // One stable sort for each key, so that no product of the sizes is ever formed.
  for (const Key* key : grouping_keys) {
    operation_.run(TakeKeysTask{key->values, order, sorted, key == grouping_keys.front()});
    operation_.run(SortTask{sorted, order, spare_keys, spare_order, bits_for(*key)});
  }

  operation_.clear(grouping_.heads, head_bytes());
  while (!grouping_keys.empty()) {
    const Key key{sorted, largest<int64_t>};
    operation_.run(MarkKeysTask{{&key, 1}, false, grouping_.heads, nullptr});
    grouping_keys.pop_back();
    if (grouping_keys.empty()) break;
    operation_.run(TakeKeysTask{grouping_keys.back()->values, order, sorted, false});
  }
}

void GroupingBuilder::softmax(const View& values, const View& out) {
  if (values.size() == 0) return;
  const bool overlap = !coincide(values, out) && may_overlap(values, out);
  write_result(operation_, out, overlap, [&](const View& target) {
    operation_.run(SegmentSoftmaxTask{entries_, entries_of(values), entries_of(target), grouping_,
                                      verified_ ? nullptr : findings_, coalesced_});
  });
}

}  // namespace onepass
