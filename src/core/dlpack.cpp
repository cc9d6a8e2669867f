#include "core/dlpack.h"

#include "core/base.h"
#include "core/text.h"

namespace onepass {

Device from_dlpack(DLDevice device, const char* function, const char* argument) {
  switch (device.device_type) {
    case kDLCPU:
    case kDLCUDAHost:
    case kDLROCMHost: return {};
    case kDLCUDA:
    case kDLCUDAManaged: return {DeviceType::cuda, device.device_id};
    case kDLROCM: return {DeviceType::rocm, device.device_id};
    case kDLOneAPI: return {DeviceType::oneapi, device.device_id};
    default:
      fail(ErrorCode::value, function, argument, " is on an unsupported device: DLPack type ",
           static_cast<int>(device.device_type));
  }
}

DLDataType to_dlpack(DType dtype) {
  constexpr uint8_t codes[] = {kDLFloat, kDLBfloat, kDLFloat, kDLFloat, kDLInt, kDLInt, kDLUInt};
  return {codes[static_cast<int>(dtype)], static_cast<uint8_t>(8 * size_of(dtype)), 1};
}

std::optional<DType> from_dlpack(DLDataType dtype) {
  for (int i = 0; i <= static_cast<int>(DType::uint8); ++i) {
    const DLDataType known = to_dlpack(static_cast<DType>(i));
    if (dtype.code == known.code && dtype.bits == known.bits && dtype.lanes == 1) {
      return static_cast<DType>(i);
    }
  }
  return std::nullopt;
}

void check_rank(int64_t rank, const char* function, const char* argument) {
  if (rank < 0 || rank > max_rank) {
    fail(ErrorCode::value, function, argument, " has ", rank, " dimensions; the limit is ",
         max_rank);
  }
}

View from_dlpack(const DLTensor& tensor, const char* function, const char* argument) {
  const std::optional<DType> dtype = from_dlpack(tensor.dtype);
  if (!dtype) {
    fail(ErrorCode::type, function, argument, " has an unsupported dtype: DLPack code ",
         tensor.dtype.code, " with ", tensor.dtype.bits, " bits and ", tensor.dtype.lanes,
         " lanes");
  }
  const Device device = from_dlpack(tensor.device, function, argument);
  check_rank(tensor.ndim, function, argument);
  if (tensor.ndim > 0 && tensor.shape == nullptr) {
    fail(ErrorCode::value, function, argument, " has no shape");
  }
  const auto dims = [&](const int64_t* values) {
    return Dims(std::span(values, static_cast<size_t>(tensor.ndim)));
  };
  const std::byte* data = static_cast<std::byte*>(tensor.data);
  if (data != nullptr) data += tensor.byte_offset;
  if (tensor.strides == nullptr) return {data, *dtype, dims(tensor.shape), device};
  return {data, *dtype, dims(tensor.shape), dims(tensor.strides), device};
}

}  // namespace onepass
