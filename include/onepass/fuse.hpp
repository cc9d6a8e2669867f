// Writes a chain down from a function:
//   const Chain chain = fuse<3>([](Value a, Value b, Value c) { return tanh(a * b + c); });
#pragma once

#include <array>
#include <limits>
#include <utility>

#include "onepass/chain.hpp"

namespace onepass {

// A number, or what stands for an array while `fuse` calls its function.
class Value {
 public:
  struct Record {
    int inputs;
    std::vector<Step> steps;
  };

  Value(double number) : number_(number) {}  // NOLINT(google-explicit-constructor)
  Value(Record& record, int index) : record_(&record), index_(index) {}

  [[nodiscard]] int index_in(Record& record) const {
    if (record_ == nullptr) return append(record, {Formula::constant, 0, 0, number_}).index_;
    if (record_ != &record) throw Error(ErrorCode::value, "fuse: a value is from another chain");
    return index_;
  }

  static Value step(Formula formula, const Value& a, const Value& b) {
    Record* const record = a.record_ != nullptr ? a.record_ : b.record_;
    if (record == nullptr) throw Error(ErrorCode::value, "fuse: a step has only numbers");
    return append(*record, {formula, a.index_in(*record), b.index_in(*record)});
  }

  friend Value operator+(Value a, Value b) { return step(Formula::add, a, b); }
  friend Value operator-(Value a, Value b) { return step(Formula::subtract, a, b); }
  friend Value operator*(Value a, Value b) { return step(Formula::multiply, a, b); }
  friend Value operator/(Value a, Value b) { return step(Formula::divide, a, b); }
  friend Value operator-(Value x) { return x * -1.0; }
  friend Value minimum(Value a, Value b) { return step(Formula::minimum, a, b); }
  friend Value maximum(Value a, Value b) { return step(Formula::maximum, a, b); }
  friend Value pow(Value a, Value b) { return step(Formula::power, a, b); }
  friend Value exp(Value x) { return step(Formula::exp, x, x); }
  friend Value log(Value x) { return step(Formula::log, x, x); }
  friend Value tanh(Value x) { return step(Formula::tanh, x, x); }
  friend Value sigmoid(Value x) { return step(Formula::sigmoid, x, x); }
  friend Value sqrt(Value x) { return step(Formula::sqrt, x, x); }
  friend Value relu(Value x, double clip = std::numeric_limits<double>::infinity()) {
    return step(Formula::relu, x, clip);
  }

 private:
  static Value append(Record& record, const Step& step) {
    record.steps.push_back(step);
    return {record, record.inputs + static_cast<int>(record.steps.size()) - 1};
  }

  Record* record_ = nullptr;
  int index_ = 0;
  double number_ = 0;
};

// `function` takes `inputs` values, and returns a value or a std::array of them.
template <int inputs, class Function>
Chain fuse(const Function& function) {
  Value::Record record{inputs, {}};
  const auto returned = [&]<int... i>(std::integer_sequence<int, i...>) {
    return function(Value(record, i)...);
  }(std::make_integer_sequence<int, inputs>{});
  std::vector<int> results;
  if constexpr (std::is_same_v<decltype(returned), const Value>) {
    results.push_back(returned.index_in(record));
  } else {
    for (const Value& value : returned) results.push_back(value.index_in(record));
  }
  return {inputs, record.steps, results};
}

}  // namespace onepass
