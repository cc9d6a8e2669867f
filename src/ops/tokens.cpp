// Log-probabilities of labels, with what else one read of the logits gives, and their gradient.
#include <cmath>

#include "core/plan.h"
#include "onepass/logsumexp.hpp"
#include "ops/rows.h"

namespace onepass {
namespace {

constexpr const char* function = "token_logprobs";

class TokenCall {
 public:
  Arguments arguments{function};
  RowArguments arrays;

  TokenCall(const View& logits, const View& labels, const TokenOptions& options)
      : arrays{0, &logits}, options_(options) {
    arguments.floats("logits", logits);
    if (logits.rank() == 0) arguments.reject("logits must have shape (..., classes), got ()");
    arrays.reduced = 1U << (logits.rank() - 1);
    arguments.integers("labels", labels);
    arguments.shape("labels", labels, reduce_shape(logits.shape, arrays.reduced, false));
    arrays.labels = &labels;
    const auto scale = static_cast<float>(1 / options.temperature);
    if (!std::isnormal(scale) || !std::isfinite(2 * scale) || scale < 0) {
      arguments.reject("temperature must be positive and finite, got ", options.temperature);
    }
    if (!options.weights) return;
    arguments.floats("weights", *options.weights);
    arguments.shape("weights", *options.weights, {logits.shape.back()});
    weights_ = broadcast_to(*options.weights, logits.shape);
    arrays.y = &weights_;
  }

  void run(RowFamily family, const Context& context) const {
    execute(arguments, context, [&](Operation& operation) {
      if (family == RowFamily::token && operation.device.type == DeviceType::cpu && !operation.dry)
        check_labels();
      const RowOptions options{.entropy = options_.entropy,
                               .total = options_.total,
                               .ignore_index = options_.ignore_index};
      run_rows(operation, family, options, 1 / options_.temperature, arrays);
    });
  }

 private:
  // A GPU is not waited for; there such a row becomes NaN.
  void check_labels() const {
    const View labels = merged(*arrays.labels);
    const int64_t classes = arrays.x->shape.back();
    for (int64_t i = 0; i < labels.size(); ++i) {
      const int64_t label = read_index(labels, i);
      if ((label >= 0 && label < classes) || label == options_.ignore_index) continue;
      arguments.reject("label ", i, " is ", label, ", but there are ", classes, " classes");
    }
  }

  const TokenOptions& options_;
  View weights_;
};

}  // namespace

void token_logprobs(const View& logits, const View& labels, const TokenOptions& options,
                    const View& out, const Context& context) {
  TokenCall call(logits, labels, options);
  call.arguments.floats("out", out);
  call.arguments.result(out, labels.shape);
  const View plane = as_one_plane(out);
  call.arrays.numbers = &plane;
  call.run(RowFamily::token, context);
}

void token_statistics(const View& logits, const View& labels, const TokenOptions& options,
                      const View& out, const Context& context) {
  TokenCall call(logits, labels, options);
  call.arguments.floats("out", out);
  call.arguments.result(out, with_planes(token_statistic_count, labels.shape));
  call.arrays.numbers = &out;
  call.run(RowFamily::token, context);
}

void token_statistics_backward(const View& logits, const View& labels, const TokenOptions& options,
                               const View& statistics, const View& grad, const View& out,
                               const Context& context) {
  TokenCall call(logits, labels, options);
  Arguments& arguments = call.arguments;
  arguments.floats("statistics", statistics);
  arguments.shape("statistics", statistics, with_planes(token_statistic_count, labels.shape));
  arguments.floats("grad", grad);
  arguments.shape(
      "grad", grad,
      with_planes(std::clamp<int64_t>(grad.rank() > 0 ? grad.shape[0] : 1, 1, token_total + 1),
                  labels.shape));
  arguments.floats("out", out);
  arguments.result(out, logits.shape);
  call.arrays.numbers = &statistics;
  call.arrays.given = &grad;
  call.arrays.out = &out;
  call.run(RowFamily::token_backward, context);
}

}  // namespace onepass
