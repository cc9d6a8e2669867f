#include "harness.h"
#include "onepass/onepass.h"

namespace onepass::test {
namespace {

constexpr DType f32 = DType::float32;

double single(double value) { return round_to(f32, value); }

double root_mean_square(const Values& values) {
  double sum = 0;
  for (const double value : values) sum += value * value;
  return std::sqrt(sum / std::max<double>(1, static_cast<double>(values.size())));
}

// Bytes after the last sign keep `rest`.
Values packed(const Values& values, int64_t bytes, double rest = 0) {
  Values bits(ceil_div(values.size(), 8));
  for (size_t i = 0; i < values.size(); ++i) {
    if (!(values[i] < 0)) bits[i / 8] += 0x80 >> i % 8;
  }
  bits.resize(bytes, rest);
  return bits;
}

struct Message {
  static constexpr double untouched = 7;
  Array bits;
  Array scales;

  // With room for `count` signs in all rows together.
  Message(int64_t rows, int64_t count)
      : Message(count, Values(rows, 0), Values(rows * ceil_div(count, 8 * rows), untouched)) {}
  Message(int64_t count, const Values& scales, const Values& bytes)
      : bits(DType::uint8, {std::ssize(scales), ceil_div(count, 8 * std::ssize(scales))}, bytes,
             Layout::sliced),
        scales(f32, {std::ssize(scales)}, scales, Layout::stepped) {}
  operator Signs() const { return {bits, scales}; }  // NOLINT(google-explicit-constructor)
};

// A carry beside its reference, which takes each scale from the library once that is checked.
struct Carried {
  Array values;
  Array scale{f32, {}, {0}};
  Values error;

  explicit Carried(int64_t count, Layout layout = Layout::dense)
      : values(f32, {count}, Values(count), layout), error(count) {}
  operator Carry() const { return {values, scale}; }  // NOLINT(google-explicit-constructor)

