#include "onepass/sparse.hpp"

#include "ops/grouping.h"

namespace onepass {
namespace {

Arguments check_values(const char* function, const View& values) {
  Arguments arguments(function);
  arguments.floats("values", values);
  if (values.rank() == 0) arguments.reject("values must have shape (entries, ...), got ()");
  return arguments;
}

void check_out(Arguments& arguments, const View& values, const View& out) {
  arguments.floats("out", out);
  arguments.result(out, values.shape);
}

Key check_key(Arguments& arguments, const char* name, const View& key, int64_t limit,
              const View& values) {
  arguments.indices(name, key);
  if (key.size() != values.shape[0]) {
    arguments.reject(name, " has length ", key.size(), ", but values has ", values.shape[0],
                     " entries");
  }
  return {merged(key), limit};
}

void check_ptr(Arguments& arguments, const View& ptr, std::optional<int64_t> groups,
               const char* kind) {
  arguments.indices("ptr", ptr);
  if (ptr.size() == 0) arguments.reject("ptr is empty, but must start at 0");
  if (groups && ptr.size() - 1 != *groups) {
    arguments.reject("ptr has length ", ptr.size(), ", but needs one more than the ", *groups, " ",
                     kind);
  }
}

int check_pattern(const Arguments& arguments, const Dims& shape, int64_t axis) {
  if (std::ranges::any_of(shape, [](int64_t extent) { return extent < 0; })) {
    arguments.reject("shape must not be negative, got ", shape);
  }
  return normalize_axis(arguments.function, axis, shape);
}

}  // namespace

void segment_softmax(const View& values, const ByPtr& segments, const View& out,
                     const Context& context) {
  Arguments arguments = check_values("segment_softmax", values);
  check_ptr(arguments, segments.ptr, segments.num_segments, "segments");
  check_out(arguments, values, out);

  execute(arguments, context, [&](Operation& operation) {
    GroupingBuilder groups(operation, values.shape[0]);
    groups.mark_pointers(segments.ptr);
    groups.verify();
    groups.softmax(values, out);
  });
}

void segment_softmax(const View& values, const ByIndex& segments, const View& out,
                     const Context& context) {
  Arguments arguments = check_values("segment_softmax", values);
  const int64_t limit = segments.num_segments.value_or(largest<int64_t>);
  if (limit < 0) arguments.reject("num_segments must not be negative, got ", limit);
  const Key keys[] = {check_key(arguments, "index", segments.index, limit, values)};
  check_out(arguments, values, out);

  execute(arguments, context, [&](Operation& operation) {
    GroupingBuilder groups(operation, values.shape[0]);
    groups.mark_keys(keys, "index", false);
    if (!groups.verify()) groups.sort_by(keys);
    groups.softmax(values, out);
  });
}

void sparse_softmax(const View& values, const Coo& pattern, int64_t axis, const View& out,
                    const Context& context) {
  Arguments arguments = check_values("sparse_softmax", values);
  const int rank = pattern.shape.size();
  const int along = check_pattern(arguments, pattern.shape, axis);
  if (std::ssize(pattern.coordinates) != rank) {
    arguments.reject("shape ", pattern.shape, " needs ", rank, " arrays of coordinates, got ",
                     pattern.coordinates.size());
  }
  std::vector<Key> keys;
  keys.reserve(rank);
  for (int i = 0; i < rank; ++i) {
    keys.push_back(
        check_key(arguments, "coordinates", pattern.coordinates[i], pattern.shape[i], values));
  }
  keys[along].groups = false;
  check_out(arguments, values, out);

  execute(arguments, context, [&](Operation& operation) {
    GroupingBuilder groups(operation, values.shape[0]);
    groups.mark_keys(keys, "coordinates", true);
    groups.verify();
    if (along != rank - 1) groups.sort_by(keys);
    groups.softmax(values, out);
  });
}

void sparse_softmax(const View& values, const Csr& pattern, int64_t axis, const View& out,
                    const Context& context) {
  Arguments arguments = check_values("sparse_softmax", values);
  if (pattern.shape.size() != 2) arguments.reject("a CSR shape has two axes, got ", pattern.shape);
  const int along = check_pattern(arguments, pattern.shape, axis);
  check_ptr(arguments, pattern.ptr, pattern.shape[0], "rows");
  Key keys[] = {check_key(arguments, "columns", pattern.columns, pattern.shape[1], values)};
  keys[0].groups = along == 0;
  check_out(arguments, values, out);

  execute(arguments, context, [&](Operation& operation) {
    GroupingBuilder groups(operation, values.shape[0]);
    groups.mark_pointers(pattern.ptr);
    groups.mark_keys(keys, "columns", true);
    groups.verify();
    if (along == 0) groups.sort_by(keys);
    groups.softmax(values, out);
  });
}

}  // namespace onepass
