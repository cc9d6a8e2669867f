#include "harness.h"

#include <cstdlib>
#include <numeric>

#include "core/layout.h"
#include "core/plan.h"
#include "cpu/targets.h"
#include "gpu/gpu.h"

namespace onepass::test {
namespace {

Device current_device;
bool on_host = false;
bool in_pinned_memory = false;
constexpr std::byte filler{0xFF};

struct Format {
  int fraction_bits;
  int min_exponent;
};

std::string variable(const char* name) {
  const char* const value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe)
  return value != nullptr ? value : "";
}

Format format_of(DType dtype) {
  constexpr Format formats[] = {{10, -14}, {7, -126}, {23, -126}, {52, -1022}};
  return formats[static_cast<int>(dtype)];
}

uint64_t encode(DType dtype, double value) {
  if (!is_float(dtype)) return static_cast<uint64_t>(static_cast<int64_t>(value));
  if (dtype == DType::float64) return std::bit_cast<uint64_t>(value);
  const auto bits = std::bit_cast<uint32_t>(static_cast<float>(value));
  if (dtype != DType::float16) return dtype == DType::float32 ? bits : bits >> 16;
  const uint64_t sign = std::signbit(value) ? 0x8000 : 0;
  if (!std::isfinite(value)) return sign | (std::isnan(value) ? 0x7E00 : 0x7C00);
  const double unit = ulp(dtype, value);
  return sign | (static_cast<uint64_t>(std::abs(value) / unit) +
                 (static_cast<uint64_t>(std::ilogb(unit) + 24) << 10));
}

template <class Body>
void with_bits_type(DType dtype, const Body& body) {
  switch (size_of(dtype)) {
    case 1: return body(uint8_t{});
    case 2: return body(uint16_t{});
    case 4: return body(uint32_t{});
    default: return body(uint64_t{});
  }
}

void transfer(Device device, void* to, const void* from, size_t bytes) {
  if (device.type == DeviceType::cpu) {
    std::memcpy(to, from, bytes);
  } else if constexpr (gpu::built) {
    gpu::copy({"test", device, nullptr}, to, from, bytes);
  }
}

Dims strides_for(const Dims& shape, int64_t size, Layout layout) {
  Dims strides = shape;
  int64_t stride = layout == Layout::stepped     ? 2 * size
                   : layout == Layout::unaligned ? size + 1
                                                 : size;
  std::vector<int> fastest_first(shape.size());
  std::iota(fastest_first.begin(), fastest_first.end(), 0);
  if (layout != Layout::transposed) std::ranges::reverse(fastest_first);
  if (layout == Layout::shuffled) std::ranges::shuffle(fastest_first, generator());
  for (const int axis : fastest_first) {
    strides[axis] = layout == Layout::reversed ? -stride : stride;
    stride *= std::max<int64_t>(shape[axis], 1) + (layout == Layout::sliced ? 1 : 0);
  }
  return strides;
}

}  // namespace

void on_each_backend(const std::function<void()>& body) {
  const std::string only = variable("ONEPASS_TEST_BACKEND");
  const auto run = [&](Device device, const std::string& name) {
    INFO("back end: ", name);
    current_device = device;
    generator().seed(2027);  // NOLINT(bugprone-random-generator-seed)
    body();
  };
  for (const cpu::Target target : cpu::available_targets()) {
    cpu::set_target(target);
    if (only != "gpu") run({}, cpu::target_name(target));
  }
  static const std::vector<DeviceInfo> gpus =
      only == "cpu" ? std::vector<DeviceInfo>() : info().devices;
  REQUIRE((only != "gpu" || !gpus.empty()));
  if (gpus.empty()) return;
  if constexpr (gpu::built) {
    const std::string width = variable("ONEPASS_TEST_WIDTH");
    if (!width.empty()) gpu::abilities_of("test", gpus[0].device).width = std::stoi(width);
  }
  run(gpus[0].device, gpus[0].name);
}

Device device() { return current_device; }

