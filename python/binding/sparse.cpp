// The kernels of the sparse family. onepass/_segments.py and _sparse.py make the public functions.
#include "ops/sparse.h"

#include "frame.h"
#include "ops/segments.h"
#include "parse.h"

namespace onepass::python {
namespace {

using namespace nb::literals;

// As in onepass/_segments.py.
enum Kind : uint8_t { by_ptr, by_index, prebuilt, coo, csr };

// The views of a tuple (kind, arrays, size, detail).
class GivenGroups {
 public:
  Groups groups;

  GivenGroups(Frame& frame, const nb::tuple& given) {
    const int kind = nb::cast<int>(given[0]);
    const nb::object arrays = given[1], size = given[2];
    const auto detail = nb::cast<int64_t>(given[3]);
    if (kind == by_ptr || kind == by_index) {
      const View& array = frame.input(kind == by_ptr ? "ptr" : "index", arrays, Role::indices);
      const auto count = parse_count({frame.function, "num_segments"}, size);
      if (kind == by_ptr) groups.emplace<ByPtr>(ByPtr{array, count, detail != 0});
      if (kind == by_index) groups.emplace<ByIndex>(ByIndex{array, count, detail != 0});
    } else if (kind == prebuilt) {
      groups = Segments{nb::cast<int64_t>(size[0]), nb::cast<int64_t>(size[1]),
                        static_cast<uint32_t>(detail), frame.input("segments", arrays, Role::bytes),
                        nullptr};
    } else {
      const Dims shape = parse_dims({frame.function, "a"}, size);
      for (const nb::handle array : arrays)
        views.push_back(frame.input("indices", array, Role::indices));
      if (kind == coo) groups = Along<Coo>{{shape, views}, detail};
      if (kind == csr) groups = Along<Csr>{{shape, views.at(0), views.at(1)}, detail};
    }
  }
  GivenGroups(const GivenGroups&) = delete;
  GivenGroups& operator=(const GivenGroups&) = delete;

  // -1 if the index leaves it open.
  [[nodiscard]] int64_t count() const {
    if (const auto* ptr = std::get_if<ByPtr>(&groups))
      return std::max<int64_t>(ptr->ptr.size() - 1, 0);
    if (const auto* index = std::get_if<ByIndex>(&groups)) return index->num_segments.value_or(-1);
    return std::get<Segments>(groups).count;
  }

  // Calls body(this pattern, the other's), which has the same layout.
  template <class Body>
  void with_patterns(const Groups& other, const Body& body) const {
    if (const auto* own = std::get_if<Along<Coo>>(&groups))
      return body(own->pattern, std::get<Along<Coo>>(other).pattern);
    body(std::get<Along<Csr>>(groups).pattern, std::get<Along<Csr>>(other).pattern);
  }

  std::vector<View> views;  // Of a sparse pattern.
};

nb::object py_reduce(int code, nb::handle values, nb::handle grad, const nb::tuple& given,
                     nb::handle dtype, nb::handle out) {
  const auto reduction = static_cast<Reduction>(code);
  const int kind = nb::cast<int>(given[0]);
  Frame frame(name_of(reduction, kind >= coo, !grad.is_none()));
  const View& input = frame.input("values", values);
  const View* const upstream = grad.is_none() ? nullptr : &frame.input("grad", grad);
  const GivenGroups found(frame, given);
  const bool totals = reduction >= Reduction::logsumexp && upstream == nullptr && input.rank() > 0;
  const View& result = frame.typed_result(
      out, totals ? with_rows(input.shape, found.count()) : input.shape, dtype, input.dtype);
  return frame.run(
      [&](const Context& context) {
        reduce_segments(reduction, input, upstream, found.groups, result, context);
      },
      kind != prebuilt);
}

// With `values`, they hold only what that reduction of such values needs.
nb::tuple py_make_segments(const char* function, const nb::tuple& given, nb::handle values,
                           int reduction) {
  Frame frame(function);
  std::optional<Use> use;
  if (!values.is_none()) {
    const View& input = frame.input("values", values);
    check_values(function, "values", input);
    use = Use{input.shape[0], drop_axes(input, 1).size(), std::max(input.dtype, DType::float32),
              static_cast<Reduction>(reduction) >= Reduction::logsumexp};
  }
  const GivenGroups found(frame, given);
  frame.result(nb::none(), {0}, DType::uint8);
  Segments segments;
  const nb::object storage = frame.run(
      [&](const Context& context) {
        segments = make_segments(function, found.groups, use, context, [&](int64_t bytes, Device) {
          const nb::gil_scoped_acquire locked;
          return frame.result(nb::none(), {bytes}, DType::uint8);
        });
      },
      true);
  return nb::make_tuple(storage, segments.entries, segments.count, segments.contents);
}

void py_check_coalesced(const char* function, int64_t entries, const nb::tuple& given) {
  Frame frame(function);
  const GivenGroups found(frame, given);
  frame.result(nb::none(), {0}, DType::uint8);
  frame.run(
      [&](const Context& context) { check_coalesced(function, found.groups, entries, context); },
      true);
}

// Returns the values in float32 or float64, the pattern's arrays and how many entries they hold.
nb::tuple py_coalesce(nb::handle values, const nb::tuple& given) {
  Frame frame("coalesce");
  const View& input = frame.input("values", values);
  const GivenGroups found(frame, given);
  nb::list arrays;
  std::vector<View> views;
  for (const View& view : found.views) {
    Array array = frame.extra_result(view.shape, view.dtype);
    arrays.append(array.object);
    views.push_back(array.view);
  }
  Groups coalesced = found.groups;
  if (auto* pattern = std::get_if<Along<Coo>>(&coalesced)) pattern->pattern.coordinates = views;
  if (auto* pattern = std::get_if<Along<Csr>>(&coalesced))
    pattern->pattern = {pattern->pattern.shape, views[0], views[1]};
  const View& result = frame.result(nb::none(), input.shape, std::max(input.dtype, DType::float32));
  int64_t count = 0;
  const nb::object sums = frame.run(
      [&](const Context& context) {
        found.with_patterns(coalesced, [&](const auto& from, const auto& to) {
          count = coalesce(input, from, to, result, context);
        });
      },
      true);
  return nb::make_tuple(sums, arrays, count);
}

nb::object py_match_entries(nb::handle values, const nb::tuple& given, const nb::tuple& wanted) {
  Frame frame("match_entries");
  const View& input = frame.input("values", values);
  const GivenGroups found(frame, given), other(frame, wanted);
  const View& result =
      frame.result(nb::none(), with_rows(input.shape, other.views.back().size()), input.dtype);
  return frame.run(
      [&](const Context& context) {
        found.with_patterns(other.groups, [&](const auto& from, const auto& to) {
          match_entries(input, from, to, result, context);
        });
      },
      true);
}

}  // namespace

void define_sparse(nb::module_& m) {
  m.def("reduce_segments", py_reduce, "reduction"_a, required("values"), required("grad"),
        "groups"_a, required("dtype"), required("out"));
  m.def("make_segments", py_make_segments, "function"_a, "groups"_a, optional("values"),
        "reduction"_a = 0);
  m.def("check_coalesced", py_check_coalesced, "function"_a, "entries"_a, "pattern"_a);
  m.def("coalesce", py_coalesce, "values"_a, "pattern"_a);
  m.def("match_entries", py_match_entries, "values"_a, "pattern"_a, "wanted"_a);
}

}  // namespace onepass::python
