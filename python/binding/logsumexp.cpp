// The kernels of the logsumexp family. onepass/_logsumexp.py makes the public functions of them.
#include "onepass/logsumexp.hpp"

#include "core/plan.h"
#include "frame.h"
#include "ops/rows.h"
#include "parse.h"

namespace onepass::python {
namespace {

Dims parse_axes(const Frame& frame, nb::handle axis, int rank) {
  return axis.is_none() ? all_axes(rank) : parse_dims({frame.function, "axis"}, axis);
}

nb::object py_logsumexp(nb::handle x, nb::handle axis, nb::handle keepdims, nb::handle dtype,
                        nb::handle out, nb::handle device) {
  Frame frame("logsumexp", device);
  const View& input = frame.input("x", x);
  const Dims axes = parse_axes(frame, axis, input.rank());
  const Dims shape =
      logsumexp_shape(input.shape, axes, parse_flag({frame.function, "keepdims"}, keepdims));
  const View& result = frame.typed_result(out, shape, dtype, input.dtype);
  return frame.run([&](const Context& context) { logsumexp(input, axes, result, context); });
}

nb::object py_weighted_logsumexp(nb::handle x, nb::handle b, nb::handle axis, nb::handle keepdims,
                                 nb::handle dtype, bool is_signed, nb::handle device) {
  Frame frame("logsumexp", device);
  const View& input = frame.input("x", x);
  // Whole weights are exact in float32, and like lists they do not widen the result.
  const View& weights = frame.input("b", b, Role::floats, std::max(input.dtype, DType::float32));
  const bool widens = frame.is_unconverted(1, b);
  const std::optional<Dims> both = broadcast_shapes(input.shape, weights.shape);
  if (!both) {
    fail(ErrorCode::value, frame.function, "x has shape ", input.shape,
         " and b or where has shape ", weights.shape, ", which do not broadcast");
  }
  const Dims axes = parse_axes(frame, axis, both->size());
  const Dims shape = with_planes(
      2, logsumexp_shape(*both, axes, parse_flag({frame.function, "keepdims"}, keepdims)));
  const View& result =
      frame.typed_result(nb::none(), shape, dtype, widens ? promote(input, weights) : input.dtype);
  return frame.run([&](const Context& context) {
    weighted_logsumexp(broadcast_to(input, *both), weights, axes, is_signed, result, context);
  });
}

nb::object py_logsumexp_backward(nb::handle x, nb::handle grad, nb::handle axis, bool follows) {
  Frame frame("logsumexp_backward");
  const View& input = frame.input("x", x);
  const View& upstream = frame.input("grad", grad);
  const Dims axes = parse_axes(frame, axis, input.rank());
  const View& result = frame.result(nb::none(), input.shape, input.dtype, follows);
  return frame.run(
      [&](const Context& context) { logsumexp_backward(input, upstream, axes, result, context); });
}

void define_softmax(nb::module_& m, const char* name, decltype(&softmax) forward,
                    const char* backward_name, decltype(&softmax_backward) backward) {
  m.def(
      name,
      [=](nb::handle x, nb::handle axis, nb::handle dtype, nb::handle out) {
        Frame frame(name);
        const View& input = frame.input("x", x);
        const int64_t along = parse_integer({name, "axis"}, axis);
        const View& result = frame.typed_result(out, input.shape, dtype, input.dtype);
        return frame.run([&](const Context& context) { forward(input, along, result, context); });
      },
      required("x"), required("axis") = -1, nb::kw_only(), optional("dtype"), optional("out"));
  m.def(
      backward_name,
      [=](nb::handle y, nb::handle grad, int64_t axis, nb::handle dtype) {
        Frame frame(backward_name);
        const View& input = frame.input("y", y);
        const View& upstream = frame.input("grad", grad);
        const View& result = frame.typed_result(nb::none(), input.shape, dtype, input.dtype);
        return frame.run(
            [&](const Context& context) { backward(input, upstream, axis, result, context); });
      },
      required("y"), required("grad"), required("axis"), nb::kw_only(), optional("dtype"));
}

// What the three token functions begin with.
struct TokenFrame : Frame {
  const View& logits;
  const View& labels;
  TokenOptions options;

