// A software model of zDNN and the accelerator, to be built as libzdnn.so. Where zDNN promises
// nothing, it is as unhelpful as can be: it refuses to work in place, spoils padding, and lets
// operations such as min and tanh make an ordinary number of the cell that has none.
#include <algorithm>
#include <bit>
#include <cmath>
#include <condition_variable>
#include <cstdarg>
#include <map>
#include <mutex>
#include <set>
#include <string>

#include "zdnn_model.h"

namespace {

constexpr uint16_t sign_bit = 0x8000, no_number = 0x7FFF;
constexpr int64_t page_bytes = 4096;

struct Machine {
  uint32_t max_dim = 32768;
  uint64_t max_bytes = uint64_t{4} << 30;
  std::map<std::string, int64_t> counts = {};
  std::map<std::pair<std::string, int64_t>, zdnn_status> injected = {};
  std::set<void*> buffers = {};
  int awaited = 0;
};

Machine machine;  // NOLINT(bugprone-throwing-static-initialization)
bool is_started = false;
std::mutex mutex;
std::condition_variable met;  // NOLINT(bugprone-throwing-static-initialization)

int64_t groups(int64_t count, int64_t size) { return (count + size - 1) / size; }
int64_t rows_of(const zdnn_tensor_desc& d) { return int64_t{d.dim4} * d.dim3 * d.dim2; }
bool is_number(uint16_t cell) { return (cell & no_number) != no_number; }
bool has_failed(zdnn_status status) {
  return status != ZDNN_OK && status != ZDNN_ELEMENT_RANGE_VIOLATION;
}

// Counts a call, and returns the status that was injected for it.
zdnn_status enter(const char* function) {
  const std::scoped_lock lock(mutex);
  const auto found = machine.injected.find({function, ++machine.counts[function]});
  if (!is_started || machine.max_dim == 0) return ZDNN_UNAVAILABLE_FUNCTION;
  return found != machine.injected.end() ? found->second : ZDNN_OK;
}

zdnn_status check(const zdnn_ztensor& tensor) {
  const zdnn_tensor_desc& d = *tensor.transformed_desc;
  if (d.type != ZDNN_DLFLOAT16) return ZDNN_INVALID_TYPE;
  if (d.format != ZDNN_FORMAT_4DFEATURE) return ZDNN_INVALID_FORMAT;
  const auto [least, most] = std::minmax({d.dim4, d.dim3, d.dim2, d.dim1});
  if (least == 0) return ZDNN_INVALID_SHAPE;
  if (most > machine.max_dim) return ZDNN_EXCEEDS_MDIS;
  if (zdnn_getsize_ztensor(&d) > machine.max_bytes) return ZDNN_EXCEEDS_MTS;
  if (reinterpret_cast<uintptr_t>(tensor.buffer) % page_bytes != 0) return ZDNN_MISALIGNED_TENSOR;
  if (tensor.buffer == nullptr || tensor.buffer_size < zdnn_getsize_ztensor(&d))
    return ZDNN_INVALID_BUFFER;
  return ZDNN_OK;
}

zdnn_status check_operand(const zdnn_ztensor& x, const zdnn_ztensor& out) {
  if (const zdnn_status status = check(x); status != ZDNN_OK) return status;
  if (!x.is_transformed) return ZDNN_INVALID_STATE;
  const zdnn_tensor_desc &d = *x.transformed_desc, &e = *out.transformed_desc;
  if (d.dim4 != e.dim4 || d.dim3 != e.dim3 || d.dim2 != e.dim2 || d.dim1 != e.dim1)
    return ZDNN_INVALID_SHAPE;
  const auto [low, high] = std::minmax(x.buffer, out.buffer);
  const uint64_t distance = static_cast<char*>(high) - static_cast<char*>(low);
  return distance < zdnn_getsize_ztensor(&d) ? ZDNN_INVALID_BUFFER : ZDNN_OK;
}

// Calls body(position, cell) with the row-major position and the cell's index of each element.
template <class Body>
void for_each_element(const zdnn_ztensor& tensor, const Body& body) {
  const int64_t width = tensor.transformed_desc->dim1;
  for (int64_t row = 0; row < rows_of(*tensor.transformed_desc); ++row) {
    for (int64_t column = 0; column < width; column += 64) {
      const int64_t position = row * width + column;
      const int64_t cell =
          zdnn_model_cell(&tensor, position) - static_cast<uint16_t*>(tensor.buffer);
      for (int64_t i = 0; i < std::min<int64_t>(64, width - column); ++i)
        body(position + i, cell + i);
    }
  }
}

uint16_t* spoil(const zdnn_ztensor& tensor) {
  auto* const cells = static_cast<uint16_t*>(tensor.buffer);
  std::fill_n(cells, zdnn_getsize_ztensor(tensor.transformed_desc) / 2, no_number);
  return cells;
}

void note_result(const zdnn_ztensor& out) {
  std::unique_lock lock(mutex);
  const zdnn_tensor_desc& d = *out.transformed_desc;
  machine.counts["pages"] += static_cast<int64_t>(zdnn_getsize_ztensor(&d)) / page_bytes;
  machine.counts["cells"] += rows_of(d) * d.dim1;
  if (machine.buffers.insert(out.buffer).second) ++machine.counts["buffers"];
  if (machine.awaited > 0) --machine.awaited;
  met.notify_all();
  met.wait(lock, [] { return machine.awaited == 0; });
}

template <class Formula>
zdnn_status operate(const char* function, const zdnn_ztensor* a, const zdnn_ztensor* b,
                    zdnn_ztensor* out, const Formula& formula) {
  zdnn_status status = enter(function);
  for (const zdnn_status found :
       {status, check(*out), check_operand(*a, *out), check_operand(*b, *out)}) {
    if (has_failed(found)) return found;
  }
  note_result(*out);
  const auto *x = static_cast<uint16_t*>(a->buffer), *y = static_cast<uint16_t*>(b->buffer);
  uint16_t* const z = spoil(*out);
  const auto value = [](uint16_t cell) {
    return is_number(cell) ? zdnn_model_decode(cell) : HUGE_VAL;
  };
  for_each_element(*out, [&](int64_t /*position*/, int64_t i) {
    z[i] = zdnn_model_encode(formula(value(x[i]), value(y[i])));
    if (!is_number(x[i]) || !is_number(y[i]) || !is_number(z[i]))
      status = ZDNN_ELEMENT_RANGE_VIOLATION;
  });
  out->is_transformed = true;
  return status;
}

}  // namespace

