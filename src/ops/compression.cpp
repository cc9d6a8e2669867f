// Compression with error feedback, and the steps of the 1-bit all-reduce and of 1-bit Adam.
#include "core/plan.h"
#include "ops/compression/arguments.h"

namespace onepass {
namespace {

// The kernels compute in float32, and read nothing wider.
View narrowed(Operation& operation, const View& x) {
  if (x.dtype != DType::float64) return merged(x);
  const View copy = operation.take(DType::float32, x.shape);
  convert(operation, x, copy);
  return merged(copy);
}

// The scale of no elements is 0.
template <class MakeTask>
void compress(const Arguments& arguments, const Carry& carry, const Signs& out,
              const Context& context, const MakeTask& make_task) {
  execute(arguments, context, [&](Operation& operation) {
    if (carry.values.size() > 0) return operation.run(make_task(operation));
    fill(operation, 0, carry.scale);
    fill(operation, 0, out.scales);
  });
}

float largest_of(DType dtype) {
  return dtype == DType::float16    ? 0x1.FFCp15F
         : dtype == DType::bfloat16 ? 0x1.FEp127F
                                    : largest<float>;
}

}  // namespace

void compress_signs(const View& x, const Carry& carry, const Signs& out, const Context& context) {
  SignArguments arguments("compress_signs");
  const Compression compression = arguments.compression(carry, out, "x", &x);
  compress(arguments, carry, out, context,
           [&](Operation& operation) { return CompressTask{narrowed(operation, x), compression}; });
}

// Compressing zeros turns a copy of the carry into its error.
void carried_error(const Carry& carry, const View& out, const Context& context) {
  SignArguments arguments("carried_error");
  const View carried = arguments.carry(carry, false);
  arguments.values("out", out, true);
  arguments.fits("out", out, carried);
  execute(arguments, context, [&](Operation& operation) {
    if (out.size() == 0) return;
    const View values = operation.take(DType::float32, carried.shape);
    const View scale = operation.take(DType::float32, carry.scale.shape);
    const View zero = operation.take(DType::float32, {});
    const int64_t bytes = ceil_div(out.size(), 8);
    const SignRows unused{1, bytes, operation.take<uint8_t>(bytes), scale.data, 0, 0};
    convert(operation, carried, values);
    convert(operation, carry.scale, scale);
    fill(operation, 0, zero);
    operation.run(CompressTask{broadcast_to(zero, values.shape), {values, scale.data, unused}});
    convert(operation, View(values.data, values.dtype, out.shape, values.device), out);
  });
}

void average_signs(const Signs& signs, const std::optional<View>& exp_avg_sq, const Carry& carry,
                   const Signs& out, const Context& context) {
  SignArguments arguments("average_signs");
  const Compression compression = arguments.compression(carry, out);
  const int64_t count = carry.values.size();
  const AverageTask task{
      arguments.signs(signs, count, false, false),
      exp_avg_sq ? arguments.state("exp_avg_sq", *exp_avg_sq, count, false) : View(), compression};
  compress(arguments, carry, out, context, [&](Operation&) -> const AverageTask& { return task; });
}

void expand_signs(const Signs& signs, const View& out, const Context& context) {
  SignArguments arguments("expand_signs");
  arguments.values("out", out, true);
  const SignRows rows = arguments.signs(signs, out.size(), true, false);
  execute(arguments, context, [&](Operation& operation) {
    if (out.size() > 0) operation.run(ExpandTask{rows, largest_of(out.dtype), merged(out)});
  });
}

void compress_momentum(const View& grad, const FrozenAdam& adam, const Carry& carry,
                       const Signs& out, const Context& context) {
  SignArguments arguments("compress_momentum");
  const Compression compression = arguments.compression(carry, out, "grad", &grad);
  const Moments moments = arguments.moments(adam, grad.size());
  compress(arguments, carry, out, context, [&](Operation& operation) {
    return MomentumTask{narrowed(operation, grad), moments, compression};
  });
}

void apply_momentum(const Signs& signs, const FrozenAdam& adam, const View& weight,
                    const Context& context) {
  SignArguments arguments("apply_momentum");
  arguments.singles("weight", weight, true);
  const DescendTask task{arguments.signs(signs, weight.size(), true, false),
                         arguments.moments(adam, weight.size()), merged(weight)};
  execute(arguments, context, [&](Operation& operation) {
    if (weight.size() > 0) operation.run(task);
  });
}

}  // namespace onepass
