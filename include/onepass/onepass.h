/* The C API. Each function is that of the same name in the C++ headers, which describe it. */
#pragma once

#include <dlpack/dlpack.h>
#include <stddef.h>
#include <stdint.h>

#include "onepass/export.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum onepass_status {
  ONEPASS_OK = 0,
  ONEPASS_TYPE_ERROR,
  ONEPASS_VALUE_ERROR,
  ONEPASS_NOT_COALESCED,
  ONEPASS_OUT_OF_MEMORY,
  ONEPASS_DEVICE_ERROR,
  ONEPASS_CANCELLED
} onepass_status;

/* The message of the calling thread's last failure, valid until its next one. */
ONEPASS_API const char* onepass_last_error(void);

typedef struct onepass_split_report {
  int64_t tiles;
  double split_seconds;
  double compute_seconds;
  double merge_seconds;
} onepass_split_report;

typedef struct onepass_split {
  int64_t max_bytes;
  int64_t max_dim;
  onepass_split_report* report;
  /* If it returns other than 0, the call ends with ONEPASS_CANCELLED. */
  int (*progress)(void* user, int64_t done, int64_t total);
  void* user;
} onepass_split;

/* A null context, like a zeroed one, means the default stream and the library's own scratch. */
typedef struct onepass_context {
  void* stream;  /* A cudaStream_t, a hipStream_t or a sycl::queue*. */
  void* scratch; /* Memory on the tensors' device. */
  size_t scratch_bytes;
  size_t* scratch_needed; /* If set, the call only checks its arguments and fills this in. */
  const DLDevice* device; /* To stream tensors on the host through. kDLExtDev is the NNPA. */
  const onepass_split* split;
} onepass_context;

ONEPASS_API const char* onepass_version(void);
ONEPASS_API int onepass_num_threads(void);
ONEPASS_API onepass_status onepass_set_num_threads(int threads);

/* Null `axes` means all of them. */
ONEPASS_API onepass_status onepass_logsumexp(const DLTensor* x, const int64_t* axes, int num_axes,
                                             const DLTensor* out, const onepass_context* context);
ONEPASS_API onepass_status onepass_logsumexp_backward(const DLTensor* x, const DLTensor* grad,
                                                      const int64_t* axes, int num_axes,
                                                      const DLTensor* out,
                                                      const onepass_context* context);
ONEPASS_API onepass_status onepass_weighted_logsumexp(const DLTensor* x, const DLTensor* b,
                                                      const int64_t* axes, int num_axes,
                                                      int is_signed, const DLTensor* out,
                                                      const onepass_context* context);

ONEPASS_API onepass_status onepass_softmax(const DLTensor* x, int64_t axis, const DLTensor* out,
                                           const onepass_context* context);
ONEPASS_API onepass_status onepass_log_softmax(const DLTensor* x, int64_t axis, const DLTensor* out,
                                               const onepass_context* context);
ONEPASS_API onepass_status onepass_softmax_backward(const DLTensor* y, const DLTensor* grad,
                                                    int64_t axis, const DLTensor* out,
                                                    const onepass_context* context);
ONEPASS_API onepass_status onepass_log_softmax_backward(const DLTensor* y, const DLTensor* grad,
                                                        int64_t axis, const DLTensor* out,
                                                        const onepass_context* context);

/* Null options mean a temperature of 1, an ignore_index of -100, and nothing else. */
typedef struct onepass_token_options {
  double temperature;
  int64_t ignore_index;
  int entropy;
  int total;
  const DLTensor* weights;
} onepass_token_options;

ONEPASS_API onepass_status onepass_token_logprobs(const DLTensor* logits, const DLTensor* labels,
                                                  const onepass_token_options* options,
                                                  const DLTensor* out,
                                                  const onepass_context* context);
ONEPASS_API onepass_status onepass_token_statistics(const DLTensor* logits, const DLTensor* labels,
                                                    const onepass_token_options* options,
                                                    const DLTensor* out,
                                                    const onepass_context* context);
ONEPASS_API onepass_status onepass_token_statistics_backward(
    const DLTensor* logits, const DLTensor* labels, const onepass_token_options* options,
    const DLTensor* statistics, const DLTensor* grad, const DLTensor* out,
    const onepass_context* context);

/* A sparse pattern of `rank` axes: COO if `coordinates` is given, with shape (rank, entries), else
   CSR. */
typedef struct onepass_pattern {
  int rank;
  const int64_t* shape;
  const DLTensor* coordinates;
  const DLTensor* ptr;
  const DLTensor* columns;
} onepass_pattern;

typedef struct onepass_segments onepass_segments;

/* Exactly one of the four pointers is given. */
typedef struct onepass_groups {
  const DLTensor* ptr;
  const DLTensor* index;
  const int64_t* num_segments; /* With those two. Null leaves it open. */
  const onepass_pattern* pattern;
  int64_t axis; /* With the pattern. */
  const onepass_segments* segments;
} onepass_groups;