  TokenFrame(nb::handle logits, nb::handle labels, nb::handle temperature, nb::handle ignore_index,
             nb::handle weights)
      : Frame("token_logprobs"),
        logits(input("logits", logits)),
        labels(input("labels", labels, Role::indices)),
        options{parse_number({function, "temperature"}, temperature),
                parse_integer({function, "ignore_index"}, ignore_index)} {
    if (!weights.is_none()) options.weights = input("weights", weights);
  }

  [[nodiscard]] DType precision() const { return std::max(logits.dtype, DType::float32); }
};

nb::object py_token_logprobs(nb::handle logits, nb::handle labels, nb::handle temperature,
                             nb::handle ignore_index, nb::handle out) {
  TokenFrame frame(logits, labels, temperature, ignore_index, nb::none());
  const View& result = frame.result(out, frame.labels.shape, frame.precision());
  return frame.run([&](const Context& context) {
    token_logprobs(frame.logits, frame.labels, frame.options, result, context);
  });
}

nb::object py_token_statistics(nb::handle logits, nb::handle labels, nb::handle temperature,
                               nb::handle ignore_index, bool entropy, bool total,
                               nb::handle weights) {
  TokenFrame frame(logits, labels, temperature, ignore_index, weights);
  frame.options.entropy = entropy;
  frame.options.total = total;
  const View& result = frame.result(
      nb::none(), with_planes(token_statistic_count, frame.labels.shape), frame.precision());
  return frame.run([&](const Context& context) {
    token_statistics(frame.logits, frame.labels, frame.options, result, context);
  });
}

nb::object py_token_statistics_backward(nb::handle logits, nb::handle labels, nb::handle statistics,
                                        nb::handle grad, nb::handle temperature,
                                        nb::handle ignore_index, nb::handle weights, nb::handle out,
                                        bool follows) {
  TokenFrame frame(logits, labels, temperature, ignore_index, weights);
  const View& saved = frame.input("statistics", statistics);
  const View& upstream = frame.input("grad", grad);
  const View& result = frame.result(out, frame.logits.shape, frame.logits.dtype, follows);
  return frame.run([&](const Context& context) {
    token_statistics_backward(frame.logits, frame.labels, frame.options, saved, upstream, result,
                              context);
  });
}

}  // namespace

void define_logsumexp(nb::module_& m) {
  m.def("logsumexp", py_logsumexp, required("x"), optional("axis"), nb::kw_only(),
        required("keepdims") = false, optional("dtype"), optional("out"), optional("device"));
  m.def("weighted_logsumexp", py_weighted_logsumexp, required("x"), required("b"), optional("axis"),
        nb::kw_only(), required("keepdims") = false, optional("dtype"), nb::arg("signed") = false,
        optional("device"));
  m.def("logsumexp_backward", py_logsumexp_backward, required("x"), required("grad"),
        required("axis"), nb::arg("follows") = false);
  define_softmax(m, "softmax", softmax, "softmax_backward", softmax_backward);
  define_softmax(m, "log_softmax", log_softmax, "log_softmax_backward", log_softmax_backward);

  const auto temperature = [] { return required("temperature") = 1.0; };
  const auto ignore_index = [] { return required("ignore_index") = -100; };
  m.def("token_logprobs", py_token_logprobs, required("logits"), required("labels"), nb::kw_only(),
        temperature(), ignore_index(), optional("out"));
  m.def("token_statistics", py_token_statistics, required("logits"), required("labels"),
        nb::kw_only(), temperature(), ignore_index(), nb::arg("entropy") = false,
        nb::arg("total") = false, optional("weights"));
  m.def("token_statistics_backward", py_token_statistics_backward, required("logits"),
        required("labels"), required("statistics"), required("grad"), nb::kw_only(), temperature(),
        ignore_index(), optional("weights"), optional("out"), nb::arg("follows") = false);
}

}  // namespace onepass::python
