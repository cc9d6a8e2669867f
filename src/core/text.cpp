#include "core/text.h"

#include <charconv>

namespace onepass {

std::string to_text(DType dtype) {
  constexpr const char* names[] = {"float16", "bfloat16", "float32", "float64",
                                   "int32",   "int64",    "uint8"};
  return names[static_cast<int>(dtype)];
}

std::string to_text(Device device) {
  switch (device.type) {
    case DeviceType::cpu: return "cpu";
    case DeviceType::cuda: return text("cuda:", device.index);
    case DeviceType::rocm: return text("rocm:", device.index);
    case DeviceType::nnpa: return text("nnpa:", device.index);
    default: return text("oneapi:", device.index);
  }
}

std::string to_text(const Dims& dims) {
  std::string result = "(";
  for (int i = 0; i < dims.size(); ++i) result += text(i > 0 ? ", " : "", dims[i]);
  return result + (dims.size() == 1 ? ",)" : ")");
}

std::string to_text(double number) {
  char digits[32];
  return {digits, std::to_chars(std::begin(digits), std::end(digits), number).ptr};
}

}  // namespace onepass