void zdnn_model_reset(uint32_t max_dim, uint64_t max_bytes) { machine = {max_dim, max_bytes}; }

void zdnn_model_inject(const char* function, int64_t call, zdnn_status status) {
  machine.injected[{function, call}] = status;
}

int64_t zdnn_model_count(const char* what) { return machine.counts[what]; }
void zdnn_model_meet(int count) { machine.awaited = count; }

// A sign, 6 bits of exponent with a bias of 31, and 9 of fraction. There are no subnormals, and
// ties round away from 0.
uint16_t zdnn_model_encode(double value) {
  const auto bits = static_cast<int64_t>(std::bit_cast<uint64_t>(value) << 1 >> 1);
  const int64_t size = ((bits >> 42) + 1) / 2 - ((1023 - 31) << 9);
  return (std::signbit(value) ? sign_bit : 0) | std::clamp<int64_t>(size, 0, no_number);
}

double zdnn_model_decode(uint16_t cell) {
  const uint64_t size = cell & no_number;
  if (!is_number(cell)) return NAN;
  const double value = size == 0 ? 0 : std::bit_cast<double>((size + ((1023 - 31) << 9)) << 43);
  return cell >= sign_bit ? -value : value;
}

uint16_t* zdnn_model_cell(const zdnn_ztensor* tensor, int64_t position) {
  const zdnn_tensor_desc& d = *tensor->transformed_desc;
  const int64_t i1 = position % d.dim1, i2 = position / d.dim1 % d.dim2;
  const int64_t plane = position / d.dim1 / d.dim2, i3 = plane % d.dim3, i4 = plane / d.dim3;
  const int64_t strip = (i4 * groups(d.dim1, 64) + i1 / 64) * d.dim3 + i3;
  return static_cast<uint16_t*>(tensor->buffer) + (strip * groups(d.dim2, 32) * 32 + i2) * 64 +
         i1 % 64;
}

void zdnn_init() { is_started = true; }
bool zdnn_is_nnpa_installed() { return machine.max_dim != 0; }
uint32_t zdnn_get_nnpa_max_dim_idx_size() { return is_started ? machine.max_dim : 0; }
uint64_t zdnn_get_nnpa_max_tensor_size() { return is_started ? machine.max_bytes : 0; }
const char* zdnn_get_status_message(zdnn_status /*status*/) { return "the model refused"; }

// NOLINTNEXTLINE(modernize-avoid-variadic-functions)
void zdnn_init_pre_transformed_desc(zdnn_data_layouts layout, zdnn_data_types type,
                                    zdnn_tensor_desc* plain, ...) {
  plain->layout = layout;
  plain->type = type;
  va_list extents;
  va_start(extents, plain);
  for (uint32_t* extent : {&plain->dim4, &plain->dim3, &plain->dim2, &plain->dim1})
    *extent = va_arg(extents, uint32_t);
  va_end(extents);
}

