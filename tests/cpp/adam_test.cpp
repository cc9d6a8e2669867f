#include <list>
#include <memory>

#include "harness.h"
#include "onepass/onepass.h"

namespace onepass::test {
namespace {

constexpr DType narrow_types[] = {DType::float16, DType::bfloat16, DType::float32};

// A parameter, beside the same steps in double precision.
class Trained {
 public:
  Trained(DType dtype, const Dims& shape, Layout layout = Layout::dense,
          Layout state_layout = Layout::dense, bool has_master = true)
      : weight(dtype, shape, random_values(View(nullptr, dtype, shape).size()), layout),
        master_(weight.values),
        mean_(master_.size()),
        square_(master_.size()) {
    const OnHost host;
    for (int i = 0; i < 3; ++i) state.emplace_back(DType::float32, shape, mean_, state_layout);
    own = {weight, {}, state.back().view, state.front(), *std::next(state.begin())};
    if (!has_master) own.master.reset();
  }

  AdamParameter with_grad(DType dtype, Layout layout = Layout::dense) {
    grad_ = std::make_unique<Array>(dtype, weight.view.shape, random_values(weight.view.size()),
                                    layout);
    own.grad = *grad_;
    return own;
  }

  void check(const AdamParameter& after) {
    REQUIRE(after.steps == own.steps + 1);
    own = after;
    const AdamOptions& o = own.options;
    for (size_t i = 0; i < master_.size(); ++i) {
      double g = grad_->values[i] / o.grad_scale * (o.maximize ? -1 : 1);
      if (o.coupled_decay) g += o.weight_decay * master_[i];
      if (!o.coupled_decay) master_[i] *= 1 - o.lr * o.weight_decay;
      mean_[i] = o.beta1 * mean_[i] + (1 - o.beta1) * g;
      square_[i] = o.beta2 * square_[i] + (1 - o.beta2) * g * g;
      master_[i] -= o.lr * mean_[i] / (1 - std::pow(o.beta1, own.steps)) /
                    (std::sqrt(square_[i] / (1 - std::pow(o.beta2, own.steps))) + o.eps);
    }
    const Tolerance tolerance{.relative = 2e-6, .absolute = 2e-6};
    expect_near(state.front(), mean_, tolerance);
    expect_near(*std::next(state.begin()), square_, tolerance);
    expect_near(own.master ? state.back() : weight, master_, tolerance);
    expect_same(grad_->read(), grad_->values);
    if (!own.master) return;
    Values rounded = state.back().read();
    for (double& value : rounded) value = round_to(weight.view.dtype, value);
    expect_same(weight.read(), rounded);
  }

  Array weight;
  std::list<Array> state;  // exp_avg, exp_avg_sq and master.
  AdamParameter own;

