// The C API of the sparse family.
#include "ops/c_call.h"
#include "ops/segments.h"
#include "ops/sparse.h"

struct onepass_segments : onepass::Segments {};

namespace {

using namespace onepass;

// Holds the views that a Coo points to.
class CPattern {
 public:
  std::variant<Coo, Csr> layout;

  CPattern(const CArguments& c, const onepass_pattern* given, const char* name) {
    const Dims shape = c.dims(c.require(given, name)->shape, given->rank, "shape");
    if (given->coordinates == nullptr) {
      layout = Csr{shape, c.view(given->ptr, "ptr"), c.view(given->columns, "columns")};
      return;
    }
    const View all = c.view(given->coordinates, "coordinates");
    if (all.rank() != 2 || all.shape[0] != shape.size()) {
      fail(ErrorCode::value, c.function, "coordinates must have shape (axes, entries), got ",
           all.shape);
    }
    Arguments(c.function).integers("coordinates", all);  // Its rows hide the stride between them.
    rows_.resize(shape.size(), drop_axes(all, 1));
    for (int i = 0; i < shape.size() && all.data != nullptr; ++i)
      rows_[i].data += i * all.byte_strides[0];
    layout = Coo{shape, rows_};
  }
  CPattern(const CPattern&) = delete;
  CPattern& operator=(const CPattern&) = delete;

 private:
  std::vector<View> rows_;
};

template <class Body>
void with_groups(const CArguments& c, const onepass_groups* given, const Body& body) {
  const auto& [ptr, index, num_segments, pattern, axis, segments] = *c.require(given, "groups");
  const void* const ways[] = {ptr, index, pattern, segments};
  if (std::ranges::count(ways, nullptr) != 3)
    fail(ErrorCode::type, c.function, "give exactly one of ptr and index, a pattern or segments");
  const auto count = num_segments != nullptr ? std::optional(*num_segments) : std::nullopt;
  if (ptr != nullptr) return body(ByPtr{c.view(ptr, "ptr"), count});
  if (index != nullptr) return body(ByIndex{c.view(index, "index"), count});
  if (segments != nullptr) return body(static_cast<const Segments&>(*segments));
  std::visit([&]<class Layout>(const Layout& layout) { body(Along<Layout>{layout, given->axis}); },
             CPattern(c, pattern, "pattern").layout);
}

template <class Body>
void with_patterns(const CArguments& c, const onepass_pattern* first, const onepass_pattern* second,
                   const char* name, const Body& body) {
  const CPattern given(c, first, "pattern"), other(c, second, name);
  if (given.layout.index() != other.layout.index())
    fail(ErrorCode::type, c.function, name, " must have the layout of pattern");
  std::visit(
      [&]<class Layout>(const Layout& layout) { body(layout, std::get<Layout>(other.layout)); },
      given.layout);
}

onepass_status reduce(int code, const DLTensor* values, std::optional<const DLTensor*> grad,
                      const onepass_groups* groups, const DLTensor* out,
                      const onepass_context* context) {
  if (code < 0 || code > (grad ? ONEPASS_LOGSUMEXP : ONEPASS_SUM))
    return report(ONEPASS_VALUE_ERROR, "segment_reduce: there is no such reduction");
  const auto reduction = static_cast<Reduction>(code);
  const bool sparse = groups != nullptr && groups->pattern != nullptr;
  return guard(name_of(reduction, sparse, grad.has_value()), context, [&](const CArguments& c) {
    const View upstream = grad ? c.view(*grad, "grad") : View();
    with_groups(c, groups, [&](const Groups& found) {
      reduce_segments(reduction, c.view(values, "values"), grad ? &upstream : nullptr, found,
                      c.view(out, "out"), c.context);
    });
  });
}

onepass_status softmax_along(const onepass_pattern& pattern, int64_t axis, const DLTensor* values,
                             const DLTensor* out, const onepass_context* context) {
  const onepass_groups groups{nullptr, nullptr, nullptr, &pattern, axis, nullptr};
  return reduce(ONEPASS_SOFTMAX, values, std::nullopt, &groups, out, context);
}

}  // namespace

