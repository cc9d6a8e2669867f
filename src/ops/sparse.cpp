#include "ops/sparse.h"

#include "ops/segments.h"

namespace onepass {
namespace {

Entries entries_of(const View& view) {
  return {merged(view), view.byte_strides[0], merged(drop_axes(view, 1))};
}

}  // namespace

const char* name_of(Reduction reduction, bool sparse, bool backward) {
  static constexpr const char* names[][3] = {
      {"segment_softmax", "sparse_softmax", "segment_softmax_backward"},
      {"segment_log_softmax", "sparse_log_softmax", "segment_log_softmax_backward"},
      {"segment_logsumexp", "segment_logsumexp", "segment_logsumexp_backward"},
      {"segment_sum", "segment_sum", "segment_sum_backward"}};
  return names[static_cast<int>(reduction)][backward ? 2 : sparse ? 1 : 0];
}

Arguments check_values(const char* function, const char* name, const View& values) {
  Arguments arguments(function);
  arguments.floats(name, values);
  if (values.rank() == 0) arguments.reject(name, " must have shape (entries, ...), got ()");
  return arguments;
}

SegmentTask plan_segments(Reduction reduction, const View& values, const View* grad,
                          const View& out) {
  const bool numbered = reduction >= Reduction::logsumexp;
  const bool projects = reduction == Reduction::sum || (grad != nullptr && !numbered);
  const bool given = grad != nullptr && numbered;
  return {
      projects ? RowFamily::project : RowFamily::normalize,
      std::max({DType::float32, values.dtype, out.dtype, (grad != nullptr ? *grad : out).dtype}),
      // The gradient of log_softmax begins with the plain sum of y.
      {.logarithm = reduction == Reduction::log_softmax || reduction == Reduction::sum,
       .given_planes = given ? 1 : 0},
      numbered && grad == nullptr,
      values.shape[0],
      entries_of(values),
      projects ? entries_of(grad != nullptr ? *grad : values) : Entries{},
      given ? entries_of(*grad) : Entries{},
      entries_of(out)};
}

void reduce_segments(Reduction reduction, const View& values, const View* grad,
                     const Groups& groups, const View& out, const Context& context) {
  const bool sparse =
      std::holds_alternative<Along<Coo>>(groups) || std::holds_alternative<Along<Csr>>(groups);
  const char* const function = name_of(reduction, sparse, grad != nullptr);
  const bool numbered = reduction >= Reduction::logsumexp;
  Arguments arguments =
      check_values(function, grad != nullptr && !numbered ? "y" : "values", values);
  Pattern pattern = check_groups(arguments, groups, values.shape[0]);
  if (grad != nullptr) arguments.floats("grad", *grad);
  arguments.floats("out", out);
  const View& by_segment = grad != nullptr ? *grad : out;
  if (numbered && !pattern.count && !pattern.sparse) {
    pattern.count = pattern.keys[0].limit = by_segment.rank() > 0 ? by_segment.shape[0] : 0;
  }
  const Dims result_shape =
      numbered ? with_rows(values.shape, pattern.count.value_or(0)) : values.shape;
  if (numbered && (pattern.sparse || (pattern.prebuilt != nullptr &&
                                      !load_segments(function, *pattern.prebuilt).numbered))) {
    arguments.reject("the groups of a sparse pattern have no numbers to give a result's rows");
  }
  if (grad != nullptr) arguments.shape("grad", *grad, result_shape);
  arguments.result(out, grad != nullptr ? values.shape : result_shape);

  const auto disturbs = [&](const View& input, bool in_place) {
    return !(in_place && coincide(input, out)) && may_overlap(input, out);
  };
  const bool overlap = disturbs(values, !numbered || grad != nullptr) ||
                       (grad != nullptr && disturbs(*grad, !numbered)) ||
                       std::ranges::any_of(pattern.keys, [&](const Key& key) {
                         return disturbs(key.values, false);
                       });
  execute(arguments, context, [&](Operation& operation) {
    SegmentTask task = plan_segments(reduction, values, grad, out);
    const Use use{task.count, task.width(), task.precision, numbered, !numbered && out.size() > 0};
    Arrangement found = arrange(operation, pattern, use);
    if (out.size() == 0) return;
    if (values.size() == 0) return fill(operation, task.empty_total(), out);
    write_result(operation, out, overlap, [&](const View& target) {
      if (overlap) task.out = entries_of(target);
      run_arranged(operation, found, task);
    });
  });
}

void segment_softmax(const View& values, const Groups& groups, const View& out,
                     const Context& context) {
  reduce_segments(Reduction::softmax, values, nullptr, groups, out, context);
}

void segment_log_softmax(const View& values, const Groups& groups, const View& out,
                         const Context& context) {
  reduce_segments(Reduction::log_softmax, values, nullptr, groups, out, context);
}

void segment_logsumexp(const View& values, const Groups& groups, const View& out,
                       const Context& context) {
  reduce_segments(Reduction::logsumexp, values, nullptr, groups, out, context);
}

void segment_sum(const View& values, const Groups& groups, const View& out,
                 const Context& context) {
  reduce_segments(Reduction::sum, values, nullptr, groups, out, context);
}

void segment_softmax_backward(const View& y, const View& grad, const Groups& groups,
                              const View& out, const Context& context) {
  reduce_segments(Reduction::softmax, y, &grad, groups, out, context);
}

void segment_log_softmax_backward(const View& y, const View& grad, const Groups& groups,
                                  const View& out, const Context& context) {
  reduce_segments(Reduction::log_softmax, y, &grad, groups, out, context);
}

void segment_logsumexp_backward(const View& values, const View& grad, const Groups& groups,
                                const View& out, const Context& context) {
  reduce_segments(Reduction::logsumexp, values, &grad, groups, out, context);
}

void sparse_softmax(const View& values, const Coo& pattern, int64_t axis, const View& out,
                    const Context& context) {
  reduce_segments(Reduction::softmax, values, nullptr, Along<Coo>{pattern, axis}, out, context);
}

void sparse_softmax(const View& values, const Csr& pattern, int64_t axis, const View& out,
                    const Context& context) {
  reduce_segments(Reduction::softmax, values, nullptr, Along<Csr>{pattern, axis}, out, context);
}

void sparse_log_softmax(const View& values, const Coo& pattern, int64_t axis, const View& out,
                        const Context& context) {
  reduce_segments(Reduction::log_softmax, values, nullptr, Along<Coo>{pattern, axis}, out, context);
}

void sparse_log_softmax(const View& values, const Csr& pattern, int64_t axis, const View& out,
                        const Context& context) {
  reduce_segments(Reduction::log_softmax, values, nullptr, Along<Csr>{pattern, axis}, out, context);
}

}  // namespace onepass