/* Checks and sorts the groups once. Destroy them when the streams have passed all their calls. */
ONEPASS_API onepass_status onepass_segments_create(const onepass_groups* groups,
                                                   onepass_segments** segments,
                                                   const onepass_context* context);
ONEPASS_API int64_t onepass_segments_count(const onepass_segments* segments);
ONEPASS_API void onepass_segments_destroy(onepass_segments* segments);

typedef enum onepass_reduction {
  ONEPASS_SOFTMAX,
  ONEPASS_LOG_SOFTMAX,
  ONEPASS_LOGSUMEXP,
  ONEPASS_SUM
} onepass_reduction;

/* segment_softmax, segment_log_softmax, segment_logsumexp or segment_sum. With a pattern, the first
   two are sparse_softmax and sparse_log_softmax. */
ONEPASS_API onepass_status onepass_segment_reduce(onepass_reduction reduction,
                                                  const DLTensor* values,
                                                  const onepass_groups* groups, const DLTensor* out,
                                                  const onepass_context* context);
/* The gradients of the first three. `saved` is the result or, for logsumexp, the values. */
ONEPASS_API onepass_status onepass_segment_reduce_backward(
    onepass_reduction reduction, const DLTensor* saved, const DLTensor* grad,
    const onepass_groups* groups, const DLTensor* out, const onepass_context* context);

/* Short forms of ONEPASS_SOFTMAX. Exactly one of `ptr` and `index` is given, and a negative
   `num_segments` leaves it open. `shape` has one number for each row of `coordinates`. */
ONEPASS_API onepass_status onepass_segment_softmax(const DLTensor* values, const DLTensor* ptr,
                                                   const DLTensor* index, int64_t num_segments,
                                                   const DLTensor* out,
                                                   const onepass_context* context);
ONEPASS_API onepass_status onepass_sparse_softmax_coo(const DLTensor* values,
                                                      const DLTensor* coordinates,
                                                      const int64_t* shape, int64_t axis,
                                                      const DLTensor* out,
                                                      const onepass_context* context);
ONEPASS_API onepass_status onepass_sparse_softmax_csr(const DLTensor* values, const DLTensor* ptr,
                                                      const DLTensor* columns,
                                                      const int64_t shape[2], int64_t axis,
                                                      const DLTensor* out,
                                                      const onepass_context* context);

/* In each of these, both patterns have one layout. */
ONEPASS_API onepass_status onepass_coalesce(const DLTensor* values, const onepass_pattern* pattern,
                                            const onepass_pattern* coalesced, const DLTensor* out,
                                            int64_t* count, const onepass_context* context);
ONEPASS_API onepass_status onepass_match_entries(const DLTensor* values,
                                                 const onepass_pattern* pattern,
                                                 const onepass_pattern* wanted, const DLTensor* out,
                                                 const onepass_context* context);

ONEPASS_API onepass_status onepass_pack_signs(const DLTensor* x, const DLTensor* out,
                                              const onepass_context* context);
ONEPASS_API onepass_status onepass_unpack_signs(const DLTensor* bits, double scale,
                                                const DLTensor* out,
                                                const onepass_context* context);

typedef struct onepass_carry {
  const DLTensor* values;
  const DLTensor* scale;
} onepass_carry;

typedef struct onepass_signs {
  const DLTensor* bits;
  const DLTensor* scales;
} onepass_signs;

typedef struct onepass_frozen_adam {
  const DLTensor* exp_avg;
  const DLTensor* exp_avg_sq;
  double lr;
  double beta1;
  double beta2;
  double eps;
  double weight_decay;
  int64_t warmup_steps;
  int64_t step;
} onepass_frozen_adam;

ONEPASS_API onepass_status onepass_compress_signs(const DLTensor* x, const onepass_carry* carry,
                                                  const onepass_signs* out,
                                                  const onepass_context* context);
ONEPASS_API onepass_status onepass_carried_error(const onepass_carry* carry, const DLTensor* out,
                                                 const onepass_context* context);
/* `exp_avg_sq` is null unless the signs come from onepass_compress_momentum. */
ONEPASS_API onepass_status onepass_average_signs(const onepass_signs* signs,
                                                 const DLTensor* exp_avg_sq,
                                                 const onepass_carry* carry,
                                                 const onepass_signs* out,
                                                 const onepass_context* context);
ONEPASS_API onepass_status onepass_expand_signs(const onepass_signs* signs, const DLTensor* out,
                                                const onepass_context* context);
ONEPASS_API onepass_status onepass_compress_momentum(const DLTensor* grad,
                                                     const onepass_frozen_adam* adam,
                                                     const onepass_carry* carry,
                                                     const onepass_signs* out,
                                                     const onepass_context* context);
