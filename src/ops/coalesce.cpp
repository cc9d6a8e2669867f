// coalesce and match_entries: both sort entries by their coordinates, and sum the equal ones.
#include "ops/sparse.h"
#include "ops/survey.h"

namespace onepass {
namespace {

template <class Layout>
Pattern check_pattern(Arguments& arguments, const Layout& layout, std::optional<int64_t> entries) {
  return check_groups(arguments, Along<Layout>{layout, -1}, entries);
}

void check_same_shape(const Arguments& arguments, const char* name, const Dims& shape,
                      const Dims& wanted) {
  if (shape != wanted) arguments.reject(name, " must have shape ", wanted, ", got ", shape);
}

std::vector<View> arrays_of(const Pattern& pattern) {
  std::vector<View> arrays;
  if (pattern.ptr) arrays.push_back(*pattern.ptr);
  for (const Key& key : pattern.keys) arrays.push_back(key.values);
  return arrays;
}

Survey verified(Operation& operation, const Pattern& pattern, bool coalesced) {
  if (!operation.dry && !operation.can_read())
    fail(ErrorCode::value, operation.name, "this must wait, and cannot while a graph is captured");
  Survey survey(operation, pattern);
  survey.verify(coalesced);
  return survey;
}

// Checks a pattern's arrays, and returns its coordinates. A batch's rows are counted through.
std::vector<Key> coordinates_of(Operation& operation, const Pattern& pattern, bool coalesced) {
  const Survey survey = verified(operation, pattern, coalesced);
  if (!pattern.ptr) return pattern.keys;
  return {{expand_pointers(operation, survey.ptr, pattern.entries), survey.ptr.size()},
          pattern.keys[0]};
}

View rows_of(View view, int64_t first, int64_t count) {
  if (count > 0 && view.data != nullptr) view.data += first * view.byte_strides[0];
  view.shape[0] = count;
  return view;
}

void sum_groups(Operation& operation, const View& values, const Grouping& grouping,
                const View& out) {
  if (out.size() == 0) return;
  SegmentTask task = plan_segments(Reduction::sum, values, nullptr, out);
  task.grouping = grouping;
  operation.run(task);
}

void check_writable(const Arguments& arguments, const View& values, const Pattern& pattern,
                    const Pattern& coalesced, const View& out) {
  std::vector<View> others = arrays_of(pattern), written = arrays_of(coalesced);
  for (size_t i = 0; i < written.size(); ++i) {
    if (written[i].dtype < others[i].dtype)
      fail(ErrorCode::type, arguments.function,
           "the coalesced pattern must be int64, as the given one is");
  }
  others.push_back(values);
  written.push_back(out);
  for (const View& array : written) {
    const auto overlaps = [&](const View& other) { return may_overlap(array, other); };
    if (overlaps_itself(array) || std::ranges::any_of(others, overlaps))
      arguments.reject("each result must have memory of its own");
    others.push_back(array);
  }
}

template <class Layout>
int64_t coalesce_layout(const View& values, const Layout& given, const Layout& result,
                        const View& out, const Context& context) {
  Arguments arguments = check_values("coalesce", "values", values);
  const int64_t entries = values.shape[0];
  const Pattern pattern = check_pattern(arguments, given, entries);
  check_same_shape(arguments, "the coalesced pattern", result.shape, given.shape);
  const Pattern coalesced = check_pattern(arguments, result, entries);
  arguments.floats("out", out);
  arguments.result(out, values.shape);
  check_writable(arguments, values, pattern, coalesced, out);

  int64_t count = entries;
  execute(arguments, context, [&](Operation& operation) {
    const std::vector<Key> keys = coordinates_of(operation, pattern, false);
    View before;
    if (entries > 0) {
      Grouping grouping{operation.take<uint64_t>(head_words(entries)), {}, {}};
      grouping.order = sort_entries(operation, keys, largest<int64_t>, grouping.heads);
      const auto take = [&] { return operation.take(grouping.order.dtype, {entries + 1}); };
      const View firsts = take();
      before = take();
      grouping.index = take();
      // Only each group's first entry gets a rank, but a GPU reads those of the others too.
      operation.clear(grouping.index.data, grouping.index.size() * size_of(grouping.index.dtype));
      operation.run(RankGroupsTask{grouping.heads, grouping.order, before, firsts, grouping.index});
      if (!operation.dry) count = fetch_index(operation, before, entries);
      if (pattern.batch > 1 && count < entries)
        arguments.reject("a batch of matrices cannot have duplicate entries");
      grouping.count = count;
      sum_groups(operation, values, grouping, rows_of(out, 0, count));
      for (size_t i = 0; i < pattern.keys.size(); ++i) {
        operation.run(TakeKeysTask{pattern.keys[i].values, firsts,
                                   rows_of(coalesced.keys[i].values, 0, count)});
      }
    }
    // Sorting leaves each row where it was.
    if (pattern.ptr)
      operation.run(
          TakeKeysTask{pattern.batch > 1 ? View() : before, *pattern.ptr, *coalesced.ptr});
  });
  return count;
}

// The wanted entries go first, with zeros. Each then leads its group, and gets the group's sum.
template <class Layout>
void match_layout(const View& values, const Layout& given, const Layout& result, const View& out,
                  const Context& context) {
  Arguments arguments = check_values("match_entries", "values", values);
  const Pattern pattern = check_pattern(arguments, given, values.shape[0]);
  check_same_shape(arguments, "the wanted pattern", result.shape, given.shape);
  const Pattern wanted = check_pattern(arguments, result, std::nullopt);
  arguments.floats("out", out);
  arguments.result(out, with_rows(values.shape, wanted.entries));

  execute(arguments, context, [&](Operation& operation) {
    const std::vector<Key> first = coordinates_of(operation, wanted, true);
    const std::vector<Key> second = coordinates_of(operation, pattern, false);
    if (out.size() == 0) return;
    if (pattern.entries == 0) return fill(operation, 0, out);
    const int64_t entries = wanted.entries + pattern.entries;
    const auto front = [&](const View& both) { return rows_of(both, 0, wanted.entries); };
    const auto back = [&](const View& both) {
      return rows_of(both, wanted.entries, pattern.entries);
    };
    std::vector<Key> keys = first;
    for (size_t i = 0; i < keys.size(); ++i) {
      keys[i].values = operation.take(index_type_for(keys[i].limit), {entries});
      operation.run(TakeKeysTask{first[i].values, {}, front(keys[i].values)});
      operation.run(TakeKeysTask{second[i].values, {}, back(keys[i].values)});
    }
    const View both = operation.take(values.dtype, with_rows(values.shape, entries));
    fill(operation, 0, front(both));
    convert(operation, values, back(both));

    Grouping grouping{operation.take<uint64_t>(head_words(entries)),
                      {},
                      operation.take(index_type_for(entries), {entries}),
                      wanted.entries};
    grouping.order = sort_entries(operation, keys, largest<int64_t>, grouping.heads);
    operation.run(TakeKeysTask{{}, {}, grouping.index});
    sum_groups(operation, both, grouping, out);
  });
}

}  // namespace

void check_coalesced(const char* function, const Groups& groups, int64_t entries,
                     const Context& context) {
  Arguments arguments(function);
  const Pattern pattern = check_groups(arguments, groups, entries);
  execute(arguments, context, [&](Operation& operation) { verified(operation, pattern, true); });
}

int64_t coalesce(const View& values, const Coo& pattern, const Coo& coalesced, const View& out,
                 const Context& context) {
  return coalesce_layout(values, pattern, coalesced, out, context);
}

int64_t coalesce(const View& values, const Csr& pattern, const Csr& coalesced, const View& out,
                 const Context& context) {
  return coalesce_layout(values, pattern, coalesced, out, context);
}

void match_entries(const View& values, const Coo& pattern, const Coo& wanted, const View& out,
                   const Context& context) {
  match_layout(values, pattern, wanted, out, context);
}

void match_entries(const View& values, const Csr& pattern, const Csr& wanted, const View& out,
                   const Context& context) {
  match_layout(values, pattern, wanted, out, context);
}

}  // namespace onepass
