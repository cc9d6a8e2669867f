// AdamW with its state on the host, and the check of its gradients.
#include <cmath>

#include "cpu/update.h"
#include "gpu/fingerprint.h"
#include "ops/adam/check.h"
#include "ops/adam/options.h"
#include "split/offload.h"

namespace onepass {
namespace {

AdamRates rates_of(const AdamParameter& parameter) {
  const AdamOptions& options = parameter.options;
  const int64_t step = parameter.steps + 1;
  const auto f = [](double value) { return static_cast<float>(value); };
  return {.grad = f((options.maximize ? -1 : 1) / options.grad_scale),
          .coupled = f(options.coupled_decay ? options.weight_decay : 0),
          .kept = f(options.coupled_decay ? 1 : 1 - options.lr * options.weight_decay),
          .beta1 = f(options.beta1),
          .rest1 = f(1 - options.beta1),
          .beta2 = f(options.beta2),
          .rest2 = f(1 - options.beta2),
          .root_correction = f(1 / std::sqrt(bias_after(step, options.beta2))),
          .eps = f(options.eps),
          .step = f(options.lr / bias_after(step, options.beta1))};
}

// The elements as one run: where they lie if they are one, or else a copy.
View flattened(Operation& operation, const View& view) {
  View flat = merged(view);
  if (is_flat(flat)) return flat;
  const View copy = operation.take(view.dtype, view.shape);
  convert(operation, view, copy);
  return merged(copy);
}

void refuse_capture(const Operation& operation) {
  if (!operation.dry && !operation.can_read())
    fail(ErrorCode::value, operation.name, "it waits for the GPU, so no graph can capture it");
}

// The parameters that have elements, with their weights and gradients in the order of the state.
class Update {
 public:
  Update(Operation& operation, std::span<AdamParameter> all) : operation_(operation) {
    errands_.reserve(all.size());
    for (AdamParameter& parameter : all) {
      if (parameter.weight.size() == 0) continue;
      const Dims order = order_of(parameter.exp_avg);
      parameters_.push_back(&parameter);
      rates_.push_back(rates_of(parameter));
      errands_.push_back({flattened(operation, select_axes(parameter.grad, order)),
                          flattened(operation, select_axes(parameter.weight, order)), true});
    }
  }

  void run() {
    if (parameters_.empty()) return;
    if constexpr (gpu::built) {
      if (operation_.device.type != DeviceType::cpu) return run_checked();
    }
    apply();
  }

 private:
  // Never 0, and another for another master.
  [[nodiscard]] uint64_t checksum(size_t i, const gpu::Fingerprint& found) const {
    const auto master = reinterpret_cast<uintptr_t>(master_of(i, nullptr, 0));
    return ((uint64_t{found.sums[1]} << 32 | found.sums[0]) ^ master) | 1;
  }

  // Only weights that have changed since the last step come down.
  void run_checked() {
    std::vector<View> weights;
    weights.reserve(errands_.size());
    for (const split::Errand& errand : errands_) weights.push_back(errand.written);
    const gpu::Fingerprints fingerprints(operation_, weights);
    for (size_t i = 0; const gpu::Fingerprint& found : fingerprints.read()) {
      errands_[i].reads_both = checksum(i, found) != parameters_[i]->checksum;
      ++i;
    }
    apply();
    if (operation_.dry) return;
    for (size_t i = 0; const gpu::Fingerprint& found : fingerprints.read()) {
      parameters_[i]->checksum = checksum(i, found);
      ++i;
    }
  }

  [[nodiscard]] std::byte* master_of(size_t i, std::byte* weight, int64_t offset) const {
    const std::optional<View>& master = parameters_[i]->master;
    return master ? master->data + offset : weight;
  }

  void apply() {
    if (!operation_.dry) {
      for (AdamParameter* parameter : parameters_) parameter->checksum = 0;
    }
    split::offload(
        operation_, errands_,
        [&](size_t i, int64_t first, int64_t count, const std::byte* grad, std::byte* weight) {
          const AdamParameter& own = *parameters_[i];
          const int64_t offset = first * size_of(DType::float32);
          cpu::adam_run(rates_[i],
                        {grad, weight, master_of(i, weight, offset), own.exp_avg.data + offset,
                         own.exp_avg_sq.data + offset, count, own.grad.dtype, own.weight.dtype,
                         own.master && errands_[i].reads_both});
        });
    for (size_t i = 0; i < parameters_.size(); ++i) {
      const View& flat = errands_[i].written;
      if (flat.data == parameters_[i]->weight.data) continue;
      const View weight = select_axes(parameters_[i]->weight, order_of(parameters_[i]->exp_avg));
      convert(operation_, View(flat.data, flat.dtype, weight.shape, flat.device), weight);
    }
  }

  Operation& operation_;
  std::vector<AdamParameter*> parameters_;
  std::vector<AdamRates> rates_;
  std::vector<split::Errand> errands_;
};

}  // namespace

void adam_step(std::span<AdamParameter> parameters, const Context& context) {
  execute(check_parameters(parameters), context, [&](Operation& operation) {
    refuse_capture(operation);
    Update(operation, parameters).run();
    if (operation.dry) return;
    for (AdamParameter& parameter : parameters) ++parameter.steps;
  });
}

bool all_finite(std::span<const View> arrays, const Context& context) {
  Arguments arguments("all_finite");
  for (const View& array : arrays) arguments.floats("an array", array);
  bool finite = true;
  execute(arguments, context, [&](Operation& operation) {
    refuse_capture(operation);
    std::vector<View> flat;
    for (const View& array : arrays) {
      if (array.size() > 0)
        flat.push_back(flattened(operation, select_axes(array, order_of(array))));
    }
    if (operation.device.type == DeviceType::cpu || flat.empty()) {
      finite = cpu::all_finite(operation, flat);
    } else if constexpr (gpu::built) {
      finite = std::ranges::none_of(gpu::Fingerprints(operation, flat).read(),
                                    [](const auto& found) { return found.non_finite != 0; });
    }
  });
  return finite;
}

}  // namespace onepass