onepass_status onepass_segments_create(const onepass_groups* groups, onepass_segments** segments,
                                       const onepass_context* context) {
  return guard("segments_create", context, [&](const CArguments& c) {
    c.require(segments, "segments");
    with_groups(c, groups, [&](const Groups& found) {
      Segments made = make_owned(c.function, found, c.context);
      *segments = made.owner != nullptr ? new onepass_segments{std::move(made)} : nullptr;
    });
  });
}

int64_t onepass_segments_count(const onepass_segments* segments) {
  return segments != nullptr ? segments->count : 0;
}

void onepass_segments_destroy(onepass_segments* segments) { delete segments; }

onepass_status onepass_segment_reduce(onepass_reduction reduction, const DLTensor* values,
                                      const onepass_groups* groups, const DLTensor* out,
                                      const onepass_context* context) {
  return reduce(reduction, values, std::nullopt, groups, out, context);
}

onepass_status onepass_segment_reduce_backward(onepass_reduction reduction, const DLTensor* saved,
                                               const DLTensor* grad, const onepass_groups* groups,
                                               const DLTensor* out,
                                               const onepass_context* context) {
  return reduce(reduction, saved, grad, groups, out, context);
}

onepass_status onepass_segment_softmax(const DLTensor* values, const DLTensor* ptr,
                                       const DLTensor* index, int64_t num_segments,
                                       const DLTensor* out, const onepass_context* context) {
  const onepass_groups groups{ptr,     index, num_segments < 0 ? nullptr : &num_segments,
                              nullptr, 0,     nullptr};
  return reduce(ONEPASS_SOFTMAX, values, std::nullopt, &groups, out, context);
}

onepass_status onepass_sparse_softmax_coo(const DLTensor* values, const DLTensor* coordinates,
                                          const int64_t* shape, int64_t axis, const DLTensor* out,
                                          const onepass_context* context) {
  int rank = 0;
  const onepass_status status = guard("sparse_softmax", nullptr, [&](const CArguments& c) {
    const View all = c.view(coordinates, "coordinates");
    if (all.rank() == 2) rank = c.dims(shape, all.shape[0], "shape").size();
  });
  if (status != ONEPASS_OK) return status;
  return softmax_along({rank, shape, coordinates, nullptr, nullptr}, axis, values, out, context);
}

onepass_status onepass_sparse_softmax_csr(const DLTensor* values, const DLTensor* ptr,
                                          const DLTensor* columns, const int64_t shape[2],
                                          int64_t axis, const DLTensor* out,
                                          const onepass_context* context) {
  return softmax_along({2, shape, nullptr, ptr, columns}, axis, values, out, context);
}

onepass_status onepass_coalesce(const DLTensor* values, const onepass_pattern* pattern,
                                const onepass_pattern* coalesced, const DLTensor* out,
                                int64_t* count, const onepass_context* context) {
  return guard("coalesce", context, [&](const CArguments& c) {
    c.require(count, "count");
    with_patterns(c, pattern, coalesced, "coalesced", [&](const auto& given, const auto& result) {
      *count = coalesce(c.view(values, "values"), given, result, c.view(out, "out"), c.context);
    });
  });
}

onepass_status onepass_match_entries(const DLTensor* values, const onepass_pattern* pattern,
                                     const onepass_pattern* wanted, const DLTensor* out,
                                     const onepass_context* context) {
  return guard("match_entries", context, [&](const CArguments& c) {
    with_patterns(c, pattern, wanted, "wanted", [&](const auto& given, const auto& result) {
      match_entries(c.view(values, "values"), given, result, c.view(out, "out"), c.context);
    });
  });
}
