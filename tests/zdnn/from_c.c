/* Both ways to the accelerator, from C and through the shared library. */
#include <onepass/nnpa.h>
#include <stdio.h>
#include <string.h>
#include <zdnn_model.h>

#define EXPECT(condition)                                           \
  if (!(condition)) {                                               \
    printf("not true: %s; %s\n", #condition, onepass_last_error()); \
    return 1;                                                       \
  }

static int on_arrays(void) {
  float values[] = {3, 0, 4};
  int64_t length = 3;
  DLTensor x = {.data = values, .device = {kDLCPU, 0}, .ndim = 1, .shape = &length};
  x.dtype = (DLDataType){kDLFloat, 32, 1};
  const DLDevice nnpa = {kDLExtDev, 0};
  const onepass_context context = {.device = &nnpa};
  EXPECT(onepass_log(&x, &x, &context) == ONEPASS_OK)
  EXPECT(values[0] == 562.0F / 512 && values[1] != values[1] && values[2] == 710.0F / 512)
  zdnn_model_inject("zdnn_log", 2, ZDNN_INVALID_SHAPE);
  EXPECT(onepass_log(&x, &x, &context) == ONEPASS_DEVICE_ERROR)
  EXPECT(strstr(onepass_last_error(), "log: zdnn_log failed on tile 1 of 1") != NULL)
  x.device = nnpa;
  EXPECT(onepass_log(&x, &x, &context) == ONEPASS_VALUE_ERROR)
  return 0;
}

static int on_ztensors(void) {
  static char memory[3 * 4096];
  zdnn_tensor_desc paged = {ZDNN_NHWC, ZDNN_FORMAT_4DFEATURE, ZDNN_DLFLOAT16, 1, 1, 1, 65};
  zdnn_ztensor x = {.transformed_desc = &paged, .buffer_size = 8192, .is_transformed = true};
  x.buffer = memory + -(uintptr_t)memory % 4096;
  *zdnn_model_cell(&x, 64) = zdnn_model_encode(3);
  /* The function stands in for zDNN's, with the same type. */
  zdnn_status (*multiply)(const zdnn_ztensor*, const zdnn_ztensor*, zdnn_ztensor*) = zdnn_mul;
  EXPECT(multiply(&x, &x, &x) == ZDNN_EXCEEDS_MDIS)
  multiply = onepass_zdnn_mul;
  EXPECT(multiply(&x, &x, &x) == ZDNN_OK)
  EXPECT(zdnn_model_decode(*zdnn_model_cell(&x, 64)) == 9)
  return 0;
}

int main(void) {
  zdnn_model_reset(64, 4096);
  return on_arrays() || on_ztensors();
}