OnHost::OnHost(bool pinned) {
  on_host = true;
  in_pinned_memory = pinned && current_device.type != DeviceType::cpu;
}

OnHost::~OnHost() { on_host = in_pinned_memory = false; }

std::mt19937_64& generator() {
  static std::mt19937_64 engine;  // NOLINT(bugprone-random-generator-seed)
  return engine;
}

int64_t random_int(int64_t low, int64_t high) {
  return std::uniform_int_distribution(low, high)(generator());
}

Values random_values(int64_t count, double spread) {
  std::uniform_real_distribution<double> distribution(-2 * spread, 2 * spread);
  Values values(count);
  for (double& value : values) value = distribution(generator());
  return values;
}

double ulp(DType dtype, double value) {
  const Format format = format_of(dtype);
  return std::ldexp(1.0, std::max(std::ilogb(value), format.min_exponent) - format.fraction_bits);
}

double round_to(DType dtype, double value) {
  if (!is_float(dtype) || dtype == DType::float64) return value;
  value = static_cast<float>(value);
  if (dtype == DType::float32 || !std::isfinite(value)) return value;
  const double unit = ulp(dtype, value);
  const double rounded = std::nearbyint(value / unit) * unit;
  return std::ilogb(rounded) > 1 - format_of(dtype).min_exponent ? std::copysign(inf, value)
                                                                 : rounded;
}

double decode(DType dtype, uint64_t bits) {
  switch (dtype) {
    case DType::float64: return std::bit_cast<double>(bits);
    case DType::float32: return std::bit_cast<float>(static_cast<uint32_t>(bits));
    case DType::bfloat16: return decode(DType::float32, bits << 16);
    case DType::int32: return static_cast<int32_t>(bits);
    case DType::float16: break;
    default: return static_cast<double>(static_cast<int64_t>(bits));
  }
  const auto exponent = static_cast<int>(bits >> 10 & 31);
  const auto fraction = static_cast<double>(bits & 1023);
  const double magnitude =
      exponent == 31 ? (fraction == 0 ? inf : nan)
                     : std::ldexp(fraction + (exponent > 0 ? 1024 : 0), std::max(exponent, 1) - 25);
  return (bits & 0x8000) != 0 ? -magnitude : magnitude;
}

// Inputs end with their memory, so that sanitizers see a read past the end.
Array::Array(DType dtype, const Dims& shape, const Values& values, Layout layout)
    : Array(dtype, shape, values, layout, 0) {}

Array::Array(DType dtype, const Dims& shape, Layout layout)
    : Array(dtype, shape, Values(View(nullptr, dtype, shape).size(), 77), layout, 64) {}

Array::Array(DType dtype, const Dims& shape, const Values& given, Layout layout, int64_t margin)
    : view(nullptr, dtype, shape, on_host ? Device{} : current_device),
      values(given),
      offsets_(given.size()),
      pinned_(in_pinned_memory) {
  REQUIRE(std::ssize(given) == view.size());
  if (layout == Layout::unaligned && view.device.type != DeviceType::cpu) layout = Layout::offset;
  const int64_t size = size_of(dtype);
  view.byte_strides = strides_for(shape, size, layout);
  int64_t reach = 0;
  for (int axis = 0; axis < shape.size(); ++axis) {
    reach += std::max<int64_t>(shape[axis] - 1, 0) * std::abs(view.byte_strides[axis]);
  }
  const int64_t lead = margin + (layout == Layout::offset      ? size
                                 : layout == Layout::unaligned ? 1
                                                               : 0);
  bytes_ = lead + reach + size + margin;
  if (view.device.type == DeviceType::cpu && !pinned_) {
    memory_ = static_cast<std::byte*>(::operator new(bytes_, std::align_val_t{64}));
  } else if constexpr (gpu::built) {
    memory_ = static_cast<std::byte*>((pinned_ ? gpu::allocate_pinned : gpu::allocate)(
        {"test", current_device, nullptr}, bytes_));
  }
  view.data = memory_ + lead + (layout == Layout::reversed ? reach : 0);

  std::vector<std::byte> host(bytes_, filler);
  const View walk = merged(view);
  with_bits_type(dtype, [&](auto bits) {
    for (int64_t i = 0; i < std::ssize(values); ++i) {
      offsets_[i] = address_of(walk, i) - memory_;
      values[i] = round_to(dtype, values[i]);
      bits = static_cast<decltype(bits)>(encode(dtype, values[i]));
      std::memcpy(&host[offsets_[i]], &bits, sizeof(bits));
    }
  });
  transfer(view.device, memory_, host.data(), bytes_);
}

