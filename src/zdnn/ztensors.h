// The 11 operations on transformed tensors of any size.
#pragma once

#include "core/call.h"
#include "onepass/chain.hpp"
#include "zdnn/library.h"

namespace onepass::zdnn {

// A tensor's pages along each axis of its memory, from the slowest.
Dims pages_along(const zdnn_tensor_desc& description);

// The tensors are valid and of one shape, and `out` has an operand's buffer or overlaps neither.
// Returns whether there was a range violation.
bool run(Call& call, Formula formula, const zdnn_ztensor& a, const zdnn_ztensor& b, float clip,
         zdnn_ztensor& out);

}  // namespace onepass::zdnn
