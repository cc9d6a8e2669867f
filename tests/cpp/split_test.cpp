// On a GPU, arrays that are made `somewhere` may be streamed through it.
#include <memory>
#include <thread>

#include "harness.h"
#include "onepass/onepass.h"
#include "ops/tiles.h"

namespace onepass::test {
namespace {

enum class Place : uint8_t { device, pageable, pinned };
constexpr Place places[] = {Place::device, Place::pageable, Place::pinned};

template <class... Rest>
Array array_at(Place place, DType dtype, const Dims& shape, const Rest&... rest) {
  std::optional<OnHost> scope;
  if (place != Place::device) scope.emplace(place == Place::pinned);
  return Array(dtype, shape, rest...);
}

int64_t size_of(const Dims& shape) { return View(nullptr, DType::uint8, shape).size(); }

Array random_array(const Dims& shape) {
  return array_at(pick(places), pick(float_types), shape, random_values(size_of(shape)),
                  pick(layouts));
}

Dims random_shape() {
  Dims shape;
  for (int64_t rank = random_int(0, 4), size = 1; shape.size() < rank; size *= shape.back())
    shape.push_back(
        random_int(1, std::clamp<int64_t>(6000 / size, 1, pick(std::array{4, 30, 900}))));
  return shape;
}

// Limits that give a shape some tens of tiles at the most.
Split random_limits(const Dims& shape, SplitReport& report) {
  const int64_t longest = shape.empty() ? 1 : *std::max_element(shape.begin(), shape.end());
  return {.max_bytes = 8 * ceil_div(size_of(shape), random_int(1, 12)),
          .max_dim = random_int(0, 1) * ceil_div(longest, random_int(1, 3)),
          .report = &report};
}

Context through_device(const Split* split) { return {.device = device(), .split = split}; }

// The same values on the device.
Array twin_of(const Array& array) { return {array.view.dtype, array.view.shape, array.values}; }

TEST_CASE("split: tiles obey the limits and cover each element once") {
  generator().seed(6);  // NOLINT(bugprone-random-generator-seed)
  for (int round = 0; round < 300; ++round) {
    const Dims shape = round == 0 ? Dims{7, 7, 7} : random_shape();
    const split::Limits limits =
        round == 0 ? split::Limits{64, 8} : split::Limits{random_int(1, 3000), random_int(1, 500)};
    std::vector<int32_t> counts(size_of(shape));
    const split::Array whole{View(counts.data(), shape)};
    const split::Tiling tiling = split::plan({&whole, 1}, {}, limits);
    for (int64_t index = 0; index < tiling.count(); ++index) {
      const View tile = tiling.cut(whole, index), flat = merged(tile);
      REQUIRE(tile.size() <= limits.elements);
      for (const int64_t extent : tile.shape) REQUIRE(extent <= limits.max_dim);
      for (int64_t i = 0; i < tile.size(); ++i) ++*reinterpret_cast<int32_t*>(address_of(flat, i));
    }
    REQUIRE(std::ranges::count(counts, 1) == std::ssize(counts));
  }
}

TEST_CASE("split: tiles are aligned runs of the largest array, in its order of axes") {
  alignas(256) static const float memory[1] = {};
  const View turned(memory, DType::float32, {1001, 3, 5000}, {1, 1001, 3003}, {});
  const split::Array arrays[] = {{View(memory, DType::float32, turned.shape, {0, 0, 1}, {})},
                                 {turned}};
  const split::Tiling tiling = split::plan(arrays, {}, {.elements = 1 << 20});
  CHECK(tiling.count() == 16);
  for (int64_t index = 0; index < tiling.count(); ++index) {
    const View tile = tiling.cut(arrays[1], index);
    CHECK(is_flat(merged(select_axes(tile, {2, 1, 0}))));
    CHECK(is_aligned(tile.data, 128));
  }
}

TEST_CASE("split: elementwise results have the same bits wherever the arrays lie") {
  on_each_backend([] {
    const Chain chain =
        fuse<2>([](Value a, Value b) { return std::array{tanh(a * b + 1.0), a / b}; });
    for (int round = 0; round < 150; ++round) {
      const Dims shape = random_shape();
      Dims smaller = shape;
      for (int axis = 0; axis < shape.size(); ++axis) {
        if (random_int(0, 2) == 0) smaller[axis] = 1;
      }
      const Array a = random_array(shape), b = random_array(smaller);
      const Array out = random_array(shape), second = random_array(shape);
      const Array whole = twin_of(out), whole_second = twin_of(second);
      const int64_t which = shape.empty() ? 1 : round % 13;
      const auto call = [&](const View& x, const View& y, const View& to, const View& other,
                            const Context& context) {
        constexpr decltype(&add) binaries[] = {add, subtract, multiply, divide, minimum, maximum};
        constexpr decltype(&cast) unaries[] = {exp, log, tanh, sigmoid, copy};
        if (which < 6) return binaries[which](x, y, to, context);
        if (which < 11) return unaries[which - 6](which == 10 ? y : x, to, context);
        which == 11 ? relu(x, 2, to, context) : evaluate(chain, {x, y}, {to, other}, context);
      };
      SplitReport report;
      const Split limits = random_limits(shape, report);
      INFO(text("call ", which, " on ", shape, " and ", smaller));
      call(a, b, out, second, through_device(&limits));
      call(twin_of(a), twin_of(b), whole, whole_second, {});
      expect_same(out.read(), whole.read());
      expect_same(second.read(), whole_second.read());
      CHECK(report.tiles >= out.view.size() * onepass::size_of(out.view.dtype) / limits.max_bytes);
    }
  });
}

TEST_CASE("split: logsumexp agrees within rounding") {
  on_each_backend([] {
    for (int round = 0; round < 120; ++round) {
      const Dims shape = random_shape();
      Dims axes;
      for (int axis = 0; axis < shape.size(); ++axis) {
        if (random_int(0, 1) == 0) axes.push_back(axis);
      }
      Values values = random_values(size_of(shape));
      for (int i = 0; i < 3; ++i)
        values[random_int(0, std::ssize(values) - 1)] = pick(std::array{-inf, -inf, 1.0, inf, nan});
      if (round % 5 == 0) std::fill_n(values.begin(), values.size() / 2, -inf);
      const Array x = array_at(pick(places), pick(float_types), shape, values, pick(layouts));
      const bool weighted = round % 3 == 0;
      Dims reduced = logsumexp_shape(shape, axes, random_int(0, 1) == 0);
      if (weighted) reduced = concatenate({2}, reduced);
      const Array out = array_at(pick(places), DType::float64, reduced, pick(layouts));
      const Array whole(DType::float64, reduced), b = random_array(shape);
      SplitReport report;
      const Split limits = random_limits(shape, report);
      INFO(text(shape, " over ", axes, weighted ? " with weights" : ""));
      if (weighted) {
        weighted_logsumexp(x, b, axes, round % 2 == 0, out, through_device(&limits));
        weighted_logsumexp(twin_of(x), twin_of(b), axes, round % 2 == 0, whole);
      } else {
        logsumexp(x, axes, out, through_device(&limits));
        logsumexp(twin_of(x), axes, whole);
      }
      // Unless float64 is the input too, a whole call may compute in float32.
      expect_near(out, whole.read(), {.absolute = weighted ? 1e-9 : 3e-6});
      CHECK(report.tiles > 0);
    }
  });
}

TEST_CASE("split: sums over tiles do not drift") {
  on_each_backend([] {
    const Array x = array_at(Place::pageable, DType::float32, {20000}, Values(20000, 30));
    const Array out(DType::float32, {});
    const Split limits{.max_dim = 10};
    logsumexp(x, {0}, out, through_device(&limits));
    expect_near(out, {30 + std::log(20000)}, {.ulps = 2});
  });
}

TEST_CASE("split: out may overlap an input") {
  on_each_backend([] {
    for (const Place place : places) {
      const Array a = array_at(place, DType::float32, {4}, Values{1, 2, 4, 8});
      const View head(a.view.data, DType::float32, {3}, a.view.device);
      const View tail(a.view.data + 4, DType::float32, {3}, a.view.device);
      const Split limits{.max_dim = 2};
      add(tail, head, tail, through_device(&limits));
      multiply(a.view, 2.0, a, through_device(&limits));
      expect_same(a.read(), {2, 6, 12, 24});
    }
  });
}

TEST_CASE("split: copy converts on its way to a device and back") {
  on_each_backend([] {
    const Dims shape{37, 541};
    const Split limits{.max_bytes = 8000};
    for (const Place place : {Place::pageable, Place::pinned}) {
      for (const DType host_type : float_types) {
        const Array x = array_at(place, host_type, shape, random_values(size_of(shape)));
        for (const DType device_type : float_types) {
          const Array there(device_type, shape), back = array_at(place, host_type, shape);
          const Context context{.split = host_type != device_type ? &limits : nullptr};
          copy(x, there, context);
          copy(there, back, context);
          expect_near(there, x.values, {});
          expect_near(back, there.read(), {});
        }
      }
    }
  });
}

TEST_CASE("split: staging stays within its budget, whatever the size") {
  on_each_backend([] {
    static const double nothing = 0;
    const View huge(&nothing, {int64_t{1} << 20, int64_t{1} << 20});
    size_t needed = 0;
    const Split limits{.max_bytes = 3 << 20};
    for (const Split* split : {static_cast<const Split*>(nullptr), &limits}) {
      add(huge, huge, huge, {.scratch_needed = &needed, .device = device(), .split = split});
      CHECK(needed <= (split != nullptr ? limits.max_bytes + 256 : 256'000'000));
      CHECK((needed > 0) == (device().type != DeviceType::cpu));
    }
  });
}

TEST_CASE("split: a failure on the third tile reaches the caller, and the next call works") {
  on_each_backend([] {
    const Array x = array_at(Place::pageable, DType::float32, {640}, Values(640, 1));
    const Array out = array_at(Place::pinned, DType::float32, {640});
    SplitReport report;
    const Split limits{.max_dim = 64, .report = &report};
    const Context context = through_device(&limits);
    size_t taken = 0;
    for (int round = 0; round < 2; ++round) {
      Operation operation("test", device(), context, false);
      const split::Array arrays[] = {{x.view}, {out.view, true}};
      int tiles = 0;
      expect_error(ErrorCode::device, "test: lost", [&] {
        run_tiles(operation, split::plan(operation, arrays), arrays,
                  [&](Operation& own, std::span<const View> views) {
                    if (++tiles == 3) fail(ErrorCode::device, own.name, "lost");
                    convert(own, views[0], views[1]);
                  });
      });
      CHECK(tiles == 3);
      CHECK((round == 0 || operation.scratch_needed() == taken));
      taken = operation.scratch_needed();
    }
    report = {};
    add(x.view, 1.0, out, context);
    expect_same(out.read(), Values(640, 2));
    CHECK(report.tiles == 10);
    CHECK(report.split_seconds > 0);
    CHECK(report.compute_seconds > 0);
  });
}

TEST_CASE("split: calls from several threads have staging of their own") {
  on_each_backend([] {
    const Array x = array_at(Place::pageable, DType::float32, {3, 2000}, random_values(6000));
    const Array out = array_at(Place::pageable, DType::float32, {3, 2000});
    {
      std::vector<std::jthread> threads;
      threads.reserve(3);
      for (int64_t row = 0; row < 3; ++row) {
        threads.emplace_back([&, row] {
          const Split limits{.max_dim = 128};
          multiply(View(x.view.data + 8000 * row, DType::float32, {2000}), 1.0,
                   View(out.view.data + 8000 * row, DType::float32, {2000}),
                   through_device(&limits));
        });
      }
    }
    expect_same(out.read(), x.values);
  });
}

TEST_CASE("split: bad limits and devices") {
  on_each_backend([] {
    const Array x(DType::float32, {4}, Values(4)), out(DType::float32, {4});
    const Split small{.max_bytes = 3}, negative{.max_dim = -1};
    expect_error(ErrorCode::value, "exp: max_bytes is 3, and one element takes 4",
                 [&] { exp(x, out, {.split = &small}); });
    expect_error(ErrorCode::value, "exp: max_dim must not be negative",
                 [&] { exp(x, out, {.split = &negative}); });
    expect_error(ErrorCode::value, "softmax: it runs where its arrays are",
                 [&] { softmax(x, 0, out, {.device = Device{DeviceType::cuda, 7}}); });
    if (device().type != DeviceType::cpu) {
      expect_error(ErrorCode::value, text("exp: x is on ", device(), ", but device is cpu"),
                   [&] { exp(x, out, {.device = Device{}}); });
    }
    expect_same(out.read(), out.values);
  });
}

TEST_CASE("split: the C API reports, and can be cancelled") {
  on_each_backend([] {
    const Array ones = array_at(Place::pageable, DType::float32, {7, 7, 7}, Values(343, 1));
    const Array out = array_at(Place::pageable, DType::float32, {7, 7, 7});
    int64_t last = 3;
    const auto progress = [](void* user, int64_t done, int64_t total) -> int {
      CHECK(total == 7);
      return done == *static_cast<int64_t*>(user) ? 1 : 0;
    };
    onepass_split_report report{};
    const onepass_split limits{64 * sizeof(float), 8, &report, progress, &last};
    const DLDevice through{static_cast<DLDeviceType>(device().type), device().index};
    const onepass_context context{nullptr, nullptr, 0, nullptr, &through, &limits};
    CHECK(onepass_add(Tensor(ones), Tensor(ones), Tensor(out), &context) == ONEPASS_CANCELLED);
    CHECK(std::string(onepass_last_error()) == "add: cancelled after 3 of 7 tiles");
    last = 0;
    CHECK(onepass_add(Tensor(ones), Tensor(ones), Tensor(out), &context) == ONEPASS_OK);
    expect_same(out.read(), Values(343, 2));
    CHECK(report.tiles == 10);
  });
}

}  // namespace
}  // namespace onepass::test
