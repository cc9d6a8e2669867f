// Between DLPack's descriptions and ours.
#pragma once

#include <dlpack/dlpack.h>

#include <optional>

#include "onepass/core.hpp"

namespace onepass {

std::optional<DType> from_dlpack(DLDataType dtype);
DLDataType to_dlpack(DType dtype);

void check_rank(int64_t rank, const char* function, const char* argument);

// `function` and `argument` are for the message, if the tensor is one that we cannot describe.
Device from_dlpack(DLDevice device, const char* function, const char* argument);
View from_dlpack(const DLTensor& tensor, const char* function, const char* argument);

}  // namespace onepass