  // Where `variance` is 0, x is a vote.
  void expect_step(const Values& x, const Message& out, const Values& variance = {}) {
    Values sent(x.size()), kept(x.size()), counted;
    for (size_t i = 0; i < x.size(); ++i) {
      const bool asleep = !variance.empty() && variance[i] == 0;
      sent[i] = asleep ? x[i] : single(single(x[i]) + error[i]);
      if (!asleep) counted.push_back(kept[i] = sent[i]);
    }
    expect_near(values, kept, {});
    expect_same(out.bits.read(), packed(sent, out.bits.view.size(), Message::untouched));
    expect_near(scale, {root_mean_square(counted)}, {.ulps = 4});
    const double size = scale.read()[0];
    expect_same(out.scales.read(), Values(out.scales.view.size(), size));
    for (size_t i = 0; i < x.size(); ++i)
      error[i] = std::isfinite(size) ? single(kept[i] - (kept[i] < 0 ? -size : size)) : 0;
  }
};

void check_compression(const Dims& shape, DType dtype, Layout layout, int64_t rows) {
  INFO(text(dtype, shape, " in layout ", static_cast<int>(layout), " and ", rows, " rows"));
  const int64_t count = View(nullptr, dtype, shape).size();
  Carried carried(count, pick(std::array{Layout::dense, Layout::offset}));
  const Message message(rows, count);
  for (int step = 0; step < 2; ++step) {
    const Array x(dtype, shape, random_values(count), layout);
    compress_signs(x, carried, message);
    carried.expect_step(x.values, message);
  }
  const Array error(f32, shape, layout);
  carried_error(carried, error);
  expect_near(error, carried.error, {});
}

Values random_bytes(int64_t count) {
  Values bytes(count);
  for (double& byte : bytes) byte = static_cast<double>(random_int(0, 255));
  return bytes;
}

// Of the rows laid end to end.
Values expanded(const Message& message) {
  Values values;
  const Values bits = message.bits.read(), scales = message.scales.read();
  for (size_t i = 0; i < 8 * bits.size(); ++i) {
    const double scale = scales[i / 8 / message.bits.view.shape[1]];
    values.push_back((static_cast<int>(bits[i / 8]) & 0x80 >> i % 8) != 0 ? scale : -scale);
  }
  return values;
}

Values positive_values(int64_t count) {
  Values values = random_values(count);
  for (double& value : values) value = std::abs(value) + 0.1;
  return values;
}

// Some weights are asleep, and some woke late.
Values mixed_variances(int64_t count) {
  Values values = positive_values(count);
  for (double& value : values) value = single(value * pick(std::array{1.0, 1.0, 1e-6, 0.0, -1.0}));
  return values;
}

constexpr int64_t lengths[] = {1, 21, 64, 1024, 4096, 9001};

TEST_CASE("compress_signs: every length from 0 to 1100") {
  on_each_backend([] {
    for (int64_t length = 0; length <= 1100; ++length) {
      check_compression({length}, pick(float_types),
                        length % 3 == 0 ? pick(layouts) : Layout::dense, random_int(1, 5));
    }
  });
}

TEST_CASE("compress_signs: every dtype and layout") {
  on_each_backend([] {
    for (const DType dtype : float_types) {
      for (const Layout layout : layouts)
        check_compression({3, 3, 1031}, dtype, layout, random_int(1, 5));
    }
    check_compression({70001}, f32, Layout::dense, 300);
  });
}

TEST_CASE("compress_signs: the scale is right where squares leave the range of float32") {
  on_each_backend([] {
    for (const double size : {0.0, 1e-42, 1e-30, 1e-17, 1e17, 1e25, 1e37}) {
      for (const int64_t count : {21, 9001}) {
        INFO(text(count, " values of size ", size));
        Carried carried(count);
        const Message message(1, count);
        const Array x(f32, {count}, random_values(count, size > 0 ? size : 1e-60));
        compress_signs(x, carried, message);
        carried.expect_step(x.values, message);
      }
    }
  });
}

TEST_CASE("compress_signs: the error is dropped after a step that is not finite") {
  on_each_backend([] {
    Carried carried(9001);
    const Message message(2, 9001);
    for (const double last : {1.0, inf, 1.0, nan, -inf, 1.0}) {
      Values values = random_values(9001);
      values.back() = last;
      const Array x(f32, {9001}, values);
      compress_signs(x, carried, message);
      carried.expect_step(x.values, message);
      CHECK(std::isfinite(carried.scale.read()[0]) == std::isfinite(last));
    }
  });
}

TEST_CASE("compress_signs: the same bits for any layout and number of threads") {
  on_each_backend([] {
    const int threads = num_threads();
    const Values values = random_values(300 * 1001);
    Values scales;
    for (const Layout layout : {Layout::dense, Layout::offset, Layout::transposed}) {
      set_num_threads(1 + 2 * static_cast<int>(scales.size()));
      const Carried carried(300 * 1001);
      compress_signs(Array(f32, {300, 1001}, values, layout), carried, Message(1, 300 * 1001));
      scales.push_back(carried.scale.read()[0]);
    }
    set_num_threads(threads);
    expect_same(scales, Values(3, scales[0]));
  });
}

TEST_CASE("average_signs: compresses the mean of the rows, and passes on any vote") {
  on_each_backend([] {
    for (const int64_t count : lengths) {
      for (const bool sleeps : {false, true}) {
        const int64_t rows = random_int(1, 5), length = round_up(count, 8) + 8 * random_int(0, 9);
        INFO(text(rows, " rows of ", count, sleeps ? " with votes" : ""));
        const Array variance(f32, {count}, mixed_variances(count));
        const Message out(1, length);
        Carried carried(count);
        for (int step = 0; step < 2; ++step) {
          const Message in(rows * length, positive_values(rows), random_bytes(rows * length / 8));
          average_signs(in, sleeps ? std::optional(variance.view) : std::nullopt, carried, out);
          const Values all = expanded(in);
          Values mean(count);
          for (int64_t i = 0; i < count; ++i) {
            double sum = 0, lowest = 1;
            for (int64_t row = 0; row < rows; ++row) {
              sum = single(sum + all[row * length + i]);
              lowest = std::min(lowest, all[row * length + i]);
            }
            mean[i] = sleeps && variance.values[i] == 0 ? lowest : sum / static_cast<double>(rows);
          }
          carried.expect_step(mean, out, sleeps ? variance.values : Values());
        }
      }
    }
  });
}

TEST_CASE("expand_signs: each row has its scale, in every dtype and layout") {
  on_each_backend([] {
    for (const DType dtype : float_types) {
      for (const Layout layout : layouts) {
        const int64_t rows = random_int(1, 5), count = 3 * pick(lengths);
        const Message in(count, positive_values(rows),
                         random_bytes(rows * ceil_div(count, 8 * rows)));
        const Array out(dtype, {3, count / 3}, layout);
        expand_signs(in, out);
        Values expected = expanded(in);
        expected.resize(count);
        for (double& value : expected) value = round_to(dtype, value);
        expect_same(out.read(), expected);
      }
    }
    const Array out(DType::float16, {9});
    expand_signs(Message(16, {7e4, inf}, {0x7F, 0x80}), out);
    expect_same(out.read(), {-65504, 65504, 65504, 65504, 65504, 65504, 65504, 65504, inf});
  });
}

struct Adam {
  Array mean;
  Array variance;
  FrozenAdam frozen{mean, variance, 0.01, 0.8, 0.9, 1e-4, 0.5, 3, 5};

