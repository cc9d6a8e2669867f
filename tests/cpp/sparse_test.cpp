#include <deque>
#include <set>

#include "groups.h"

namespace onepass::test {
namespace {

using Points = std::vector<Values>;

Points random_points(const Dims& shape, int64_t count) {
  Points points(count);
  for (Values& point : points) {
    for (const int64_t extent : shape)
      point.push_back(static_cast<double>(random_int(0, extent - 1)));
  }
  return points;
}

Points coalesced(const Points& points) {
  const std::set<Values> unique(points.begin(), points.end());
  return {unique.begin(), unique.end()};
}

// The arrays of both layouts. For CSR, the points are in the order of their rows, and each matrix
// of a batch has equally many.
class Pattern {
 public:
  Coo coo;
  Csr csr;
  std::deque<Array> arrays;

  Pattern(const Dims& shape, const Points& points) {
    const DType dtype = DType::int64;
    for (int axis = 0; axis < shape.size(); ++axis) {
      Values along;
      for (const Values& point : points) along.push_back(point[axis]);
      views_.push_back(arrays.emplace_back(axis % 2 == 0 ? dtype : DType::int32,
                                           Dims{std::ssize(points)}, along, pick(layouts)));
    }
    coo = {shape, views_};
    if (shape.size() != 2 && shape.size() != 3) return;
    const int64_t batch = shape.size() == 3 ? shape[0] : 1, rows = shape[shape.size() - 2];
    Values ptr(batch * (rows + 1));
    for (const Values& point : points) {
      const auto first = static_cast<int64_t>(shape.size() == 3 ? point[0] : 0) * (rows + 1);
      for (auto row = static_cast<int64_t>(point.end()[-2]) + 1; row <= rows; ++row)
        ++ptr[first + row];
    }
    csr = {shape, arrays.emplace_back(DType::int32, Dims{std::ssize(ptr)}, ptr), views_.back()};
  }

 private:
  std::vector<View> views_;
};

Points groups_along(Points points, int axis) {
  for (Values& point : points) point[axis] = 0;
  return points;
}

TEST_CASE("sparse_softmax: COO of any rank on any axis, and CSR on both") {
  on_each_backend([] {
    for (int round = 0; round < 40; ++round) {
      Dims shape;
      while (shape.size() < (round % 2 == 0 ? 2 : round / 2 % 4 + 1))
        shape.push_back(random_int(1, 90));
      const Points points = coalesced(random_points(shape, round < 4 ? 0 : random_int(1, 6000)));
      const Pattern pattern(shape, points);
      const Dims size{std::ssize(points), round % 3 + 1};
      const Array values(pick(float_types), size, random_values(size[0] * size[1]));
      for (int axis = 0; axis < shape.size(); ++axis) {
        INFO(text(shape, " along ", axis));
        const Values logs = log_softmax_in(values.values, groups_along(points, axis));
        const Array out(values.view.dtype, size), again(values.view.dtype, size);
        sparse_softmax(values, pattern.coo, axis, out);
        expect_within(out, exp_of(logs));
        segment_log_softmax(values, Segments::along(pattern.coo, axis), again);
        expect_within(again, logs, 1);
        if (shape.size() != 2) continue;
        sparse_softmax(values, pattern.csr, axis - 2, again);
        expect_same(again.read(), out.read());
      }
    }
  });
}

TEST_CASE("sparse_softmax: a batch of CSR matrices on both axes") {
  on_each_backend([] {
    for (const Dims& shape : {Dims{3, 20, 30}, Dims{40, 7, 100000}, Dims{1, 30, 30}}) {
      Points points;
      for (int64_t matrix = 0; matrix < shape[0]; ++matrix) {
        Points own = coalesced(random_points({1, shape[1], shape[2]}, 300));
        own.resize(150);
        for (Values& point : own) point[0] = static_cast<double>(matrix);
        points.insert(points.end(), own.begin(), own.end());
      }
      const Pattern pattern(shape, points);
      const Array values(DType::float32, {std::ssize(points)}, random_values(std::ssize(points))),
          out(DType::float32, {std::ssize(points)});
      for (const int axis : {1, 2}) {
        sparse_log_softmax(values, pattern.csr, axis, out);
        expect_within(out, log_softmax_in(values.values, groups_along(points, axis)), 1);
      }
    }
    const Array values(DType::float32, {4}, Values(4)), columns = index_array({0, 1, 0, 1});
    const auto reject = [&](const Values& ptr, int axis, const char* message) {
      expect_error(ErrorCode::value, text("sparse_softmax: ", message), [&] {
        sparse_softmax(values, Csr{{2, 1, 2}, index_array(ptr), columns}, axis, values);
      });
    };
    reject({0, 1, 0, 2}, 2, "ptr[0, 1] is 1, but ptr must end at the number of entries, 2");
    reject({0, 2, 1, 2}, 2, "ptr[1, 0] is 1, but ptr must start at 0");
    reject({0, 2, 0, 2}, 0, "axis 0 is a batch axis");
  });
}

// Of whole numbers, which any order of addition gets exactly.
std::map<Values, double> sum_by_point(const Points& points, Values& values) {
  std::map<Values, double> sums;
  for (const Values& point : points)
    sums[point] += values.emplace_back(static_cast<double>(random_int(-9, 9)));
  return sums;
}

TEST_CASE("coalesce and match_entries: duplicates in any order, in COO and CSR") {
  on_each_backend([] {
    for (const int64_t count : {0, 1, 63, 5000, 40000}) {
      const Dims shape = count == 5000 ? Dims{9, 2, 50, 7} : Dims{40, count / 20 + 3};
      Points points = random_points(shape, count);
      if (shape.size() == 2) std::ranges::sort(points, {}, [](auto& point) { return point[0]; });
      Values numbers, expected, matched;
      std::map<Values, double> sums = sum_by_point(points, numbers);
      for (const auto& [point, sum] : sums) expected.push_back(sum);
      const Points others = coalesced(random_points(shape, 700));
      for (const Values& point : others) matched.push_back(sums.contains(point) ? sums[point] : 0);
      const Pattern given(shape, points), unique(shape, coalesced(points)), wanted(shape, others);
      const Array values(pick(float_types), {count}, numbers, pick(layouts));

      const auto check = [&](auto layout, size_t first_array) {
        const Pattern result(shape, Points(count, Values(shape.size())));
        const Array out(DType::float32, {count}), found(DType::float32, {std::ssize(others)});
        REQUIRE(coalesce(values, given.*layout, result.*layout, out) == std::ssize(expected));
        const auto expect_start = [](const Array& array, const Values& start) {
          const Values all = array.read();
          expect_same(Values(all.begin(), all.begin() + std::ssize(start)), start);
        };
        expect_start(out, expected);
        for (int i = 0; i < shape.size(); ++i)
          expect_start(result.arrays[first_array + i], unique.arrays[first_array + i].values);
        match_entries(values, given.*layout, wanted.*layout, found);
        expect_within(found, matched);
      };
      check(&Pattern::coo, 0);
      if (shape.size() == 2) check(&Pattern::csr, 1);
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