zdnn_status zdnn_generate_transformed_desc(const zdnn_tensor_desc* plain, zdnn_tensor_desc* paged) {
  if (plain->layout != ZDNN_NHWC) return ZDNN_INVALID_LAYOUT;
  if (plain->type != FP32) return ZDNN_INVALID_TYPE;
  *paged = *plain;
  paged->format = ZDNN_FORMAT_4DFEATURE;
  paged->type = ZDNN_DLFLOAT16;
  return ZDNN_OK;
}

uint64_t zdnn_getsize_ztensor(const zdnn_tensor_desc* paged) {
  return page_bytes * paged->dim4 * paged->dim3 * groups(paged->dim2, 32) * groups(paged->dim1, 64);
}

void zdnn_init_ztensor(zdnn_tensor_desc* plain, zdnn_tensor_desc* paged, zdnn_ztensor* tensor) {
  *tensor = {plain, paged, tensor->buffer_size, tensor->buffer, false, {}};
}

zdnn_status zdnn_transform_ztensor(zdnn_ztensor* tensor, ...) {
  va_list rest;
  va_start(rest, tensor);
  const float* const values = va_arg(rest, const float*);
  va_end(rest);
  zdnn_status status = enter(__func__);
  for (const zdnn_status found : {status, check(*tensor)}) {
    if (has_failed(found)) return found;
  }
  if (tensor->is_transformed) return ZDNN_INVALID_STATE;
  uint16_t* const cells = spoil(*tensor);
  for_each_element(*tensor, [&](int64_t position, int64_t i) {
    cells[i] = zdnn_model_encode(values[position]);
    if (!is_number(cells[i])) status = ZDNN_CONVERT_FAILURE;
  });
  tensor->is_transformed = !has_failed(status);
  return status;
}

zdnn_status zdnn_transform_origtensor(const zdnn_ztensor* tensor, void* values) {
  zdnn_status status = enter(__func__);
  for (const zdnn_status found : {status, check(*tensor)}) {
    if (has_failed(found)) return found;
  }
  if (!tensor->is_transformed) return ZDNN_INVALID_STATE;
  const auto* const cells = static_cast<uint16_t*>(tensor->buffer);
  for_each_element(*tensor, [&](int64_t position, int64_t i) {
    static_cast<float*>(values)[position] = static_cast<float>(zdnn_model_decode(cells[i]));
    if (!is_number(cells[i])) status = ZDNN_CONVERT_FAILURE;
  });
  return status;
}

zdnn_status zdnn_add(const zdnn_ztensor* a, const zdnn_ztensor* b, zdnn_ztensor* out) {
  return operate(__func__, a, b, out, std::plus());
}

zdnn_status zdnn_sub(const zdnn_ztensor* a, const zdnn_ztensor* b, zdnn_ztensor* out) {
  return operate(__func__, a, b, out, std::minus());
}

zdnn_status zdnn_mul(const zdnn_ztensor* a, const zdnn_ztensor* b, zdnn_ztensor* out) {
  return operate(__func__, a, b, out, std::multiplies());
}

zdnn_status zdnn_div(const zdnn_ztensor* a, const zdnn_ztensor* b, zdnn_ztensor* out) {
  return operate(__func__, a, b, out, std::divides());
}

zdnn_status zdnn_min(const zdnn_ztensor* a, const zdnn_ztensor* b, zdnn_ztensor* out) {
  return operate(__func__, a, b, out, std::ranges::min);
}

zdnn_status zdnn_max(const zdnn_ztensor* a, const zdnn_ztensor* b, zdnn_ztensor* out) {
  return operate(__func__, a, b, out, std::ranges::max);
}

zdnn_status zdnn_exp(const zdnn_ztensor* x, zdnn_ztensor* out) {
  return operate(__func__, x, x, out, [](double v, double) { return std::exp(v); });
}

zdnn_status zdnn_log(const zdnn_ztensor* x, zdnn_ztensor* out) {
  return operate(__func__, x, x, out, [](double v, double) { return std::log(v); });
}

zdnn_status zdnn_tanh(const zdnn_ztensor* x, zdnn_ztensor* out) {
  return operate(__func__, x, x, out, [](double v, double) { return std::tanh(v); });
}

zdnn_status zdnn_sigmoid(const zdnn_ztensor* x, zdnn_ztensor* out) {
  return operate(__func__, x, x, out, [](double v, double) { return 1 / (1 + std::exp(-v)); });
}

zdnn_status zdnn_relu(const zdnn_ztensor* x, const void* clip, zdnn_ztensor* out) {
  const float given = clip != nullptr ? *static_cast<const float*>(clip) : 0;
  const double rounded = zdnn_model_decode(zdnn_model_encode(given));
  if (!(rounded >= 0)) return ZDNN_INVALID_CLIPPING_VALUE;
  const double limit = rounded > 0 ? rounded : HUGE_VAL;
  return operate(__func__, x, x, out, [&](double v, double) { return std::clamp(v, 0.0, limit); });
}
