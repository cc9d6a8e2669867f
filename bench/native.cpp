// The calls of `onepass bench --sweep --through c` and `--through c++`, made as a program of those
// languages makes them: on the shared library, into results that exist.
#include <functional>
#include <map>
#include <vector>

#include "onepass/onepass.h"
#include "onepass/onepass.hpp"

namespace {

namespace op = onepass;

struct Calls {
  std::function<onepass_status()> c;
  std::function<void()> cpp;
};

op::View view_of(const DLTensor& x) {
  using enum op::DType;
  const bool is_wide = x.dtype.bits == 64;
  const op::DType dtype = x.dtype.code == kDLUInt     ? uint8
                          : x.dtype.code == kDLInt    ? (is_wide ? int64 : int32)
                          : x.dtype.code == kDLBfloat ? bfloat16
                          : x.dtype.bits == 16        ? float16
                                                      : (is_wide ? float64 : float32);
  return {static_cast<std::byte*>(x.data) + x.byte_offset,
          dtype,
          op::Dims(std::span(x.shape, x.ndim)),
          op::Dims(std::span(x.strides, x.ndim)),
          {static_cast<op::DeviceType>(x.device.device_type), x.device.device_id}};
}

// The arguments of the call that is being timed, the results last.
std::vector<const DLTensor*> t;
std::vector<op::View> v;
int64_t number;  // The axis, or the count of segments.
std::function<void()> call;

Calls unary(decltype(&onepass_exp) c, decltype(&op::exp) cpp) {
  return {[=] { return c(t[0], t[1], nullptr); }, [=] { cpp(v[0], v[1], {}); }};
}

Calls binary(decltype(&onepass_add) c, decltype(&op::add) cpp) {
  return {[=] { return c(t[0], t[1], t[2], nullptr); }, [=] { cpp(v[0], v[1], v[2], {}); }};
}

Calls along(decltype(&onepass_softmax) c, decltype(&op::softmax) cpp) {
  return {[=] { return c(t[0], number, t[1], nullptr); }, [=] { cpp(v[0], number, v[1], {}); }};
}

Calls along(decltype(&onepass_softmax_backward) c, decltype(&op::softmax_backward) cpp) {
  return {[=] { return c(t[0], t[1], number, t[2], nullptr); },
          [=] { cpp(v[0], v[1], number, v[2], {}); }};
}

// The groups come first: pointers if the count is negative, else an index.
onepass_groups c_groups() {
  const bool by_ptr = number < 0;
  return {by_ptr ? t[0] : nullptr, by_ptr ? nullptr : t[0], by_ptr ? nullptr : &number, {}, {}, {}};
}

op::Groups groups() { return number < 0 ? op::Groups(op::ByPtr{v[0]}) : op::ByIndex{v[0], number}; }

Calls grouped(onepass_reduction reduction, decltype(&op::segment_softmax) cpp) {
  return {[=] {
            const onepass_groups given = c_groups();
            return onepass_segment_reduce(reduction, t[1], &given, t[2], nullptr);
          },
          [=] { cpp(v[1], groups(), v[2], {}); }};
}

Calls grouped(onepass_reduction reduction, decltype(&op::segment_softmax_backward) cpp) {
  return {[=] {
            const onepass_groups given = c_groups();
            return onepass_segment_reduce_backward(reduction, t[1], t[2], &given, t[3], nullptr);
          },
          [=] { cpp(v[1], v[2], groups(), v[3], {}); }};
}

// The first array, on the host, has a row for each step. The last step is the result.
Calls chain() {
  std::vector<onepass_step> c_steps;
  std::vector<op::Step> steps;
  const auto* row = reinterpret_cast<const double*>(v[0].data);
  for (int64_t i = 0; i < v[0].shape[0]; ++i, row += 4) {
    const auto& step = c_steps.emplace_back(static_cast<int>(row[0]), static_cast<int>(row[1]),
                                            static_cast<int>(row[2]), row[3]);
    steps.push_back({static_cast<op::Formula>(step.formula), step.a, step.b, step.number});
  }
  const auto inputs = static_cast<int>(v.size() - 2), count = static_cast<int>(steps.size());
  const int result = inputs + count - 1;
  onepass_chain* made = nullptr;
  onepass_chain_create(inputs, c_steps.data(), count, &result, 1, &made);
  return {[=, kept = std::shared_ptr<onepass_chain>(made, onepass_chain_destroy)] {
            return onepass_chain_evaluate(made, &t[1], inputs, &t.back(), 1, nullptr);
          },
          [chain = op::Chain(inputs, steps, {&result, 1}),
           operands = std::vector<op::Operand>(v.begin() + 1, v.end() - 1)] {
            op::evaluate(chain, operands, {&v.back(), 1});
          }};
}

// Five arrays for each parameter.
Calls adam() {
  std::vector<onepass_adam_parameter> in_c;
  std::vector<op::AdamParameter> in_cpp;
  for (size_t i = 0; i < v.size(); i += 5) {
    const bool has_master = v[i + 2].data != v[i].data;
    in_c.push_back(
        {t[i], t[i + 1], has_master ? t[i + 2] : nullptr, t[i + 3], t[i + 4], {}, {}, {}, {}});
    in_cpp.push_back(
        {v[i], v[i + 1], has_master ? std::optional(v[i + 2]) : std::nullopt, v[i + 3], v[i + 4]});
  }
  return {[=]() mutable {
            return onepass_adam_step(in_c.data(), static_cast<int>(in_c.size()), nullptr);
          },
          [=]() mutable { op::adam_step(in_cpp); }};
}

Calls calls_of(const std::string& name) {
  if (name == "chain") return chain();
  if (name == "adam_step") return adam();
  const std::map<std::string, Calls> table = {
      {"logsumexp",
       {[] { return onepass_logsumexp(t[0], &number, 1, t[1], nullptr); },
        [] { op::logsumexp(v[0], {number}, v[1]); }}},
      {"logsumexp backward",
       {[] { return onepass_logsumexp_backward(t[0], t[1], &number, 1, t[2], nullptr); },
        [] { op::logsumexp_backward(v[0], v[1], {number}, v[2]); }}},
      {"softmax", along(onepass_softmax, op::softmax)},
      {"softmax backward", along(onepass_softmax_backward, op::softmax_backward)},
      {"log_softmax", along(onepass_log_softmax, op::log_softmax)},
      {"log_softmax backward", along(onepass_log_softmax_backward, op::log_softmax_backward)},
      {"token_logprobs",
       {[] { return onepass_token_logprobs(t[0], t[1], nullptr, t[2], nullptr); },
        [] { op::token_logprobs(v[0], v[1], {}, v[2]); }}},
      {"segment_softmax", grouped(ONEPASS_SOFTMAX, op::segment_softmax)},
      {"segment_softmax backward", grouped(ONEPASS_SOFTMAX, op::segment_softmax_backward)},
      {"segment_log_softmax", grouped(ONEPASS_LOG_SOFTMAX, op::segment_log_softmax)},
      {"segment_log_softmax backward",
       grouped(ONEPASS_LOG_SOFTMAX, op::segment_log_softmax_backward)},
      {"segment_logsumexp", grouped(ONEPASS_LOGSUMEXP, op::segment_logsumexp)},
      {"segment_logsumexp backward", grouped(ONEPASS_LOGSUMEXP, op::segment_logsumexp_backward)},
      {"pack_signs", unary(onepass_pack_signs, op::pack_signs)},
      {"unpack_signs",
       {[] { return onepass_unpack_signs(t[0], 1, t[1], nullptr); },
        [] { op::unpack_signs(v[0], 1, v[1]); }}},
      {"compress_signs",
       {[] {
          const onepass_carry carry{t[1], t[2]};
          const onepass_signs signs{t[3], t[4]};
          return onepass_compress_signs(t[0], &carry, &signs, nullptr);
        },
        [] { op::compress_signs(v[0], {v[1], v[2]}, {v[3], v[4]}); }}},
      {"cast", unary(onepass_cast, op::cast)},
      {"add", binary(onepass_add, op::add)},
      {"subtract", binary(onepass_subtract, op::subtract)},
      {"multiply", binary(onepass_multiply, op::multiply)},
      {"divide", binary(onepass_divide, op::divide)},
      {"minimum", binary(onepass_minimum, op::minimum)},
      {"maximum", binary(onepass_maximum, op::maximum)},
      {"exp", unary(onepass_exp, op::exp)},
      {"log", unary(onepass_log, op::log)},
      {"tanh", unary(onepass_tanh, op::tanh)},
      {"sigmoid", unary(onepass_sigmoid, op::sigmoid)},
      {"relu",
       {[] { return onepass_relu(t[0], nullptr, t[1], nullptr); },
        [] { op::relu(v[0], std::nullopt, v[1]); }}}};
  return table.at(name);
}

}  // namespace

// Makes the call once. Returns null, or why it failed.
extern "C" ONEPASS_API const char* prepare(const char* name, bool in_c, const DLTensor** tensors,
                                           int count, int64_t given_number) {
  static std::string failure;
  t.assign(tensors, tensors + count);
  v.clear();
  for (const DLTensor* tensor : t) v.push_back(view_of(*tensor));
  number = given_number;
  try {
    const Calls calls = calls_of(name);
    call = calls.cpp;
    if (in_c)
      call = [c = calls.c] {
        if (c() != ONEPASS_OK) throw std::runtime_error(onepass_last_error());
      };
    call();
    return nullptr;
  } catch (const std::exception& error) {
    return (failure = error.what()).c_str();
  }
}

extern "C" ONEPASS_API void run() { call(); }