 private:
  std::unique_ptr<Array> grad_;
  Values master_, mean_, square_;
};

void step_all(std::list<Trained>& model, const Context& context = {}, bool any_grads = false) {
  std::vector<AdamParameter> parameters;
  parameters.reserve(model.size());
  for (Trained& each : model) {
    parameters.push_back(any_grads ? each.with_grad(pick(narrow_types), pick(layouts))
                                   : each.with_grad(each.weight.view.dtype));
  }
  adam_step(parameters, context);
  for (size_t i = 0; Trained& each : model) each.check(parameters[i++]);
}

TEST_CASE("adam: short lengths, with every option, in tiles that they share") {
  on_each_backend([] {
    std::list<Trained> model;
    for (int64_t length = 0; length <= 1100; length += 1 + length / 40) {
      const DType dtype = pick(narrow_types);
      const bool has_master = dtype != DType::float32 || device() != Device{} || length % 2 == 0;
      model
          .emplace_back(dtype, Dims{length}, pick(std::array{Layout::dense, Layout::offset}),
                        Layout::offset, has_master)
          .own.options = {.lr = 0.05,
                          .beta1 = pick(std::array{0.0, 0.9}),
                          .eps = 0.1,
                          .weight_decay = 0.2,
                          .grad_scale = pick(std::array{1.0, 8.0}),
                          .coupled_decay = random_int(0, 1) == 1,
                          .maximize = random_int(0, 1) == 1};
    }
    SplitReport report;
    const Split split{.max_bytes = 16384, .report = &report};
    for (int step = 0; step < 2; ++step) step_all(model, {.split = &split});
    CHECK(report.tiles > 2 * 6);
    CHECK(report.tiles < std::ssize(model) / 2);
    step_all(model);
  });
}

TEST_CASE("adam: weights and gradients in any layout and dtype") {
  on_each_backend([] {
    std::list<Trained> model;
    for (const Layout layout : layouts) {
      model.emplace_back(pick(narrow_types), Dims{19, 1, 23}, layout);
      model.emplace_back(pick(narrow_types), Dims{5, 7, 3}, layout, Layout::transposed);
      model.emplace_back(pick(narrow_types), Dims{}, layout);
    }
    const Split split{.max_bytes = 100, .max_dim = 20};
    step_all(model, {.split = &split}, true);
    step_all(model, {}, true);
  });
}

TEST_CASE("adam: large parameters, on any number of threads") {
  on_each_backend([] {
    const int threads = num_threads();
    std::list<Trained> model;
    model.emplace_back(DType::bfloat16, Dims{700001});
    model.emplace_back(DType::float16, Dims{100003});
    const Split split{.max_bytes = 150000};
    for (const int count : {1, 7}) {
      set_num_threads(count);
      step_all(model, {.split = &split});
    }
    set_num_threads(threads);
  });
}

TEST_CASE("adam: a master is kept where it rounds to the weight, and nowhere else") {
  on_each_backend([] {
    constexpr int64_t count = 70001;
    const Array weight(DType::bfloat16, {count}, Values(count, 1), Layout::offset);
    const Array grad(DType::bfloat16, {count}, Values(count, 3)), two(DType::float32, {1}, {2});
    const OnHost host;
    const Array master(DType::float32, {count}, Values(count, 1.002));
    const Array mean(DType::float32, {count}, Values(count)),
        square(DType::float32, {count}, Values(count));
    AdamParameter parameter{weight, grad, master.view, mean, square, {.lr = 0}};
    Values masters = master.values, weights = weight.values;
    const auto step = [&] {
      adam_step({&parameter, 1});
      expect_same(master.read(), masters);
      expect_same(weight.read(), weights);
    };
    const auto at = [&](int64_t i) {
      return View(weight.view.data + 2 * i, DType::bfloat16, {1}, weight.view.device);
    };
    step();
    for (const int64_t i : {int64_t{0}, int64_t{66000}, count - 1}) {
      copy(two, at(i));
      masters[i] = weights[i] = 2;
      step();
    }
    // Two elements trade places, which leaves any plain sum as it was.
    copy(at(8), at(0));
    copy(two, at(8));
    masters[0] = weights[0] = 1;
    masters[8] = weights[8] = 2;
    step();
    const uint64_t checksum = parameter.checksum;
    step();
    CHECK(parameter.checksum == checksum);
  });
}

TEST_CASE("adam: bad arguments are named, and change nothing") {
  on_each_backend([] {
    Trained first(DType::float16, {4, 3}), second(DType::float16, {4, 3});
    const auto refuses = [&](ErrorCode code, const char* message, const auto& spoil) {
      AdamParameter both[] = {first.with_grad(DType::float16), second.with_grad(DType::float16)};
      spoil(both[1]);
      expect_error(code, message, [&] { adam_step(both); });
      CHECK(both[0].steps == 0);
      expect_same(first.weight.read(), first.weight.values);
    };
    constexpr ErrorCode value = ErrorCode::value, type = ErrorCode::type;
    refuses(value, "adam_step: lr must be finite, got inf, for parameter 1",
            [](auto& p) { p.options.lr = inf; });
    refuses(value, "adam_step: beta2", [](auto& p) { p.options.beta2 = 1; });
    refuses(value, "adam_step: eps", [](auto& p) { p.options.eps = nan; });
    refuses(value, "adam_step: grad_scale", [](auto& p) { p.options.grad_scale = 0; });
    refuses(value, "adam_step: the count of steps", [](auto& p) { p.steps = -1; });
    refuses(value, "adam_step: grad must have shape", [](auto& p) { p.grad.shape = {3, 4}; });
    refuses(value, "adam_step: a float16 weight", [](auto& p) { p.master.reset(); });
    refuses(value, "adam_step: master must have no gaps",
            [](auto& p) { p.master->byte_strides = {4, 16}; });
    refuses(type, "adam_step: exp_avg must be float32",
            [](auto& p) { p.exp_avg.dtype = DType::float16; });
    refuses(type, "adam_step: weight must be", [](auto& p) { p.weight.dtype = DType::float64; });
    refuses(value, "adam_step: the weight of parameter ",
            [&](auto& p) { p.weight = first.weight; });
  });
}

TEST_CASE("adam: scratch from the caller, and the C API") {
  on_each_backend([] {
    Trained trained(DType::bfloat16, {40, 9}, Layout::transposed);
    AdamParameter parameter = trained.with_grad(DType::float32);
    size_t needed = 0;
    adam_step({&parameter, 1}, {.scratch_needed = &needed});
    REQUIRE(needed > 0);
    const Array scratch(DType::uint8, {static_cast<int64_t>(needed)});
    adam_step({&parameter, 1}, {.scratch = {scratch.view.data, needed}});
    trained.check(parameter);

    Trained flat(DType::float16, {101});
    parameter = flat.with_grad(DType::float16);
    parameter.options = {0.1, 0.8, 0.7, 0.01, 0.3, 2, true, false};
    const onepass_adam_options options{0.1, 0.8, 0.7, 0.01, 0.3, 2, 1, 0};
    const Tensor weight(parameter.weight), grad(parameter.grad), master(flat.state.back()),
        mean(parameter.exp_avg), square(parameter.exp_avg_sq);
    onepass_adam_parameter given{weight, grad, master, mean, square, &options, 0, 0, "bias"};
    REQUIRE(onepass_adam_step(&given, 1, nullptr) == ONEPASS_OK);
    parameter.steps = given.steps;
    flat.check(parameter);
    int finite = 0;
    CHECK(onepass_all_finite(&given.grad, 1, &finite, nullptr) == ONEPASS_OK);
    CHECK(finite == 1);
    given.master = nullptr;
    CHECK(onepass_adam_step(&given, 1, nullptr) == ONEPASS_VALUE_ERROR);
    CHECK(std::string(onepass_last_error()).ends_with("needs a master, for bias"));
    CHECK(onepass_adam_step(nullptr, 1, nullptr) == ONEPASS_VALUE_ERROR);
  });
}

TEST_CASE("all_finite: finds one bad value anywhere, and none beside the array") {
  on_each_backend([] {
    CHECK(all_finite({}));
    const Array other(DType::float32, {3}, {1, 2, 3}), empty(DType::float16, {0}, Values{});
    for (const DType dtype : float_types) {
      const double top = dtype == DType::float16   ? 65504
                         : dtype == DType::float64 ? largest<double>
                                                   : 3.38e38;
      for (const int64_t length : {1, 7, 64, 203, 70001}) {
        Values values(length, length % 2 == 0 ? top : -top);
        const Layout layout = length < 1000 ? pick(layouts) : Layout::offset;
        CHECK(
            all_finite(std::array<View, 3>{other, empty, Array(dtype, {length}, values, layout)}));
        for (const int64_t place : {int64_t{0}, random_int(0, length - 1), length - 1}) {
          Values bad = values;
          bad[place] = pick(std::array{inf, -inf, nan});
          CHECK(
              !all_finite(std::array<View, 3>{other, Array(dtype, {length}, bad, layout), other}));
        }
      }
    }
  });
}

}  // namespace
}  // namespace onepass::test
