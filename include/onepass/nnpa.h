/* zDNN's 11 elementwise functions, for transformed tensors of any size. Only a library that was
   built with ONEPASS_ZDNN has them.

   The tensors are DLFLOAT16 feature tensors of one transformed shape. `out` may have an operand's
   buffer, and may not overlap it otherwise.

   With ZDNN_ELEMENT_RANGE_VIOLATION, all of `out` is computed and holds what the accelerator gave.
   After any other status but ZDNN_OK, onepass_last_error() has the cause. A bad argument leaves
   `out` as it was; after a failure on a tile, it is partly written and not `is_transformed`. */
#pragma once

#include "onepass/onepass.h"

#ifdef __cplusplus
extern "C" {
#endif

/* In here, because it declares C linkage itself only from zDNN 1.1.2 on. */
#include <zdnn.h>

ONEPASS_API zdnn_status onepass_zdnn_add(const zdnn_ztensor* a, const zdnn_ztensor* b,
                                         zdnn_ztensor* out);
ONEPASS_API zdnn_status onepass_zdnn_sub(const zdnn_ztensor* a, const zdnn_ztensor* b,
                                         zdnn_ztensor* out);
ONEPASS_API zdnn_status onepass_zdnn_mul(const zdnn_ztensor* a, const zdnn_ztensor* b,
                                         zdnn_ztensor* out);
ONEPASS_API zdnn_status onepass_zdnn_div(const zdnn_ztensor* a, const zdnn_ztensor* b,
                                         zdnn_ztensor* out);
ONEPASS_API zdnn_status onepass_zdnn_min(const zdnn_ztensor* a, const zdnn_ztensor* b,
                                         zdnn_ztensor* out);
ONEPASS_API zdnn_status onepass_zdnn_max(const zdnn_ztensor* a, const zdnn_ztensor* b,
                                         zdnn_ztensor* out);

ONEPASS_API zdnn_status onepass_zdnn_exp(const zdnn_ztensor* x, zdnn_ztensor* out);
ONEPASS_API zdnn_status onepass_zdnn_log(const zdnn_ztensor* x, zdnn_ztensor* out);
ONEPASS_API zdnn_status onepass_zdnn_tanh(const zdnn_ztensor* x, zdnn_ztensor* out);
ONEPASS_API zdnn_status onepass_zdnn_sigmoid(const zdnn_ztensor* x, zdnn_ztensor* out);

/* `clip` points to a float. Null or 0 means none; any other is a positive DLFLOAT16 number. */
ONEPASS_API zdnn_status onepass_zdnn_relu(const zdnn_ztensor* x, const void* clip,
                                          zdnn_ztensor* out);

#ifdef __cplusplus
}
#endif
