#include <deque>
#include <map>
#include <set>

#include "harness.h"

namespace onepass::test {
namespace {

constexpr DType index_types[] = {DType::int32, DType::int64};

// `groups` has a label for each entry.
template <class Label>
Values reference(const Values& values, const std::vector<Label>& groups) {
  Values result(values.size());
  if (groups.empty()) return result;
  const size_t width = values.size() / groups.size();
  std::map<Label, std::vector<size_t>> members;
  for (size_t entry = 0; entry < groups.size(); ++entry) members[groups[entry]].push_back(entry);
  for (const auto& [label, entries] : members) {
    for (size_t column = 0; column < width; ++column) {
      Values group;
      for (const size_t entry : entries) group.push_back(values[entry * width + column]);
      const double top = std::ranges::max(group);
      for (double& value : group) value -= top;
      const double total = logsumexp_of(group);
      for (size_t i = 0; i < group.size(); ++i)
        result[entries[i] * width + column] = std::exp(group[i] - total);
    }
  }
  return result;
}

void expect_softmax(const Array& out, const Values& expected) {
  const bool wide = out.view.dtype == DType::float64;
  expect_near(out, expected,
              {.ulps = 0.5, .relative = wide ? 2e-14 : 4e-6, .absolute = wide ? 1e-300 : 2e-38});
}

Array index_array(const Values& values, Layout layout = Layout::dense) {
  return {pick(index_types), {std::ssize(values)}, values, layout};
}

// Empty groups, groups of one, heavy tails and hubs, by turns.
Values random_pointers(int64_t entries, int kind) {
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

Values index_for(const Values& ptr) {
  Values index;
  for (size_t i = 1; i < ptr.size(); ++i)
    index.resize(static_cast<size_t>(ptr[i]), static_cast<double>(i - 1));
  return index;
}

void check_segments(const Dims& shape, int kind, DType dtype, Layout layout) {
  INFO(text(dtype, shape, ", groups of kind ", kind, ", layout ", static_cast<int>(layout)));
  const Values ptr = random_pointers(shape[0], kind);
  Values index = index_for(ptr);
  Values numbers = random_values(View(nullptr, dtype, shape).size());
  for (size_t i = 0; i < numbers.size(); i += 37) numbers[i] = -inf;
  if (!numbers.empty() && random_int(0, 3) == 0)
    numbers[random_int(0, std::ssize(numbers) - 1)] = pick(std::array{inf, nan});
  const Array values(dtype, shape, numbers, layout);
  const Array by_ptr(dtype, shape, layout);
  segment_softmax(values, ByPtr{index_array(ptr, layout)}, by_ptr);
  expect_softmax(by_ptr, reference(values.values, index));

  if (random_int(0, 3) > 0) std::ranges::shuffle(index, generator());
  segment_softmax(values, ByIndex{index_array(index, layout)}, values);
  expect_softmax(values, reference(values.values, index));
}

TEST_CASE("segment_softmax: every length from 0 to 1100") {
  on_each_backend([] {
    for (int length = 0; length <= 1100; ++length)
      check_segments({length}, length, pick(float_types), Layout::dense);
  });
}

TEST_CASE("segment_softmax: groups of every kind, across tiles, with several heads") {
  const Dims shapes[] = {{70001},      {8192},     {9000, 2}, {6000, 3},    {4096, 8},
                         {1500, 3, 3}, {9000, 16}, {700, 17}, {300, 2, 70}, {5, 0}};
  on_each_backend([&] {
    for (const Dims& shape : shapes) {
      for (int kind = 0; kind < 7; ++kind)
        check_segments(shape, kind, pick(float_types), pick(layouts));
    }
  });
}

TEST_CASE("segment_softmax: known answers") {
  on_each_backend([] {
    const Array out(DType::float32, {3});
    segment_softmax(Array(DType::float32, {3}, {90, -200, -201}), ByIndex{index_array({0, 1, 1})},
                    out);
    expect_near(out, {1, 0.731059, 0.268941}, {.absolute = 1e-6});
    const Array far(DType::int64, {3}, {0x1p60, 5, 0x1p60});
    segment_softmax(Array(DType::float32, {3}, {-1e9, -inf, -1e9}), ByIndex{far}, out);
    expect_same(out.read(), {0.5, nan, 0.5});

    const Array zeros(DType::float16, {5000}, Values(5000));
    segment_softmax(zeros, ByPtr{index_array({0, 5000})}, zeros);
    expect_near(zeros, Values(5000, 0.0002), {});
  });
}

TEST_CASE("segment_softmax: the same bits on any number of threads") {
  on_each_backend([] {
    const int threads = num_threads();
    Values index = index_for(random_pointers(300000, 4));
    std::ranges::shuffle(index, generator());
    const Array groups = index_array(index);
    const Array values(DType::float32, {300000}, random_values(300000));
    const Array one(DType::float32, {300000}), many(DType::float32, {300000});
    set_num_threads(1);
    segment_softmax(values, ByIndex{groups}, one);
    set_num_threads(3);
    segment_softmax(values, ByIndex{groups}, many);
    set_num_threads(threads);
    expect_same(many.read(), one.read());
    expect_softmax(many, reference(values.values, index));
  });
}

TEST_CASE("sparse_softmax: COO of any rank on any axis, and CSR on both") {
  on_each_backend([] {
    for (int round = 0; round < 40; ++round) {
      Dims shape;
      while (shape.size() < (round % 2 == 0 ? 2 : round / 2 % 4 + 1))
        shape.push_back(random_int(1, 90));
      std::set<Values> unique;
      for (int64_t i = round < 4 ? 0 : random_int(1, 6000); i > 0; --i) {
        Values point;
        for (const int64_t extent : shape)
          point.push_back(static_cast<double>(random_int(0, extent - 1)));
        unique.insert(point);
      }
      const int64_t count = std::ssize(unique);
      std::deque<Array> arrays;
      std::vector<View> coordinates;
      for (int axis = 0; axis < shape.size(); ++axis) {
        Values along;
        for (const Values& point : unique) along.push_back(point[axis]);
        coordinates.push_back(
            arrays.emplace_back(pick(index_types), Dims{count}, along, pick(layouts)));
      }
      const Array values(pick(float_types), {count}, random_values(count));
      for (int axis = 0; axis < shape.size(); ++axis) {
        INFO(text(shape, " along ", axis));
        std::vector<Values> groups(unique.begin(), unique.end());
        for (Values& point : groups) point[axis] = 0;
        const Array out(values.view.dtype, {count});
        sparse_softmax(values, Coo{shape, coordinates}, axis, out);
        expect_softmax(out, reference(values.values, groups));
        if (shape.size() != 2) continue;

        Values ptr(shape[0] + 1);
        for (size_t row = 0; row < ptr.size(); ++row) {
          ptr[row] = static_cast<double>(
              std::ranges::lower_bound(arrays[0].values, static_cast<double>(row)) -
              arrays[0].values.begin());
        }
        const Array csr_out(values.view.dtype, {count});
        sparse_softmax(values, Csr{shape, index_array(ptr), coordinates[1]}, axis - 2, csr_out);
        expect_same(csr_out.read(), out.read());
      }
    }
  });
}

TEST_CASE("sparse_softmax: an empty row, and a shape whose product passes 2^63") {
  on_each_backend([] {
    const Array values(DType::float32, {3}, {0, 0, 7});
    const Array out(DType::float32, {3});
    sparse_softmax(values, Csr{{3, 3}, index_array({0, 2, 2, 3}), index_array({0, 2, 1})}, -1, out);
    expect_near(out, {0.5, 0.5, 1}, {});

    const int64_t huge = int64_t{1} << 40;
    const Array i(DType::int64, {3}, {0, 0x1p39, 0x1p39}),
        j(DType::int64, {3}, {0x1p33, 0x1p33, 0x1p34});
    const View coordinates[] = {i, j, j};
    const Array zeros(DType::float32, {3}, {0, 0, 0});
    sparse_softmax(zeros, Coo{{huge, huge, huge}, coordinates}, 0, out);
    expect_near(out, {0.5, 0.5, 1}, {});
  });
}

TEST_CASE("sparse: a bad pointer or index is named, and nothing is written") {
  on_each_backend([] {
    const Array values(DType::float32, {3}, {1, 2, 3});
    const Array out(DType::float32, {3});
    const auto bad_ptr = [&](const Values& ptr, const char* message) {
      expect_error(ErrorCode::value, text("segment_softmax: ", message),
                   [&] { segment_softmax(values, ByPtr{index_array(ptr)}, out); });
    };
    bad_ptr({1, 3}, "ptr[0] is 1, but ptr must start at 0");
    bad_ptr({0, 2, 1, 3}, "ptr[2] is 1, less than the 2 before it");
    bad_ptr({0, -1, 3}, "ptr[1] is -1, less than the 0 before it");
    bad_ptr({0, 2e9, 3}, "ptr[1] is 2000000000, past the end of the 3 entries");
    bad_ptr({0, 2}, "ptr[1] is 2, but ptr must end at the number of entries, 3");
    bad_ptr({}, "ptr is empty");
    expect_error(ErrorCode::value, "segment_softmax: index[1] is -1, but must be at least 0",
                 [&] { segment_softmax(values, ByIndex{index_array({0, -1, -2})}, out); });
    expect_error(ErrorCode::value, "segment_softmax: index[2] is 4, but must be less than 4",
                 [&] { segment_softmax(values, ByIndex{index_array({0, 3, 4}), 4}, out); });

    const Array rows = index_array({0, 1, 1}), beyond = index_array({0, 1, 5}),
                twice = index_array({0, 1, 1});
    expect_error(
        ErrorCode::value, "sparse_softmax: coordinates[1, 2] is 5, but must be less than 5",
        [&] { sparse_softmax(values, Coo{{2, 5}, std::array{rows.view, beyond.view}}, 1, out); });
    expect_error(
        ErrorCode::not_coalesced, "sparse_softmax: the pattern is not coalesced: entry 2",
        [&] { sparse_softmax(values, Coo{{2, 5}, std::array{rows.view, twice.view}}, 1, out); });
    expect_error(
        ErrorCode::not_coalesced, "sparse_softmax: the pattern is not coalesced: entry 2",
        [&] { sparse_softmax(values, Csr{{2, 5}, index_array({0, 1, 3}), twice}, 1, out); });
    expect_same(out.read(), out.values);

    Values index(200000);
    index[150001] = index[199999] = -7;
    const Array many(DType::float32, {200000}, index);
    expect_error(ErrorCode::value, "segment_softmax: index[150001] is -7",
                 [&] { segment_softmax(many, ByIndex{index_array(index)}, many); });
  });
}

}  // namespace
}  // namespace onepass::test
