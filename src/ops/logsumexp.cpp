#include "onepass/logsumexp.hpp"

#include "core/plan.h"
#include "ops/rows.h"
#include "ops/tiles.h"
#include "split/tracker.h"

namespace onepass {
namespace {

constexpr const char* function = "logsumexp";

// Takes the inputs and then as many results, which have the inputs' rank.
using Reduce = std::function<void(Operation& operation, std::span<const View> views)>;

// Where tiles cut a reduced axis, each leaves partial results beside the real ones, and those are
// reduced in turn. So no error adds up from tile to tile.
void reduce_tiles(Operation& operation, std::span<const View> views, uint32_t reduced,
                  const Reduce& reduce_part, const Reduce& reduce_whole) {
  const size_t inputs = views.size() / 2;
  DType wide = DType::float32;
  for (const View& view : views) wide = std::max(wide, view.dtype);
  std::vector<split::Array> arrays;
  for (size_t i = 0; i < views.size(); ++i) {
    arrays.push_back({views[i], i >= inputs, i >= inputs ? reduced : 0});
    if (i >= inputs) arrays[i].view.dtype = wide;
  }
  const split::Tiling tiling = split::plan(operation, arrays);
  Dims shape = views.back().shape;
  for (int axis = 0; axis < shape.size(); ++axis) {
    if ((reduced >> axis & 1) != 0) shape[axis] = tiling.count(axis);
  }
  const bool partial = shape != views.back().shape;
  Operation& there = operation.at(views.back().device);
  std::vector<View> last(views.begin(), views.end());
  for (size_t i = 0; i < inputs; ++i)
    arrays[inputs + i].view = last[i] = partial ? there.take(wide, shape) : views[inputs + i];
  run_tiles(operation, tiling, arrays, partial ? reduce_part : reduce_whole);
  if (!partial) return;
  split::Tracker tracker(operation);
  reduce_whole(there, last);
  tracker.lap(&SplitReport::merge_seconds);
}

// Two views of one layout as the planes of an array, without its reduced axes.
View join_planes(const View& first, const View& second, uint32_t reduced) {
  Dims kept;
  for (int axis = 0; axis < first.rank(); ++axis) {
    if ((reduced >> axis & 1) == 0) kept.push_back(axis);
  }
  View planes = as_one_plane(select_axes(first, kept));
  planes.shape[0] = 2;
  planes.byte_strides[0] = second.data - first.data;
  return planes;
}

}  // namespace

Dims logsumexp_shape(const Dims& shape, const Dims& axes, bool keepdims) {
  return reduce_shape(shape, axis_bits(function, shape, axes), keepdims);
}

void logsumexp(const View& x, const Dims& axes, const View& out, const Context& context) {
  Arguments arguments(function, context.device);
  arguments.floats("x", x);
  arguments.floats("out", out);
  const uint32_t reduced = axis_bits(function, x.shape, axes);
  arguments.result(out, reduce_shape(x.shape, reduced, out.rank() == x.rank()));

  execute(arguments, context, [&](Operation& operation) {
    if (x.size() == 0) return fill(operation.at(out.device), -infinity<double>, out);
    const auto reduce = [&](Operation& own, std::span<const View> views) {
      own.run(plan_reduction(views[0], reduced, views[1]));
    };
    write_result(operation, out, may_overlap(x, out), [&](const View& target) {
      const View views[] = {x, with_reduced_axes(target, x.shape, reduced)};
      operation.is_split ? reduce_tiles(operation, views, reduced, reduce, reduce)
                         : reduce(operation, views);
    });
  });
}

void logsumexp_backward(const View& x, const View& grad, const Dims& axes, const View& out,
                        const Context& context) {
  Arguments arguments("logsumexp_backward");
  arguments.floats("x", x);
  arguments.floats("grad", grad);
  arguments.floats("out", out);
  const uint32_t reduced = axis_bits(arguments.function, x.shape, axes);
  arguments.shape("grad", grad, reduce_shape(x.shape, reduced, grad.rank() == x.rank()));
  arguments.result(out, x.shape);
  const View given = as_one_plane(grad);
  execute(arguments, context, [&](Operation& operation) {
    run_rows(operation, RowFamily::normalize, {}, 1,
             {.reduced = reduced, .x = &x, .out = &out, .given = &given});
  });
}

void weighted_logsumexp(const View& x, const View& b, const Dims& axes, bool is_signed,
                        const View& out, const Context& context) {
  Arguments arguments(function, context.device);
  arguments.floats("x", x);
  arguments.floats("b", b);
  arguments.floats("out", out);
  if (broadcast_shapes(x.shape, b.shape) != x.shape) {
    arguments.reject("b has shape ", b.shape, ", which does not broadcast to that of x, ", x.shape);
  }
  const uint32_t reduced = axis_bits(function, x.shape, axes);
  arguments.result(out, with_planes(2, reduce_shape(x.shape, reduced, out.rank() > x.rank())));
  const View weights = broadcast_to(b, x.shape);
  const auto weigh = [&](Operation& operation, const View& values, const View& factors, bool sign,
                         const View& planes) {
    run_rows(operation, RowFamily::weigh, {.sign = sign}, 1,
             {.reduced = reduced, .x = &values, .y = &factors, .numbers = &planes});
  };
  // The sign of a partial result is its weight.
  const auto reducer = [&](bool sign) {
    return [&, sign](Operation& own, std::span<const View> views) {
      weigh(own, views[0], views[1], sign, join_planes(views[2], views[3], reduced));
    };
  };
  execute(arguments, context, [&](Operation& operation) {
    if (!operation.is_split || x.size() == 0)
      return weigh(operation.at(out.device), x, weights, is_signed, out);
    write_result(operation, out, may_overlap(x, out) || may_overlap(b, out),
                 [&](const View& target) {
                   const View plane = with_reduced_axes(drop_axes(target, 1), x.shape, reduced);
                   View views[] = {x, weights, plane, plane};
                   views[3].data += target.byte_strides[0];
                   reduce_tiles(operation, views, reduced, reducer(true), reducer(is_signed));
                 });
  });
}

}  // namespace onepass
