// The reference for functions within groups, and random groups.
#pragma once

#include <map>

#include "harness.h"

namespace onepass::test {

inline constexpr DType index_types[] = {DType::int32, DType::int64};

// Calls visit(label, column, places) for each group's elements in each of `width` columns.
template <class Label, class Visit>
void for_each_group(const std::vector<Label>& labels, size_t width, const Visit& visit) {
  std::map<Label, std::vector<size_t>> members;
  for (size_t entry = 0; entry < labels.size(); ++entry)
    members[labels[entry]].push_back(entry * width);
  for (auto& [label, places] : members) {
    for (size_t column = 0; column < width; ++column) {
      visit(label, column, places);
      for (size_t& place : places) ++place;
    }
  }
}

inline Values values_at(const Values& values, const std::vector<size_t>& places) {
  Values result(places.size());
  for (size_t i = 0; i < places.size(); ++i) result[i] = values[places[i]];
  return result;
}

template <class Label>
Values log_softmax_in(const Values& values, const std::vector<Label>& labels) {
  Values result(values.size());
  if (labels.empty()) return result;
  for_each_group(labels, values.size() / labels.size(), [&](auto&, size_t, const auto& places) {
    Values group = values_at(values, places);
    const double top = std::ranges::max(group);
    for (double& value : group) value -= top;
    const double total = logsumexp_of(group);
    for (size_t i = 0; i < group.size(); ++i) result[places[i]] = group[i] - total;
  });
  return result;
}

inline Values exp_of(Values values) {
  for (double& value : values) value = std::exp(value);
  return values;
}

// `size` is that of the terms whose rounding the result may carry.
inline void expect_within(const Array& out, const Values& expected, double size = 0) {
  const bool wide = out.view.dtype == DType::float64;
  const double unit = wide ? 2e-14 : 4e-6;
  expect_near(out, expected,
              {.ulps = 0.5, .relative = unit, .absolute = unit * size + (wide ? 1e-300 : 2e-38)});
}

inline Array index_array(const Values& values, Layout layout = Layout::dense) {
  return {pick(index_types), {std::ssize(values)}, values, layout};
}

// Empty groups, groups of one, heavy tails and hubs, by turns.
inline Values random_pointers(int64_t entries, int kind) {
  Values ptr{0};
  for (int64_t next = 0; next < entries; ptr.push_back(static_cast<double>(next))) {
    const int64_t lengths[] = {1,
                               random_int(0, 20),
                               random_int(0, 9) == 0 ? 3 : 0,
                               entries / random_int(1, entries),
                               random_int(0, 30) == 0 ? entries / 2 + 1 : 2,
                               64 * random_int(0, 64),
                               entries};
    next = std::min(entries, next + lengths[kind % std::size(lengths)]);
  }
  return ptr;
}

inline Values index_for(const Values& ptr) {
  Values index;
  for (size_t i = 1; i < ptr.size(); ++i)
    index.resize(static_cast<size_t>(ptr[i]), static_cast<double>(i - 1));
  return index;
}

}  // namespace onepass::test