Array::~Array() {
  if (view.device.type == DeviceType::cpu && !pinned_) {
    ::operator delete(memory_, std::align_val_t{64});
  } else if constexpr (gpu::built) {
    (pinned_ ? gpu::release_pinned : gpu::release)({"test", current_device, nullptr}, memory_);
  }
}

Values Array::read() const {
  std::vector<std::byte> host(bytes_);
  transfer(view.device, host.data(), memory_, bytes_);
  Values result(offsets_.size());
  with_bits_type(view.dtype, [&](auto bits) {
    for (size_t i = 0; i < result.size(); ++i) {
      result[i] = decode(view.dtype, load_unaligned<decltype(bits)>(&host[offsets_[i]]));
      std::fill_n(&host[offsets_[i]], sizeof(bits), filler);
    }
  });
  REQUIRE_MESSAGE(std::ranges::count(host, filler) == std::ssize(host),
                  "a byte outside the array changed");
  return result;
}

Values broadcast(const Array& array, const Dims& shape) {
  const View positions = merged(broadcast_to(View(array.values.data(), array.view.shape), shape));
  Values result(positions.size());
  for (int64_t i = 0; i < positions.size(); ++i)
    result[i] = load_unaligned<double>(address_of(positions, i));
  return result;
}

void expect_near(const Array& result, const Values& expected, Tolerance tolerance) {
  const Values actual = result.read();
  const DType dtype = result.view.dtype;
  REQUIRE(actual.size() == expected.size());
  for (size_t i = 0; i < actual.size(); ++i) {
    const double wanted = expected[i];
    if (actual[i] == round_to(dtype, wanted) || (std::isnan(actual[i]) && std::isnan(wanted)))
      continue;
    if (std::isfinite(wanted) &&
        std::abs(actual[i] - wanted) <= tolerance.ulps * ulp(dtype, wanted) +
                                            tolerance.relative * std::abs(wanted) +
                                            tolerance.absolute) {
      continue;
    }
    FAIL(
        text("element ", i, " of ", dtype, result.view.shape, " is ", actual[i], ", not ", wanted));
  }
}

void expect_same(const Values& actual, const Values& expected) {
  REQUIRE(actual.size() == expected.size());
  for (size_t i = 0; i < actual.size(); ++i) {
    if (std::bit_cast<uint64_t>(actual[i]) == std::bit_cast<uint64_t>(expected[i])) continue;
    if (std::isnan(actual[i]) && std::isnan(expected[i])) continue;
    FAIL(text("element ", i, " is ", actual[i], ", not ", expected[i]));
  }
}

void expect_error(ErrorCode code, const std::string& message, const std::function<void()>& call) {
  try {
    call();
  } catch (const Error& error) {
    CHECK(error.code() == code);
    CHECK(std::string(error.what()).substr(0, message.size()) == message);
    return;
  }
  FAIL("no error: ", message);
}

double logsumexp_of(const Values& values) {
  if (std::ranges::any_of(values, [](double value) { return std::isnan(value); })) return nan;
  const double top = values.empty() ? -inf : std::ranges::max(values);
  if (std::isinf(top)) return top;
  double sum = 0, lost = 0;  // Kahan's summation.
  for (const double value : values) {
    const double term = std::exp(value - top) - lost;
    lost = (sum + term) - sum - term;
    sum += term;
  }
  return top + std::log(sum);
}

}  // namespace onepass::test
