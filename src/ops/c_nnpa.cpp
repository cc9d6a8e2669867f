// The C API for transformed tensors. Only a build with zDNN has this file.
#include "onepass/nnpa.h"
#include "ops/c_call.h"
#include "ops/operation.h"
#include "zdnn/ztensors.h"

using namespace onepass;
using zdnn::StatusError;

namespace {

Dims shape_of(const zdnn_ztensor& tensor) {
  const zdnn_tensor_desc& description = *tensor.transformed_desc;
  return {description.dim4, description.dim3, description.dim2, description.dim1};
}

// Returns the bytes that the tensor takes.
View checked(const char* function, const char* name, const zdnn_ztensor* tensor) {
  const auto require = [&](bool holds, zdnn_status status, const auto&... parts) {
    if (!holds) throw StatusError(status, function, name, parts...);
  };
  require(tensor != nullptr, ZDNN_INVALID_BUFFER, " is null");
  require(tensor->transformed_desc != nullptr, ZDNN_INVALID_SHAPE, " has no transformed_desc");
  const zdnn_tensor_desc& description = *tensor->transformed_desc;
  require(description.type == ZDNN_DLFLOAT16, ZDNN_INVALID_TYPE, " must be ZDNN_DLFLOAT16");
  require(description.format == ZDNN_FORMAT_4DFEATURE, ZDNN_INVALID_FORMAT,
          " must be ZDNN_FORMAT_4DFEATURE");
  int64_t bytes = zdnn::page_bytes;
  for (const int64_t pages : zdnn::pages_along(description)) {
    require(pages > 0 && !__builtin_mul_overflow(bytes, pages, &bytes), ZDNN_INVALID_SHAPE,
            " cannot have shape ", shape_of(*tensor));
  }
  require(tensor->buffer != nullptr && is_aligned(tensor->buffer, zdnn::page_bytes),
          ZDNN_INVALID_BUFFER, " needs a buffer that is aligned to 4096 bytes");
  require(std::cmp_greater_equal(tensor->buffer_size, bytes), ZDNN_INVALID_BUFFER, " has ",
          tensor->buffer_size, " bytes, and its shape takes ", bytes);
  return {tensor->buffer, DType::uint8, {bytes}};
}

void check_operand(const char* function, const char* name, const zdnn_ztensor* operand,
                   const zdnn_ztensor& out, const View& written) {
  const View read = checked(function, name, operand);
  if (!operand->is_transformed)
    throw StatusError(ZDNN_INVALID_STATE, function, name, " is not transformed");
  if (shape_of(*operand) != shape_of(out)) {
    throw StatusError(ZDNN_INVALID_SHAPE, function, name, " has shape ", shape_of(*operand),
                      ", but out has ", shape_of(out), ", and nothing is broadcast");
  }
  if (read.data != written.data && may_overlap(read, written))
    throw StatusError(ZDNN_INVALID_BUFFER, function, "out partly overlaps ", name);
}

// An operation of one operand gets it twice.
zdnn_status run(const char* function, Formula formula, const zdnn_ztensor* a, const zdnn_ztensor* b,
                zdnn_ztensor* out, float clip = 0) {
  zdnn_status status = ZDNN_ALLOCATION_FAILURE;  // All else that fails has a status of its own.
  guard(function, nullptr, [&](const CArguments& c) {
    try {
      const View written = checked(function, "out", out);
      const bool binary = arity_of(formula) == 2 && formula != Formula::relu;
      check_operand(function, binary ? "a" : "x", a, *out, written);
      if (binary) check_operand(function, "b", b, *out, written);
      if (clip != 0 && !(clip >= zdnn::least_number && clip <= zdnn::most_number)) {
        throw StatusError(ZDNN_INVALID_CLIPPING_VALUE, function,
                          "clip must be 0, or positive and in DLFLOAT16's range, got ", clip);
      }
      Operation operation(function, {}, c.context, false);
      const bool violated = zdnn::run(operation, formula, *a, *b, clip, *out);
      status = violated ? ZDNN_ELEMENT_RANGE_VIOLATION : ZDNN_OK;
    } catch (const StatusError& error) {
      status = error.status;
      throw;
    }
  });
  return status;
}

}  // namespace

zdnn_status onepass_zdnn_add(const zdnn_ztensor* a, const zdnn_ztensor* b, zdnn_ztensor* out) {
  return run("add", Formula::add, a, b, out);
}

zdnn_status onepass_zdnn_sub(const zdnn_ztensor* a, const zdnn_ztensor* b, zdnn_ztensor* out) {
  return run("subtract", Formula::subtract, a, b, out);
}

zdnn_status onepass_zdnn_mul(const zdnn_ztensor* a, const zdnn_ztensor* b, zdnn_ztensor* out) {
  return run("multiply", Formula::multiply, a, b, out);
}

zdnn_status onepass_zdnn_div(const zdnn_ztensor* a, const zdnn_ztensor* b, zdnn_ztensor* out) {
  return run("divide", Formula::divide, a, b, out);
}

zdnn_status onepass_zdnn_min(const zdnn_ztensor* a, const zdnn_ztensor* b, zdnn_ztensor* out) {
  return run("minimum", Formula::minimum, a, b, out);
}

zdnn_status onepass_zdnn_max(const zdnn_ztensor* a, const zdnn_ztensor* b, zdnn_ztensor* out) {
  return run("maximum", Formula::maximum, a, b, out);
}

zdnn_status onepass_zdnn_exp(const zdnn_ztensor* x, zdnn_ztensor* out) {
  return run("exp", Formula::exp, x, x, out);
}

zdnn_status onepass_zdnn_log(const zdnn_ztensor* x, zdnn_ztensor* out) {
  return run("log", Formula::log, x, x, out);
}

zdnn_status onepass_zdnn_tanh(const zdnn_ztensor* x, zdnn_ztensor* out) {
  return run("tanh", Formula::tanh, x, x, out);
}

zdnn_status onepass_zdnn_sigmoid(const zdnn_ztensor* x, zdnn_ztensor* out) {
  return run("sigmoid", Formula::sigmoid, x, x, out);
}

zdnn_status onepass_zdnn_relu(const zdnn_ztensor* x, const void* clip, zdnn_ztensor* out) {
  return run("relu", Formula::relu, x, x, out,
             clip != nullptr ? *static_cast<const float*>(clip) : 0);
}
