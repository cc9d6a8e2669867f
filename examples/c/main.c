/* The logsumexp of each row of a matrix, through the C API. */
#include <onepass/onepass.h>
#include <stdio.h>

int main(void) {
  float logits[2][3] = {{0, 0, 0}, {1000, 1000, -1000}};
  float totals[2];
  int64_t shape[] = {2, 3};
  const int64_t axis = 1;
  const DLDevice cpu = {kDLCPU, 0};
  const DLDataType float32 = {kDLFloat, 32, 1};
  const DLTensor x = {.data = logits, .device = cpu, .ndim = 2, .dtype = float32, .shape = shape};
  const DLTensor out = {.data = totals, .device = cpu, .ndim = 1, .dtype = float32, .shape = shape};

  if (onepass_logsumexp(&x, &axis, 1, &out, NULL) != ONEPASS_OK) {
    puts(onepass_last_error());
    return 1;
  }
  printf("%g %g\n", totals[0], totals[1]); /* log(3), and 1000 + log(2) */
  return totals[1] > 1000.69F && totals[1] < 1000.70F ? 0 : 1;
}
