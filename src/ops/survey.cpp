#include "ops/survey.h"

namespace onepass {

Survey::Survey(Operation& operation, const Pattern& pattern)
    : operation_(operation), pattern_(pattern) {
  findings = reinterpret_cast<Findings*>(operation.take<std::byte>(survey_bytes(pattern.entries)));
  heads = reinterpret_cast<uint64_t*>(findings + 1);
  operation.clear(findings, survey_bytes(pattern.entries));
  if (pattern.ptr) {
    ptr = *pattern.ptr;
    if (pattern.batch > 1) {
      ptr = operation.take(DType::int64, ptr.shape);
      const Batching batching{ptr.size() / pattern.batch, pattern.entries / pattern.batch, true};
      operation.run(TakeKeysTask{*pattern.ptr, {}, ptr, batching});
    }
    operation.run(MarkPointersTask{ptr, pattern.entries, heads, findings});
  }
  if (!pattern.keys.empty() && pattern.entries > 0)
    operation.run(MarkKeysTask{pattern.keys, pattern.sparse, heads, findings});
}

void Survey::explain_pointers(const View& given, int64_t position) {
  const int64_t length = given.size() / pattern_.batch, place = position % length;
  const int64_t entries = pattern_.entries / pattern_.batch;
  const int64_t value = fetch_index(operation_, given, position);
  const auto reject = [&](const auto&... cause) {
    fail(ErrorCode::value, operation_.name, "ptr[",
         pattern_.batch > 1 ? text(position / length, ", ") : "", place, "] is ", value, ", ",
         cause...);
  };
  if (place == 0 && value != 0) reject("but ptr must start at 0");
  if (value > entries) reject("past the end of the ", entries, " entries");
  const int64_t previous = place > 0 ? fetch_index(operation_, given, position - 1) : 0;
  if (value < previous) reject("less than the ", previous, " before it");
  reject("but ptr must end at the number of entries, ", entries);
}

void Survey::explain_keys(int64_t position) {
  const std::vector<Key>& keys = pattern_.keys;
  size_t axis = 0;
  int64_t value = 0;
  for (;; ++axis) {
    value = fetch_index(operation_, keys[axis].values, position);
    if (value < 0 || value >= keys[axis].limit || axis + 1 == keys.size()) break;
  }
  const int64_t length = pattern_.entries / pattern_.batch;
  const std::string outer = keys.size() > 1      ? text(axis, ", ")
                            : pattern_.batch > 1 ? text(position / length, ", ")
                                                 : "";
  fail(ErrorCode::value, operation_.name, pattern_.key_name, "[", outer, position % length, "] is ",
       value, ", but must be ", value < 0 ? "at least 0" : text("less than ", keys[axis].limit));
}

bool Survey::defer() {
  if constexpr (gpu::built) {
    deferred_ = operation_.device.type != DeviceType::cpu && operation_.can_read();
    if (deferred_) gpu::set_bookmark(gpu::queue_of(operation_));
  }
  return deferred_;
}

std::optional<Findings> Survey::verify(bool coalesced) {
  Findings found{};
  if (!deferred_) {
    if (!operation_.can_read()) return std::nullopt;
    operation_.read(&found, findings, sizeof(found));
  } else if constexpr (gpu::built) {
    gpu::copy_from_bookmark(gpu::queue_of(operation_), &found, findings, sizeof(found));
  }
  if (pattern_.ptr && found.bad_pointer != 0)
    explain_pointers(*pattern_.ptr, static_cast<int64_t>(~found.bad_pointer));
  if (found.bad_key != 0) explain_keys(static_cast<int64_t>(~found.bad_key));
  if (coalesced && found.unsorted != 0) {
    fail(ErrorCode::not_coalesced, operation_.name, "the pattern is not coalesced: entry ",
         ~found.unsorted, " does not come after the one before it");
  }
  return found;
}

int64_t fetch_index(Operation& operation, const View& array, int64_t position) {
  return with_index_type(array.dtype, [&](auto value) -> int64_t {
    operation.read(&value, address_of(array, position), sizeof(value));
    return value;
  });
}

View expand_pointers(Operation& operation, const View& ptr, int64_t entries) {
  View index = operation.take(index_type_for(ptr.size()), {entries});
  if (entries > 0) operation.run(ExpandPointersTask{ptr, index});
  return index;
}

View sort_entries(Operation& operation, std::span<const Key> keys, int64_t largest_key,
                  uint64_t* heads) {
  const int64_t entries = keys[0].values.size();
  const auto top_of = [&](const Key& key) {
    return std::max<int64_t>(std::min(key.limit - 1, largest_key), 1);
  };
  int64_t most = entries;
  for (const Key& key : keys) most = std::max(most, top_of(key));
  const auto take = [&] { return operation.take(index_type_for(most), {entries}); };
  View sorted = take(), spare_keys = take(), spare_order = take(), order = take();

  // One stable sort for each key, so that no product of the sizes is ever formed.
  operation.run(TakeKeysTask{{}, {}, order});
  for (size_t i = keys.size(); i-- > 0;) {
    operation.run(TakeKeysTask{keys[i].values, i + 1 == keys.size() ? View() : order, sorted});
    operation.run(SortTask{sorted, order, spare_keys, spare_order, bits_of(top_of(keys[i]))});
  }

  operation.clear(heads, head_words(entries) * sizeof(uint64_t));
  for (size_t i = 0; i < keys.size(); ++i) {
    if (i > 0) operation.run(TakeKeysTask{keys[i].values, order, sorted});
    const Key key{sorted, largest<int64_t>};
    operation.run(MarkKeysTask{{&key, 1}, false, heads, nullptr});
  }
  return order;
}

}  // namespace onepass
