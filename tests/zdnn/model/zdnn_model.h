/* How tests steer the model, and see what it was asked to do. */
#pragma once

#include <zdnn.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Starts again as a machine with these limits, or without an accelerator if `max_dim` is 0. At
   first it is a z16. */
void zdnn_model_reset(uint32_t max_dim, uint64_t max_bytes);

/* The `call`th call of this function since the reset, from 1, returns `status`. With a range
   violation it does its work too. */
void zdnn_model_inject(const char* function, int64_t call, zdnn_status status);

/* Calls of a function since the reset. Also "pages", "cells" and "buffers": how many the operations
   wrote, the last without repeats. */
int64_t zdnn_model_count(const char* what);

/* The next `count` operations wait for each other, so they need as many threads. */
void zdnn_model_meet(int count);

/* Between numbers and cells. What has no number is NaN. */
uint16_t zdnn_model_encode(double value);
double zdnn_model_decode(uint16_t cell);
/* The cell of the element with this row-major position. */
uint16_t* zdnn_model_cell(const zdnn_ztensor* tensor, int64_t position);

#ifdef __cplusplus
}
#endif
