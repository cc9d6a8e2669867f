#include "ops/grouping.h"

#include "ops/segments.h"

namespace onepass {
namespace {

// Entries out of order are either sorted and then reached at random, or added up in a table, which
// is quicker while it fits the last cache and its rows are no wider than a few numbers.
struct TableLimits {
  int64_t slots;
  int64_t width;
  // Up to this many values, the table is quicker than finding out that the entries are in order.
  int64_t small;
};
constexpr TableLimits cpu_table{4 << 20, 2, 0};
constexpr TableLimits gpu_table{5 << 20, 1 << 10, 1 << 20};
// With more entries, the table's 64-bit sums would have too few bits for each.
constexpr int64_t most_table_entries = 1 << 28;

const TableLimits& limits_of(const Operation& operation) {
  return operation.device.type == DeviceType::cpu ? cpu_table : gpu_table;
}

// The most segments that a table is used for. Its memory grows no faster than the entries.
int64_t table_capacity(const Operation& operation, int64_t entries, int64_t width,
                       DType precision) {
  const TableLimits& limits = limits_of(operation);
  if (precision == DType::float64 || width > limits.width || entries > most_table_entries)
    return -1;
  return std::min(limits.slots / std::max<int64_t>(width, 1), 4 * entries);
}

// The keys that tell the groups of a pattern whose order does not.
std::vector<Key> grouping_keys(Operation& operation, const Pattern& pattern) {
  std::vector<Key> keys;
  std::ranges::copy_if(pattern.keys, std::back_inserter(keys), &Key::groups);
  if (pattern.batch > 1) {
    const Key columns = keys[0];
    const int64_t limit = pattern.batch * columns.limit;
    keys[0] = {operation.take(index_type_for(limit), {pattern.entries}), limit};
    operation.run(TakeKeysTask{
        columns.values, {}, keys[0].values, {pattern.entries / pattern.batch, columns.limit}});
  }
  return keys;
}

// Segments that were made for one use may lack what another needs.
Arrangement from_segments(Operation& operation, const Segments& segments, int64_t capacity) {
  Arrangement result = load_segments(operation.name, segments);
  Grouping& grouping = result.grouping;
  if (grouping.heads == nullptr && grouping.count > capacity) {
    grouping.heads = operation.take<uint64_t>(head_words(segments.entries));
    const Key key{grouping.index, grouping.count};
    grouping.order = sort_entries(operation, {&key, 1}, key.limit, grouping.heads);
  }
  return result;
}

}  // namespace

Arrangement arrange(Operation& operation, const Pattern& pattern, const std::optional<Use>& use) {
  const int64_t entries = pattern.entries;
  const int64_t capacity =
      use ? table_capacity(operation, entries, use->width, use->precision) : -1;
  if (pattern.prebuilt != nullptr) return from_segments(operation, *pattern.prebuilt, capacity);
  Arrangement result{.numbered = !pattern.sparse, .needs_order = pattern.sparse};
  Grouping& grouping = result.grouping;
  const bool by_index = !pattern.ptr && !pattern.sparse;
  const bool small = by_index && use && pattern.count && *pattern.count <= capacity &&
                     entries * use->width <= limits_of(operation).small;
  // Under graph capture, the earlier call has not read its check either.
  const bool trusted =
      pattern.trusted && operation.device.type != DeviceType::cpu && operation.can_read();
  grouping.count = pattern.count.value_or(largest<int64_t>);
  if (by_index) grouping.index = pattern.keys[0].values;
  result.in_order = !small && pattern.in_order;
  if (small && trusted) return result;

  Survey survey(operation, pattern);
  // Whether the method is known without the findings.
  const bool decided = by_index ? small : pattern.in_order;
  if (decided && !trusted && use && use->defers && survey.defer()) result.deferred.emplace(survey);
  const auto found =
      decided && (trusted || result.deferred) ? Findings{} : survey.verify(pattern.sparse);
  result.findings = survey.findings;
  result.unread = !found;
  const int64_t largest_key = found ? static_cast<int64_t>(found->largest_key) : largest<int64_t>;
  if (by_index) {
    if (found && !pattern.count) grouping.count = entries > 0 ? largest_key + 1 : 0;
    if (!found || found->unsorted != 0) result.in_order = false;
  }
  if (result.in_order || entries == 0) {
    result.in_order = true;
    grouping.heads = survey.heads;
    if (!pattern.sparse && pattern.ptr && (!use || use->numbered))
      grouping.index = expand_pointers(operation, survey.ptr, entries);
    return result;
  }

  const std::vector<Key> keys = grouping_keys(operation, pattern);
  if (pattern.sparse && keys.size() == 1) {
    grouping.index = keys[0].values;
    grouping.count = keys[0].limit;
  }
  if (grouping.count <= capacity) return result;
  grouping.heads = survey.heads;
  grouping.order =
      sort_entries(operation, keys, pattern.batch > 1 ? keys[0].limit : largest_key, survey.heads);
  return result;
}

void run_arranged(Operation& operation, Arrangement& arrangement, SegmentTask task) {
  task.grouping = arrangement.grouping;
  if (arrangement.unread || arrangement.deferred)
    task.guard = {arrangement.findings, arrangement.needs_order};
  const int64_t capacity = table_capacity(operation, task.count, task.width(), task.precision);
  const bool has_table = !arrangement.in_order && task.grouping.index.data != nullptr;
  // A dry call cannot know the order or the number of segments, so it takes room for both methods.
  if (operation.dry && has_table && capacity >= 0) {
    TableTask table{task};
    table.grouping.count = std::min(table.grouping.count, capacity);
    operation.run(table);
  }
  if (!operation.dry && has_table && task.grouping.count <= capacity) {
    operation.run(TableTask{task});
  } else {
    operation.run(task);
  }
  if (arrangement.deferred) arrangement.deferred->verify(arrangement.needs_order);
  if constexpr (gpu::built) {
    if (arrangement.unread && operation.device.type != DeviceType::cpu)
      gpu::run(operation, SpoilTask{task.guard, task.out.all});
  }
}

}  // namespace onepass