ONEPASS_API onepass_status onepass_apply_momentum(const onepass_signs* signs,
                                                  const onepass_frozen_adam* adam,
                                                  const DLTensor* weight,
                                                  const onepass_context* context);

ONEPASS_API onepass_status onepass_cast(const DLTensor* x, const DLTensor* out,
                                        const onepass_context* context);
ONEPASS_API onepass_status onepass_copy(const DLTensor* x, const DLTensor* out,
                                        const onepass_context* context);

/* A scalar is a tensor of rank 0 on the CPU, whatever the device of the others. */
ONEPASS_API onepass_status onepass_add(const DLTensor* a, const DLTensor* b, const DLTensor* out,
                                       const onepass_context* context);
ONEPASS_API onepass_status onepass_subtract(const DLTensor* a, const DLTensor* b,
                                            const DLTensor* out, const onepass_context* context);
ONEPASS_API onepass_status onepass_multiply(const DLTensor* a, const DLTensor* b,
                                            const DLTensor* out, const onepass_context* context);
ONEPASS_API onepass_status onepass_divide(const DLTensor* a, const DLTensor* b, const DLTensor* out,
                                          const onepass_context* context);
ONEPASS_API onepass_status onepass_minimum(const DLTensor* a, const DLTensor* b,
                                           const DLTensor* out, const onepass_context* context);
ONEPASS_API onepass_status onepass_maximum(const DLTensor* a, const DLTensor* b,
                                           const DLTensor* out, const onepass_context* context);
ONEPASS_API onepass_status onepass_exp(const DLTensor* x, const DLTensor* out,
                                       const onepass_context* context);
ONEPASS_API onepass_status onepass_log(const DLTensor* x, const DLTensor* out,
                                       const onepass_context* context);
ONEPASS_API onepass_status onepass_tanh(const DLTensor* x, const DLTensor* out,
                                        const onepass_context* context);
ONEPASS_API onepass_status onepass_sigmoid(const DLTensor* x, const DLTensor* out,
                                           const onepass_context* context);
/* A null `clip` means none. */
ONEPASS_API onepass_status onepass_relu(const DLTensor* x, const double* clip, const DLTensor* out,
                                        const onepass_context* context);

ONEPASS_API onepass_status onepass_all_finite(const DLTensor* const* arrays, int count, int* finite,
                                              const onepass_context* context);

typedef struct onepass_adam_options {
  double lr;
  double beta1;
  double beta2;
  double eps;
  double weight_decay;
  double grad_scale; /* 1 for none. */
  int coupled_decay;
  int maximize;
} onepass_adam_options;

typedef struct onepass_adam_parameter {
  const DLTensor* weight;
  const DLTensor* grad;
  const DLTensor* master; /* May be null for a float32 weight on the host. */
  const DLTensor* exp_avg;
  const DLTensor* exp_avg_sq;
  const onepass_adam_options* options; /* Null means AdamW's defaults. */
  int64_t steps;
  uint64_t checksum;
  const char* name;
} onepass_adam_parameter;

ONEPASS_API onepass_status onepass_adam_step(onepass_adam_parameter* parameters, int count,
                                             const onepass_context* context);

typedef enum onepass_formula {
  ONEPASS_CONSTANT,
  ONEPASS_IDENTITY,
  ONEPASS_EXP,
  ONEPASS_LOG,
  ONEPASS_TANH,
  ONEPASS_SIGMOID,
  ONEPASS_SQRT,
  ONEPASS_ADD,
  ONEPASS_SUBTRACT,
  ONEPASS_MULTIPLY,
  ONEPASS_DIVIDE,
  ONEPASS_MINIMUM,
  ONEPASS_MAXIMUM,
  ONEPASS_RELU,
  ONEPASS_POWER
} onepass_formula;

typedef struct onepass_step {
  int formula; /* An onepass_formula. */
  int a;
  int b;
  double number;
} onepass_step;

typedef struct onepass_chain onepass_chain;

/* Chain's constructor, Chain::derivative and evaluate. Any thread may use a chain at any time. */
ONEPASS_API onepass_status onepass_chain_create(int num_inputs, const onepass_step* steps,
                                                int num_steps, const int* results, int num_results,
                                                onepass_chain** chain);
ONEPASS_API onepass_status onepass_chain_derivative(const onepass_chain* chain, const int* results,
                                                    int num_results, const int* inputs,
                                                    int num_inputs, onepass_chain** derivative);
ONEPASS_API onepass_status onepass_chain_evaluate(const onepass_chain* chain,
                                                  const DLTensor* const* inputs, int num_inputs,
                                                  const DLTensor* const* outs, int num_outs,
                                                  const onepass_context* context);
ONEPASS_API void onepass_chain_destroy(onepass_chain* chain);

#ifdef __cplusplus
}
#endif
