#include "ops/pattern.h"

namespace onepass {
namespace {

class Checker {
 public:
  Checker(Arguments& arguments, std::optional<int64_t> entries)
      : arguments_(arguments), entries_(entries) {}

  Pattern operator()(const ByPtr& groups) {
    check_ptr(groups.ptr);
    const int64_t count = groups.ptr.size() - 1;
    if (groups.num_segments && count != *groups.num_segments) {
      arguments_.reject("ptr has length ", count + 1, ", but needs one more than the ",
                        *groups.num_segments, " segments");
    }
    pattern_.count = count;
    pattern_.trusted = groups.trusted;
    return finish();
  }

  Pattern operator()(const ByIndex& groups) {
    const int64_t limit = groups.num_segments.value_or(largest<int64_t>);
    if (limit < 0) arguments_.reject("num_segments must not be negative, got ", limit);
    add_key("index", groups.index, limit);
    pattern_.count = groups.num_segments;
    pattern_.trusted = groups.trusted;
    return finish();
  }

  Pattern operator()(const Along<Coo>& groups) {
    const auto& [shape, coordinates] = groups.pattern;
    const int axis = check_axis(shape, groups.axis);
    if (std::ssize(coordinates) != shape.size()) {
      arguments_.reject("shape ", shape, " needs ", shape.size(), " arrays of coordinates, got ",
                        coordinates.size());
    }
    pattern_.keys.reserve(coordinates.size());
    for (int i = 0; i < shape.size(); ++i) add_key("coordinates", coordinates[i], shape[i]);
    pattern_.keys[axis].groups = false;
    return finish();
  }

  Pattern operator()(const Along<Csr>& groups) {
    const auto& [shape, ptr, columns] = groups.pattern;
    const int rows = shape.size() - 2;
    if (rows < 0) arguments_.reject("a CSR shape has two axes or more, got ", shape);
    const int axis = check_axis(shape, groups.axis);
    if (axis < rows) {
      arguments_.reject("axis ", groups.axis, " is a batch axis of shape ", shape,
                        "; it must be one of the last two");
    }
    int64_t& batch = pattern_.batch;
    int64_t product = 0;
    for (int i = 0; i < rows; ++i) {
      if (__builtin_mul_overflow(batch, shape[i], &batch) ||
          __builtin_mul_overflow(batch, shape.back(), &product)) {
        arguments_.reject("shape ", shape, " has more than 2^63 columns in all");
      }
    }
    arguments_.indices("ptr", ptr);
    if (batch == 1) check_ptr(ptr);
    if (batch == 0 ? ptr.size() != 0
                   : ptr.size() % batch != 0 || ptr.size() / batch - 1 != shape[rows]) {
      arguments_.reject("ptr has length ", ptr.size(), ", but needs one more than the ",
                        shape[rows], " rows",
                        rows > 0 ? text(" for each of ", batch, " matrices") : "");
    }
    add_key("columns", columns, shape.back());
    if (batch == 0 ? columns.size() != 0 : columns.size() % batch != 0)
      arguments_.reject(batch, " matrices cannot share ", columns.size(), " entries equally");
    if (batch > 0) pattern_.ptr = merged(ptr);
    pattern_.keys[0].groups = axis == rows;
    return finish();
  }

  Pattern operator()(const Segments& groups) {
    arguments_.bytes("segments", groups.storage);
    check_entries("segments", groups.entries);
    pattern_.count = groups.count;
    pattern_.prebuilt = &groups;
    return finish();
  }

 private:
  void check_entries(const char* name, int64_t length) {
    if (length != entries_.value_or(length))
      arguments_.reject(name, " has length ", length, ", but values has ", entries_.value_or(0),
                        " entries");
    entries_ = length;
  }

  void add_key(const char* name, const View& key, int64_t limit) {
    arguments_.indices(name, key);
    check_entries(name, key.size());
    pattern_.keys.push_back({merged(key), limit});
    pattern_.key_name = name;
  }

  void check_ptr(const View& ptr) {
    arguments_.indices("ptr", ptr);
    if (ptr.size() == 0) arguments_.reject("ptr is empty, but must start at 0");
    pattern_.ptr = merged(ptr);
  }

  int check_axis(const Dims& shape, int64_t given) {
    if (std::ranges::any_of(shape, [](int64_t extent) { return extent < 0; }))
      arguments_.reject("shape must not be negative, got ", shape);
    const int axis = normalize_axis(arguments_.function, given, shape);
    pattern_.sparse = true;
    pattern_.in_order = axis == shape.size() - 1;
    return axis;
  }

  Pattern finish() {
    pattern_.entries = entries_.value_or(0);
    return std::move(pattern_);
  }

  Arguments& arguments_;
  std::optional<int64_t> entries_;
  Pattern pattern_;
};

}  // namespace

Pattern check_groups(Arguments& arguments, const Groups& groups, std::optional<int64_t> entries) {
  return std::visit(Checker(arguments, entries), groups);
}

}  // namespace onepass
