/* Stands in for the header of IBM's zDNN. It has only what onepass and its tests use, with the
   names and values that a program for zDNN expects. model.cpp defines the calls. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
  ZDNN_OK = 0,
  ZDNN_ELEMENT_RANGE_VIOLATION = 0x20001,
  ZDNN_INVALID_SHAPE = 0x40001,
  ZDNN_INVALID_LAYOUT = 0x40002,
  ZDNN_INVALID_TYPE = 0x40003,
  ZDNN_INVALID_FORMAT = 0x40004,
  ZDNN_INVALID_CLIPPING_VALUE = 0x4000A,
  ZDNN_UNAVAILABLE_FUNCTION = 0xC0002,
  ZDNN_EXCEEDS_MDIS = 0xC0012,
  ZDNN_EXCEEDS_MTS = 0xC0013,
  ZDNN_MISALIGNED_TENSOR = 0xC0014,
  ZDNN_ALLOCATION_FAILURE = 0x100001,
  ZDNN_INVALID_BUFFER = 0x100002,
  ZDNN_CONVERT_FAILURE = 0x100003,
  ZDNN_INVALID_STATE = 0x100004
} zdnn_status;

typedef enum { ZDNN_1D = 0, ZDNN_NHWC = 8 } zdnn_data_layouts;
typedef enum { ZDNN_FORMAT_4DFEATURE = 0, ZDNN_FORMAT_4DKERNEL = 1 } zdnn_data_formats;
typedef enum { ZDNN_DLFLOAT16 = 0, FP32 = 255 } zdnn_data_types;

typedef struct {
  zdnn_data_layouts layout;
  zdnn_data_formats format;
  zdnn_data_types type;
  uint32_t dim4, dim3, dim2, dim1;
} zdnn_tensor_desc;

typedef struct {
  zdnn_tensor_desc *pre_transformed_desc, *transformed_desc;
  uint64_t buffer_size;
  void* buffer;
  bool is_transformed;
  char unused[31];
} zdnn_ztensor;

void zdnn_init(void);
bool zdnn_is_nnpa_installed(void);
uint32_t zdnn_get_nnpa_max_dim_idx_size(void);
uint64_t zdnn_get_nnpa_max_tensor_size(void);
const char* zdnn_get_status_message(zdnn_status status);

/* Four extents follow, from dim4 on. */
void zdnn_init_pre_transformed_desc(zdnn_data_layouts layout, zdnn_data_types type,
                                    zdnn_tensor_desc* plain, ...);
zdnn_status zdnn_generate_transformed_desc(const zdnn_tensor_desc* plain, zdnn_tensor_desc* paged);
uint64_t zdnn_getsize_ztensor(const zdnn_tensor_desc* paged);
void zdnn_init_ztensor(zdnn_tensor_desc* plain, zdnn_tensor_desc* paged, zdnn_ztensor* tensor);

/* The address of the values follows. */
zdnn_status zdnn_transform_ztensor(zdnn_ztensor* tensor, ...);
zdnn_status zdnn_transform_origtensor(const zdnn_ztensor* tensor, void* values);

zdnn_status zdnn_add(const zdnn_ztensor* a, const zdnn_ztensor* b, zdnn_ztensor* out);
zdnn_status zdnn_sub(const zdnn_ztensor* a, const zdnn_ztensor* b, zdnn_ztensor* out);
zdnn_status zdnn_mul(const zdnn_ztensor* a, const zdnn_ztensor* b, zdnn_ztensor* out);
zdnn_status zdnn_div(const zdnn_ztensor* a, const zdnn_ztensor* b, zdnn_ztensor* out);
zdnn_status zdnn_min(const zdnn_ztensor* a, const zdnn_ztensor* b, zdnn_ztensor* out);
zdnn_status zdnn_max(const zdnn_ztensor* a, const zdnn_ztensor* b, zdnn_ztensor* out);
zdnn_status zdnn_exp(const zdnn_ztensor* x, zdnn_ztensor* out);
zdnn_status zdnn_log(const zdnn_ztensor* x, zdnn_ztensor* out);
zdnn_status zdnn_tanh(const zdnn_ztensor* x, zdnn_ztensor* out);
zdnn_status zdnn_sigmoid(const zdnn_ztensor* x, zdnn_ztensor* out);
zdnn_status zdnn_relu(const zdnn_ztensor* x, const void* clip, zdnn_ztensor* out);

#ifdef __cplusplus
}
#endif
