// What all operations share: errors, scratch, threads and the C API.
#include <thread>

#include "core/layout.h"
#include "cpu/targets.h"
#include "gpu/gpu.h"
#include "harness.h"
#include "onepass/onepass.h"
#include "zdnn/nnpa.h"

namespace onepass::test {
namespace {

TEST_CASE("errors name the function, the argument and what it got") {
  on_each_backend([] {
    const Array x(DType::float32, {2, 3}, Values(6));
    const Array out(DType::float32, {2});
    const Array integers(DType::int32, {2});
    expect_error(ErrorCode::value, "logsumexp: axis 2 is out of range for shape (2, 3)",
                 [&] { logsumexp(x, {2}, out); });
    expect_error(ErrorCode::value, "logsumexp: axis -1 is repeated",
                 [&] { logsumexp(x, {1, -1}, out); });
    expect_error(ErrorCode::value, "logsumexp: out must have shape (3,), got (2,)",
                 [&] { logsumexp(x, {0}, out); });
    expect_error(ErrorCode::type, "exp: x must be float16, bfloat16, float32 or float64, got int32",
                 [&] { exp(integers, out); });
    expect_error(ErrorCode::value, "add: b has shape (2, 3), which does not broadcast",
                 [&] { add(1.0, x.view, out); });
    expect_error(ErrorCode::value, "relu: clip must be positive, got 0",
                 [&] { relu(out, 0, out); });
    expect_error(ErrorCode::value, "relu: clip must be positive, got nan",
                 [&] { relu(out, nan, out); });
    expect_error(ErrorCode::type, "pack_signs: out must be uint8, got float32",
                 [&] { pack_signs(x, out); });
    expect_error(ErrorCode::value, "copy: out has elements that share memory",
                 [&] { copy(out, View(x.view.data, DType::float32, {2}, {0}, device())); });
    expect_error(ErrorCode::value, "copy: x has no data",
                 [&] { copy(View(nullptr, DType::float32, {2}, device()), out); });
    expect_error(ErrorCode::value, "copy: x cannot have shape (-2,)",
                 [&] { copy(View(x.view.data, DType::float32, {-2}, device()), out); });
    expect_error(ErrorCode::value, "cast: out is on cuda:7, but x is on ", [&] {
      cast(x, View(x.view.data, DType::float32, {2, 3}, {DeviceType::cuda, 7}));
    });
    expect_same(out.read(), out.values);
  });
}

TEST_CASE("a device that was not built in says how to build it") {
  const float value = 0;
  const bool has_hip = info().backends.back() == "hip";
  const View x(&value, {1}, {has_hip ? DeviceType::oneapi : DeviceType::rocm, 0});
  CHECK_THROWS_WITH(exp(x, x),
                    doctest::Contains(has_hip ? "-DONEPASS_SYCL=ON" : "-DONEPASS_HIP=ON"));
}

TEST_CASE("info names a GPU or the reason that there is none") {
  const Info facts = info();
  std::string targets;
  for (const cpu::Target target : cpu::available_targets())
    targets += text(" ", cpu::target_name(target));
  MESSAGE("targets:", targets);
  CHECK(facts.backends.size() == 1 + int{gpu::built} + int{zdnn::built});
  if (!gpu::built || !facts.devices.empty()) return;
  MESSAGE(facts.backends.back(), " found no device: ", facts.gpu_problem);
  const float value = 0;
  const View x(&value, {1}, {gpu::device_type, 0});
  expect_error(ErrorCode::device, "exp: ", [&] { exp(x, x); });
}

TEST_CASE("a device is told what it lacks, and runs what it can") {
  on_each_backend([] {
    const Array narrow(DType::float32, {1}, {0}), wide(DType::float64, {1}, {0});
    if constexpr (gpu::built) {
      if (device().type == DeviceType::cpu) return;
      gpu::Abilities& abilities = gpu::abilities_of("test", device());
      const gpu::Abilities real = abilities;
      const std::string lacks = text("exp: ", device(), " (", real.name, ") lacks ");
      abilities.float64 = false;
      expect_error(ErrorCode::device, lacks + "fp64", [&] { exp(wide, narrow); });
      exp(narrow, narrow);
      abilities.max_threads = 128;
      expect_error(ErrorCode::device, lacks + "work-groups of 256", [&] { exp(narrow, narrow); });
      abilities.float16 = false;
      expect_error(ErrorCode::device, lacks + "fp16", [&] { exp(narrow, narrow); });
      abilities = real;
      expect_same(narrow.read(), {1});
    }
  });
}

TEST_CASE("the caller can ask for the size of the scratch, and supply it") {
  on_each_backend([] {
    // The keys have fewer bits than their limit, which only the real call can see.
    const int64_t count = 100000;
    Values index(count);
    for (int64_t i = 0; i < count; ++i) index[i] = static_cast<double>(i % 2000);
    const Array groups(DType::int32, {count}, index);
    const Array values(DType::float32, {count}, Values(count));
    const Array out(DType::float32, {count});
    size_t needed = 0;
    Context context;
    context.scratch_needed = &needed;
    segment_softmax(values, ByIndex{groups, 4096}, out, context);
    expect_same(out.read(), out.values);

    const Array scratch(DType::uint8, {static_cast<int64_t>(needed)}, Layout::offset);
    context = {};
    context.scratch = {scratch.view.data, needed - 1};
    expect_error(ErrorCode::value, "segment_softmax: scratch has",
                 [&] { segment_softmax(values, ByIndex{groups, 4096}, out, context); });
    context.scratch = {scratch.view.data, needed};
    context.allocate = [](void*, size_t) -> void* { return nullptr; };
    segment_softmax(values, ByIndex{groups, 4096}, out, context);
    expect_near(out, Values(count, 0.02), {.ulps = 2});
    CHECK(scratch.read() != scratch.values);

    context.scratch = {};
    expect_error(ErrorCode::memory, "segment_softmax: no room for",
                 [&] { segment_softmax(values, ByIndex{groups, 4096}, out, context); });
  });
}

TEST_CASE("dense operations need scratch of less than 1% of their input") {
  on_each_backend([] {
    // Only the arguments are looked at, so the addresses need no memory behind them.
    const Array anchor(DType::float64, {1});
    const auto view = [&](DType dtype, const Dims& shape, int64_t offset) {
      return View(anchor.view.data + offset, dtype, shape, device());
    };
    size_t needed = 0;
    Context context;
    context.scratch_needed = &needed;
    for (int round = 0; round < 3000; ++round) {
      const DType dtype = pick(float_types);
      const int64_t length = random_int(1, int64_t{1} << random_int(1, 26));
      const int64_t width = random_int(1, int64_t{1} << random_int(0, 14));
      const int64_t outer = ceil_div(int64_t{1} << 26, length * width);
      const View x = view(dtype, {outer, length, width}, 0);
      logsumexp(x, {1}, view(dtype, {outer, width}, int64_t{1} << 44), context);
      REQUIRE_MESSAGE(needed <= x.size() * size_of(dtype) / 100, text(dtype, x.shape));
      const View turned = select_axes(x, {0, 2, 1});
      for (const auto& [input, axis] : {std::pair{x, 1}, {turned, 1}, {turned, 2}}) {
        softmax(input, axis, view(dtype, input.shape, int64_t{1} << 44), context);
        REQUIRE_MESSAGE(needed <= x.size() * size_of(dtype) / 100 + (24 << 20),
                        text(dtype, input.shape, axis));
      }
    }
    // The left and the right half of one matrix do not overlap.
    const auto half = [&](int64_t offset) {
      return View(anchor.view.data + offset, DType::float32, {1000, 50}, {100, 1}, device());
    };
    exp(half(0), half(200), context);
    CHECK(needed == 0);
    exp(half(0), half(196), context);
    CHECK(needed > 0);
  });
}

TEST_CASE("calls from several threads at once") {
  const std::vector<float> x(1 << 18, 1);
  std::vector<float> results(4);
  std::vector<std::thread> callers;
  callers.reserve(results.size());
  for (float& result : results) {
    callers.emplace_back([&] {
      for (int i = 0; i < 20; ++i) logsumexp(View(x.data(), {1 << 18}), {0}, View(&result, {}));
    });
  }
  for (std::thread& caller : callers) caller.join();
  for (const float result : results) CHECK(result == doctest::Approx(1 + 18 * std::log(2.0)));
}

TEST_CASE("C: every function gives its result") {
  on_each_backend([] {
    const Array values(DType::float64, {2}, {0.5, -2}), other(DType::float64, {2}, {4, 4}),
        result(DType::float64, {2});
    const Tensor x(values), y(other), out(result);
    const auto expect = [&](onepass_status status, const Values& expected) {
      REQUIRE_MESSAGE(status == ONEPASS_OK, std::string(onepass_last_error()));
      expect_near(result, expected, {.ulps = 8});
    };
    const double clip = 0.25;
    const Values softmax{1 / (1 + std::exp(-2.5)), 1 / (1 + std::exp(2.5))};
    expect(onepass_add(x, y, out, nullptr), {4.5, 2});
    expect(onepass_subtract(x, y, out, nullptr), {-3.5, -6});
    expect(onepass_multiply(x, y, out, nullptr), {2, -8});
    expect(onepass_divide(x, y, out, nullptr), {0.125, -0.5});
    expect(onepass_minimum(x, y, out, nullptr), {0.5, -2});
    expect(onepass_maximum(x, y, out, nullptr), {4, 4});
    expect(onepass_exp(x, out, nullptr), {std::exp(0.5), std::exp(-2)});
    expect(onepass_log(x, out, nullptr), {std::log(0.5), nan});
    expect(onepass_tanh(x, out, nullptr), {std::tanh(0.5), std::tanh(-2)});
    expect(onepass_sigmoid(x, out, nullptr), {1 / (1 + std::exp(-0.5)), 1 / (1 + std::exp(2))});
    expect(onepass_relu(x, &clip, out, nullptr), {0.25, 0});
    expect(onepass_relu(x, nullptr, out, nullptr), {0.5, 0});
    expect(onepass_cast(y, out, nullptr), {4, 4});
    expect(onepass_copy(x, out, nullptr), {0.5, -2});

    const Array bits(DType::uint8, {1});
    CHECK(onepass_pack_signs(x, Tensor(bits), nullptr) == ONEPASS_OK);
    expect(onepass_unpack_signs(Tensor(bits), 3, out, nullptr), {3, -3});

    const Array ptr(DType::int32, {2}, {0, 2}), columns(DType::int64, {2}, {0, 1}),
        coordinates(DType::int32, {2, 2}, {0, 0, 0, 1});
    const int64_t shape[] = {1, 2};
    expect(onepass_segment_softmax(x, Tensor(ptr), nullptr, -1, out, nullptr), softmax);
    expect(onepass_segment_softmax(x, nullptr, Tensor(columns), 2, out, nullptr), {1, 1});
    expect(onepass_sparse_softmax_coo(x, Tensor(coordinates), shape, 1, out, nullptr), softmax);
    expect(onepass_sparse_softmax_csr(x, Tensor(ptr), Tensor(columns), shape, 0, out, nullptr),
           {1, 1});

    const Tensor pointers(ptr), minor(columns), places(coordinates);
    const onepass_pattern coo{2, shape, places, nullptr, nullptr},
        csr{2, shape, nullptr, pointers, minor};
    onepass_groups groups{nullptr, nullptr, nullptr, &csr, 1, nullptr};
    expect(onepass_segment_reduce(ONEPASS_LOG_SOFTMAX, y, &groups, out, nullptr),
           {-std::log(2.0), -std::log(2.0)});
    expect(onepass_segment_reduce_backward(ONEPASS_SOFTMAX, x, y, &groups, out, nullptr), {5, -20});
    CHECK(onepass_segment_reduce(ONEPASS_LOGSUMEXP, x, &groups, out, nullptr) ==
          ONEPASS_VALUE_ERROR);
    onepass_segments* segments = nullptr;
    groups = {nullptr, minor, nullptr, nullptr, 0, nullptr};
    REQUIRE(onepass_segments_create(&groups, &segments, nullptr) == ONEPASS_OK);
    CHECK(onepass_segments_count(segments) == 2);
    groups = {nullptr, nullptr, nullptr, nullptr, 0, segments};
    expect(onepass_segment_reduce(ONEPASS_SUM, x, &groups, out, nullptr), {0.5, -2});
    onepass_segments_destroy(segments);
    const Array swapped(DType::int32, {2, 2}, {0, 0, 1, 0}), sorted(DType::int32, {2, 2});
    const Tensor from(swapped), to(sorted);
    const onepass_pattern given{2, shape, from, nullptr, nullptr},
        coalesced{2, shape, to, nullptr, nullptr};
    int64_t count = 0;
    expect(onepass_coalesce(x, &given, &coalesced, out, &count, nullptr), {-2, 0.5});
    CHECK(count == 2);
    expect_same(sorted.read(), coordinates.values);
    expect(onepass_match_entries(x, &given, &coo, out, nullptr), {-2, 0.5});
    CHECK(onepass_match_entries(x, &given, &csr, out, nullptr) == ONEPASS_TYPE_ERROR);

    expect(onepass_softmax(x, 0, out, nullptr), softmax);
    expect(onepass_log_softmax(y, 0, out, nullptr), {-std::log(2.0), -std::log(2.0)});
    expect(onepass_softmax_backward(x, y, 0, out, nullptr), {5, -20});
    expect(onepass_log_softmax_backward(x, y, 0, out, nullptr),
           {4 - 8 * std::exp(0.5), 4 - 8 * std::exp(-2)});
    expect(onepass_weighted_logsumexp(x, y, nullptr, 0, 1, out, nullptr),
           {logsumexp_of(values.values) + std::log(4.0), 1});
    const Array one(DType::float64, {1}, {1}), label(DType::int32, {}, {1}),
        statistics(DType::float64, {6});
    expect(onepass_logsumexp_backward(x, Tensor(one), nullptr, 0, out, nullptr), softmax);
    CHECK(onepass_token_statistics(x, Tensor(label), nullptr, Tensor(statistics), nullptr) ==
          ONEPASS_OK);
    expect(onepass_token_statistics_backward(x, Tensor(label), nullptr, Tensor(statistics),
                                             Tensor(one), out, nullptr),
           {-softmax[0], softmax[0]});

    const Array total(DType::float64, {});
    const onepass_token_options options{
        .temperature = 1, .ignore_index = 0, .entropy = 0, .total = 0, .weights = nullptr};
    CHECK(onepass_token_logprobs(x, Tensor(label), &options, Tensor(total), nullptr) == ONEPASS_OK);
    expect_near(total, {std::log(softmax[1])}, {.ulps = 8});
    CHECK(onepass_logsumexp(x, nullptr, 0, Tensor(total), nullptr) == ONEPASS_OK);
    expect_near(total, {logsumexp_of(values.values)}, {.ulps = 4});
  });
}

TEST_CASE("C: a failure is a status and a message for the calling thread") {
  const float values[2] = {};
  Tensor x(View(values, {2}));
  const int64_t axis = 3;
  CHECK(onepass_logsumexp(x, &axis, 1, x, nullptr) == ONEPASS_VALUE_ERROR);
  std::thread([&] { CHECK(onepass_exp(nullptr, x, nullptr) == ONEPASS_VALUE_ERROR); }).join();
  CHECK(std::string(onepass_last_error()) == "logsumexp: axis 3 is out of range for shape (2,)");
  CHECK(onepass_set_num_threads(0) == ONEPASS_VALUE_ERROR);
  x.tensor.dtype.code = kDLComplex;
  CHECK(onepass_exp(x, x, nullptr) == ONEPASS_TYPE_ERROR);
  x.tensor.dtype.code = kDLFloat;
  x.tensor.ndim = 17;
  CHECK(onepass_exp(x, x, nullptr) == ONEPASS_VALUE_ERROR);
}

}  // namespace
}  // namespace onepass::test