  explicit Adam(int64_t count)
      : mean(f32, {count}, random_values(count, 0.5), Layout::offset),
        variance(f32, {count}, mixed_variances(count)) {}

  static double size_for(double variance) {
    return std::sqrt(variance < 0 ? -variance : variance / (1 - std::pow(0.9, 3))) + 1e-4;
  }
};

TEST_CASE("compress_momentum: bounded steps, votes, and peaks for weights that woke late") {
  on_each_backend([] {
    for (const int64_t count : lengths) {
      const Adam adam(count);
      Values values = random_values(count);
      for (int64_t i = 1; i < count; i += 3) values[i] = 0;
      const Array grad(pick(float_types), {count}, values, pick(layouts));
      const Carried carried(count);
      const Message out(3, count);
      compress_momentum(grad, adam.frozen, carried, out);

      Values variances = adam.variance.values, steps(count), awake, sent = carried.values.read();
      for (int64_t i = 0; i < count; ++i) {
        const double g = grad.values[i];
        double& variance = variances[i];
        if (variance < 0) variance = std::min(0.9 * variance, -g * g / (4 * 3));
        const double step = (0.8 * adam.mean.values[i] + 0.2 * g) / Adam::size_for(variance);
        if (variance == 0) {
          sent[i] = -std::abs(g);
        } else {
          awake.push_back(steps[i] = std::clamp(step, -3.0, 3.0));
        }
      }
      expect_near(carried.values, steps, {.absolute = 1e-4});
      expect_near(carried.scale, {root_mean_square(awake)}, {.relative = 1e-5});
      expect_same(out.bits.read(), packed(sent, out.bits.view.size(), Message::untouched));
      expect_near(adam.variance, variances, {.ulps = 4});
      expect_same(adam.mean.read(), adam.mean.values);
    }
  });
}

TEST_CASE("compress_momentum: a gradient that is not finite spoils the scale, and no moment") {
  on_each_backend([] {
    for (const double variance : {1.0, 0.0, -1.0}) {
      for (const double grad : {inf, -inf, nan}) {
        const Array mean(f32, {1}, {0.5}), square(f32, {1}, {variance});
        const Message out(1, 1);
        compress_momentum(Array(f32, {1}, {grad}), {mean, square}, Carried(1), out);
        CHECK(!std::isfinite(out.scales.read()[0]));
        expect_same({mean.read()[0], square.read()[0]}, {0.5, variance});
      }
    }
  });
}

TEST_CASE("apply_momentum: moves the weights that are awake, and wakes those with a vote") {
  on_each_backend([] {
    for (const int64_t count : lengths) {
      const Adam adam(count);
      const Array weight(f32, {count}, random_values(count), pick(layouts));
      const Message in(count, {0.5, nan, 2, inf}, random_bytes(4 * ceil_div(count, 32)));
      apply_momentum(in, adam.frozen, weight);

      const Values signs = expanded(in);
      Values weights = weight.values, means = adam.mean.values, variances = adam.variance.values;
      for (int64_t i = 0; i < count; ++i) {
        if (!std::isfinite(signs[i])) continue;
        const double step = variances[i] == 0 ? 0 : signs[i];
        weights[i] = weights[i] * (1 - 0.01 * 0.5) - 0.01 / (1 - std::pow(0.8, 5)) * step;
        means[i] = step * Adam::size_for(variances[i]);
        if (variances[i] == 0 && signs[i] < 0) variances[i] = -std::numeric_limits<float>::min();
      }
      expect_near(weight, weights, {.ulps = 2, .absolute = 1e-8});
      expect_near(adam.mean, means, {.relative = 1e-6});
      expect_near(adam.variance, variances, {});
    }
  });
}

TEST_CASE("compression: the caller's scratch is enough, and asking for it writes nothing") {
  on_each_backend([] {
    const Array x(DType::float64, {9001}, random_values(9001));
    Carried carried(9001);
    const Message message(2, 9001);
    size_t bytes = 0;
    compress_signs(x, carried, message, {.scratch_needed = &bytes});
    expect_same(carried.scale.read(), {0});
    const Array scratch(DType::uint8, {static_cast<int64_t>(bytes)});
    compress_signs(x, carried, message, {.scratch = {scratch.view.data, bytes}});
    carried.expect_step(x.values, message);
  });
}

TEST_CASE("compression: bad arguments are named, and nothing is written") {
  on_each_backend([] {
    const Array x(f32, {20}, Values(20, 1)), halves(DType::float16, {20});
    const Array gaps(f32, {20}, Layout::stepped), bytes(DType::uint8, {3}, Layout::stepped);
    const Carried carried(20);
    const Message message(2, 20);
    const auto refused = [&](const char* why, const Carry& carry, const Signs& out,
                             ErrorCode code = ErrorCode::value) {
      expect_error(code, text("compress_signs: ", why), [&] { compress_signs(x, carry, out); });
    };
    refused("x has 20 elements, but the carried error has 21", Carried(21), message);
    refused("carry.values must be float32", {halves, carried.scale}, message, ErrorCode::type);
    refused("carry.values must be in row-major order", {gaps, carried.scale}, message);
    refused("carry.values shares memory with x", {x, carried.scale}, message);
    refused("out.bits holds 16 signs, and not 20", carried, Message(2, 16));
    refused("out.bits must have no gaps", carried, {bytes, message.scales});
    refused("out.scales must have size 2", carried, {message.bits, Message(3, 20).scales});
    expect_error(ErrorCode::value, "average_signs: signs.bits holds 16 signs a row",
                 [&] { average_signs(message, std::nullopt, carried, Message(1, 20)); });
    Adam adam(20);
    adam.frozen.beta2 = 1;
    expect_error(ErrorCode::value, "apply_momentum: beta2 must be",
                 [&] { apply_momentum(message, adam.frozen, x); });
    expect_same(carried.values.read(), Values(20, 0));
    expect_same(message.scales.read(), {0, 0});
  });
}

TEST_CASE("compression: the C API takes a step of both methods on one rank") {
  on_each_backend([] {
    const Array x(f32, {2}, {1, -7}), out(f32, {2}), weight(f32, {2}, {0, 0});
    const Array mean(f32, {2}, {0, 0}), variance(f32, {2}, {1, 49});
    const Array bits(DType::uint8, {1}), scale(f32, {}), mean_bits(DType::uint8, {1});
    const Array mean_scale(f32, {});
    const Carried first(2), second(2), third(2);
    const Tensor t[] = {Tensor(bits),          Tensor(scale),        Tensor(mean_bits),
                        Tensor(mean_scale),    Tensor(first.values), Tensor(first.scale),
                        Tensor(second.values), Tensor(second.scale), Tensor(third.values),
                        Tensor(third.scale),   Tensor(mean),         Tensor(variance)};
    const onepass_signs sent{t[0], t[1]}, averaged{t[2], t[3]};
    const onepass_carry carries[] = {{t[4], t[5]}, {t[6], t[7]}, {t[8], t[9]}};
    REQUIRE(onepass_compress_signs(Tensor(x), carries, &sent, nullptr) == ONEPASS_OK);
    REQUIRE(onepass_carried_error(carries, Tensor(out), nullptr) == ONEPASS_OK);
    expect_near(out, {-4, -2}, {.ulps = 4});
    REQUIRE(onepass_average_signs(&sent, nullptr, carries + 1, &averaged, nullptr) == ONEPASS_OK);
    REQUIRE(onepass_expand_signs(&averaged, Tensor(out), nullptr) == ONEPASS_OK);
    expect_near(out, {5, -5}, {.ulps = 4});

    const onepass_frozen_adam adam{t[10], t[11], 0.25, 0, 0, 0, 0, 1, 2};
    REQUIRE(onepass_compress_momentum(Tensor(x), &adam, carries + 2, &sent, nullptr) == ONEPASS_OK);
    REQUIRE(onepass_apply_momentum(&sent, &adam, Tensor(weight), nullptr) == ONEPASS_OK);
    expect_near(weight, {-0.25, 0.25}, {.ulps = 4});
    CHECK(onepass_expand_signs(nullptr, Tensor(out), nullptr) != ONEPASS_OK);
    CHECK(std::string(onepass_last_error()) == "expand_signs: signs is null");
  });
}

}  // namespace
}  // namespace onepass::test
