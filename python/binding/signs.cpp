// Packed signs, and the steps of compression. The package keeps the arrays of the latter to itself,
// so they are written though they come in as inputs. A carry and rows of signs are pairs of them.
#include "onepass/signs.hpp"

#include "core/text.h"
#include "frame.h"
#include "onepass/elementwise.hpp"
#include "parse.h"

namespace onepass::python {
namespace {

nb::object py_pack_signs(nb::handle x, nb::handle out) {
  Frame frame("pack_signs");
  const View& input = frame.input("x", x);
  const View& result = frame.result(out, {ceil_div(input.size(), 8)}, DType::uint8);
  return frame.run([&](const Context& context) { pack_signs(input, result, context); });
}

nb::object py_unpack_signs(nb::handle bits, nb::handle count, nb::handle dtype, nb::handle scale,
                           nb::handle out) {
  Frame frame("unpack_signs");
  const View& input = frame.input("bits", bits, Role::bytes);
  const double magnitude = parse_number({frame.function, "scale"}, scale);
  const std::optional<int64_t> wanted = parse_count({frame.function, "count"}, count);
  if (wanted && *wanted > 8 * input.size()) {
    fail(ErrorCode::value, frame.function, "count is ", *wanted, ", but bits holds only ",
         8 * input.size());
  }
  Dims shape{wanted.value_or(8 * input.size())};
  // `out` may have any shape, and then gives the count.
  if (!out.is_none()) {
    const View& given = frame.given_result(out);
    if (given.size() == wanted.value_or(given.size())) shape = given.shape;
  }
  const View& result = frame.typed_result(out, shape, dtype, DType::float32);
  return frame.run(
      [&](const Context& context) { unpack_signs(input, magnitude, result, context); });
}

Carry carry_of(Frame& frame, const nb::tuple& pair) {
  return {frame.input("the carried error", pair[0]), frame.input("the carried scale", pair[1])};
}

Signs signs_of(Frame& frame, const nb::tuple& pair) {
  return {frame.input("bits", pair[0], Role::bytes), frame.input("scales", pair[1])};
}

// The scales are the frame's result, which gives it the device and the stream.
Signs written_signs(Frame& frame, const nb::tuple& pair) {
  return {frame.input("bits", pair[0], Role::bytes), frame.given_result(pair[1])};
}

FrozenAdam adam_of(Frame& frame, const nb::tuple& moments, const nb::tuple& options) {
  const auto number = [&](size_t i) { return nb::cast<double>(options[i]); };
  return {.exp_avg = frame.input("exp_avg", moments[0]),
          .exp_avg_sq = frame.input("exp_avg_sq", moments[1]),
          .lr = number(0),
          .beta1 = number(1),
          .beta2 = number(2),
          .eps = number(3),
          .weight_decay = number(4),
          .warmup_steps = nb::cast<int64_t>(options[5]),
          .step = nb::cast<int64_t>(options[6])};
}

nb::object py_start_carry(nb::handle x) {
  Frame frame("compress_signs");
  const View& values = frame.result(nb::none(), frame.input("x", x).shape, DType::float32);
  frame.next_result();
  const View& scale = frame.result(nb::none(), {}, DType::float32);
  return frame.run([&](const Context& context) {
    for (const View* view : {&values, &scale}) add(0.0, 0.0, *view, context);
  });
}

nb::object py_compress_signs(nb::handle x, const nb::tuple& pair, nb::handle out) {
  Frame frame("compress_signs");
  const View& input = frame.input("x", x);
  const Carry carry = carry_of(frame, pair);
  Signs signs;
  if (out.is_none()) {
    signs.bits = frame.result(out, {ceil_div(input.size(), 8)}, DType::uint8);
    frame.next_result();
    signs.scales = frame.result(out, {}, DType::float32);
  } else {
    signs = written_signs(frame, nb::cast<nb::tuple>(out));
  }
  return frame.run([&](const Context& context) { compress_signs(input, carry, signs, context); });
}

nb::object py_carried_error(const nb::tuple& pair) {
  Frame frame("carried_error");
  const Carry carry = carry_of(frame, pair);
  const View& error = frame.result(nb::none(), carry.values.shape, DType::float32);
  return frame.run([&](const Context& context) { carried_error(carry, error, context); });
}

void py_average_signs(const nb::tuple& given, nb::handle exp_avg_sq, const nb::tuple& pair,
                      const nb::tuple& out) {
  Frame frame("average_signs");
  const Carry carry = carry_of(frame, pair);
  const Signs signs = signs_of(frame, given), mean = written_signs(frame, out);
  std::optional<View> variance;
  if (!exp_avg_sq.is_none()) variance = frame.input("exp_avg_sq", exp_avg_sq);
  frame.run([&](const Context& context) { average_signs(signs, variance, carry, mean, context); });
}

void py_expand_signs(const nb::tuple& given, nb::handle out) {
  Frame frame("expand_signs");
  const Signs signs = signs_of(frame, given);
  const View& result = frame.given_result(out);
  frame.run([&](const Context& context) { expand_signs(signs, result, context); });
}

void py_compress_momentum(nb::handle grad, const nb::tuple& moments, const nb::tuple& options,
                          const nb::tuple& pair, const nb::tuple& out) {
  Frame frame("compress_momentum");
  const View& input = frame.input("grad", grad);
  const FrozenAdam adam = adam_of(frame, moments, options);
  const Carry carry = carry_of(frame, pair);
  const Signs signs = written_signs(frame, out);
  frame.run([&](const Context& context) { compress_momentum(input, adam, carry, signs, context); });
}

void py_apply_momentum(const nb::tuple& given, const nb::tuple& moments, const nb::tuple& options,
                       nb::handle weight) {
  Frame frame("apply_momentum");
  const FrozenAdam adam = adam_of(frame, moments, options);
  const Signs signs = signs_of(frame, given);
  const View& result = frame.given_result(weight);
  frame.run([&](const Context& context) { apply_momentum(signs, adam, result, context); });
}

}  // namespace

void define_signs(nb::module_& m) {
  m.def("pack_signs", py_pack_signs, required("x"), nb::kw_only(), optional("out"),
        "One bit for each element, 1 unless x < 0, as a flat uint8 array in the order of "
        "numpy.packbits.");
  m.def(
      "unpack_signs", py_unpack_signs, required("bits"), optional("count"), nb::kw_only(),
      optional("dtype"), required("scale") = 1.0, optional("out"),
      "+scale or -scale for each of the first count bits, as float32 unless dtype says otherwise.");
  m.def("start_carry", py_start_carry, required("x"));
  m.def("compress_signs", py_compress_signs, required("x"), nb::arg("carry"), optional("out"));
  m.def("carried_error", py_carried_error, nb::arg("carry"));
  m.def("average_signs", py_average_signs, nb::arg("signs"), required("exp_avg_sq"),
        nb::arg("carry"), nb::arg("out"));
  m.def("expand_signs", py_expand_signs, nb::arg("signs"), nb::arg("out"));
  m.def("compress_momentum", py_compress_momentum, nb::arg("grad"), nb::arg("moments"),
        nb::arg("options"), nb::arg("carry"), nb::arg("out"));
  m.def("apply_momentum", py_apply_momentum, nb::arg("signs"), nb::arg("moments"),
        nb::arg("options"), nb::arg("weight"));
}

}  // namespace onepass::python
