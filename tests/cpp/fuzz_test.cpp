// Calls of the C API that are nearly right. Each array has exactly the memory that it claims, or
// claims more than any machine has, so under AddressSanitizer a stray access is a failure.
#include <list>
#include <map>

#include "core/layout.h"
#include "harness.h"
#include "onepass/onepass.h"

namespace onepass::test {
namespace {

using Numbers = std::vector<int64_t>;
constexpr int64_t vast = int64_t{1} << 62;

bool rarely() { return random_int(0, 24) == 0; }

int64_t odd_number() {
  return pick(std::array<int64_t, 8>{-1, 0, 1, 2, 70, vast, -vast, largest<int64_t>});
}
int64_t usually(int64_t value) { return rarely() ? odd_number() : value; }
double any_number() { return rarely() ? pick(std::array{0.0, -1.0, inf, nan, 1e-320}) : 0.5; }

Numbers any_shape(int64_t least_rank = 0) {
  Numbers shape(random_int(least_rank, 3));
  for (int64_t& extent : shape) extent = rarely() ? 0 : pick(std::array{1, 2, 3, 8, 33});
  return shape;
}

Numbers numbers_below(int64_t count, int64_t limit) {
  Numbers values(count);
  for (int64_t& value : values) value = random_int(0, std::max<int64_t>(limit - 1, 0));
  return values;
}

class Arrays {
 public:
  const DLTensor* floats(const Numbers& shape) { return make(dtype_, shape); }
  const DLTensor* wide(const Numbers& shape) {
    return make(std::max(dtype_, DType::float32), shape);
  }

  const DLTensor* integers(const Numbers& shape, Numbers values) {
    if (!values.empty() && random_int(0, 4) == 0)
      values[random_int(0, std::ssize(values) - 1)] = odd_number();
    return make(index_dtype_, shape, values);
  }

  const DLTensor* pointers(int64_t groups, int64_t entries) {
    Numbers values = numbers_below(groups + 1, entries + 1);
    std::ranges::sort(values);
    values.front() = 0;
    values.back() = entries;
    return integers({groups + 1}, values);
  }

  // Without values, its bytes are random.
  const DLTensor* make(DType dtype, Numbers shape, const Numbers& values = {}, bool dense = false) {
    if (rarely()) dtype = static_cast<DType>(random_int(0, 6));
    if (rarely()) shape = any_shape();
    Held& own = held_.emplace_back(Held{shape, shape});
    const int64_t size = size_of(dtype);
    int64_t count = 1, low = 0, high = 0;
    for (auto axis = std::ssize(shape) - 1, step = count; axis >= 0; --axis) {
      const int64_t sign = dense ? 1 : pick(std::array{1, 1, 1, 1, 2, -1});
      const int64_t stride = own.strides[axis] = rarely() ? random_int(-3, 3) : step * sign;
      (stride < 0 ? low : high) += stride * std::max<int64_t>(shape[axis] - 1, 0);
      step *= shape[axis] * std::abs(sign);
      count *= shape[axis];
    }
    const int64_t lead = rarely() ? 1 : 0;
    own.bytes.resize(count > 0 ? lead + (high - low + 1) * size : 0);
    for (std::byte& byte : own.bytes) byte = static_cast<std::byte>(generator()());
    const int64_t offset = count > 0 ? lead - low * size : 0;
    for (int64_t i = 0; is_index(dtype) && i < std::min(count, std::ssize(values)); ++i) {
      const View view(own.bytes.data() + offset, dtype, Dims(shape), Dims(own.strides), {});
      with_index_type(dtype, [&](auto index) {
        index = static_cast<decltype(index)>(values[i]);
        std::memcpy(address_of(view, i), &index, sizeof(index));
      });
    }
    own.tensor = {
        own.bytes.data(), {kDLCPU, 0},        static_cast<int>(shape.size()), to_dlpack(dtype),
        own.shape.data(), own.strides.data(), static_cast<uint64_t>(offset)};
    return rarely() ? spoiled(own) : &own.tensor;
  }

  // At times the array that was made last, so that results overlap inputs.
  const DLTensor* out(const Numbers& shape) {
    return rarely() && !held_.empty() ? &held_.back().tensor : floats(shape);
  }

 private:
  struct Held {
    Numbers shape, strides;
    std::vector<std::byte> bytes = {};
    DLTensor tensor = {nullptr, {kDLCPU, 0}, 0, {}, nullptr, nullptr, 0};
  };

  static const DLTensor* spoiled(Held& own) {
    DLTensor& tensor = own.tensor;
    const int64_t absurd = pick(std::array{-vast, vast, vast + 1, -largest<int64_t> - 1});
    switch (random_int(0, own.shape.empty() ? 4 : 7)) {
      case 0: return nullptr;
      case 1: tensor.data = nullptr; break;
      case 2: tensor.ndim = pick(std::array{-1, 17, largest<int>}); break;
      case 3:
        tensor.dtype =
            pick(std::array<DLDataType, 3>{{{kDLFloat, 32, 4}, {kDLComplex, 64, 1}, {99, 0, 0}}});
        break;
      case 4: tensor.device.device_type = kDLVulkan; break;
      case 5: tensor.shape = nullptr; break;
      case 6: own.shape[0] = absurd; break;
      default: own.strides[0] = absurd;
    }
    return &tensor;
  }

  DType dtype_ = pick(float_types);
  DType index_dtype_ = pick(std::array{DType::int32, DType::int64});
  std::list<Held> held_;
};

using Call = std::function<onepass_status(Arrays&, const onepass_context*)>;

int64_t size_of_shape(const Numbers& shape) {
  return View(nullptr, DType::uint8, Dims(shape)).size();
}

onepass_status call_logsumexp(Arrays& a, const onepass_context* context) {
  const Numbers shape = any_shape(1);
  const int64_t right = random_int(0, std::ssize(shape) - 1), axis = usually(right);
  Numbers rest = shape;
  rest.erase(rest.begin() + right);
  const DLTensor* const x = a.floats(shape);
  switch (random_int(0, 4)) {
    case 0: return onepass_logsumexp(x, &axis, rarely() ? -1 : 1, a.out(rest), context);
    case 1: return onepass_logsumexp_backward(x, a.floats(rest), &axis, 1, a.out(shape), context);
    case 2:
      rest.insert(rest.begin(), 2);
      return onepass_weighted_logsumexp(x, a.floats(shape), &axis, 1, 1, a.out(rest), context);
    case 3:
      return pick(std::array{onepass_softmax, onepass_log_softmax})(x, axis, a.out(shape), context);
    default:
      return pick(std::array{onepass_softmax_backward, onepass_log_softmax_backward})(
          x, a.floats(shape), axis, a.out(shape), context);
  }
}

onepass_status call_tokens(Arrays& a, const onepass_context* context) {
  const Numbers shape = any_shape(1), rows(shape.begin(), shape.end() - 1);
  const DLTensor* const labels = a.integers(rows, numbers_below(size_of_shape(rows), shape.back()));
  const onepass_token_options options{any_number(), usually(-100), 0, 0, nullptr};
  return onepass_token_logprobs(a.floats(shape), labels, &options, a.wide(rows), context);
}

onepass_status call_segments(Arrays& a, const onepass_context* context) {
  Numbers shape = any_shape(1);
  const int64_t entries = shape[0] = random_int(0, 300), groups = random_int(1, 40),
                given = usually(groups);
  onepass_groups by{};
  (random_int(0, 1) == 0 ? by.ptr = a.pointers(groups, entries)
                         : by.index = a.integers({entries}, numbers_below(entries, groups)));
  if (random_int(0, 1) == 0) by.num_segments = &given;
  onepass_segments* segments = nullptr;
  if (random_int(0, 3) == 0) {
    if (const onepass_status status = onepass_segments_create(&by, &segments, nullptr))
      return status;
    by = {nullptr, nullptr, nullptr, nullptr, 0, segments};
  }
  const auto reduction = static_cast<onepass_reduction>(random_int(0, 3));
  Numbers result = shape;
  if (reduction >= ONEPASS_LOGSUMEXP) result[0] = groups;
  const DLTensor* const values = a.floats(shape);
  const onepass_status status =
      random_int(0, 1) == 0 ? onepass_segment_reduce(reduction, values, &by, a.out(result), context)
                            : onepass_segment_reduce_backward(reduction, values, a.floats(result),
                                                              &by, a.out(shape), context);
  onepass_segments_destroy(segments);
  return status;
}

onepass_status call_sparse(Arrays& a, const onepass_context* context) {
  const int64_t entries = random_int(0, 12), side = 90, axis = usually(random_int(-2, 1));
  // It must have a number for each row of any coordinates.
  const int64_t shape[max_rank] = {usually(side), usually(side)};
  Numbers places = numbers_below(2 * entries, side);
  std::sort(places.begin(), places.begin() + entries);
  const bool coo = random_int(0, 1) == 0;
  const auto pattern = [&] {
    return coo ? onepass_pattern{2, shape, a.integers({2, entries}, places), nullptr, nullptr}
               : onepass_pattern{2, shape, nullptr, a.pointers(side, entries),
                                 a.integers({entries}, places)};
  };
  const onepass_pattern first = pattern(), second = pattern();
  const DLTensor *const values = a.floats({entries}), *const out = a.out({entries});
  int64_t count = 0;
  switch (random_int(0, 2)) {
    case 0: return onepass_coalesce(values, &first, &second, out, &count, context);
    case 1: return onepass_match_entries(values, &first, &second, out, context);
    default:
      return coo ? onepass_sparse_softmax_coo(values, first.coordinates, shape, axis, out, context)
                 : onepass_sparse_softmax_csr(values, first.ptr, first.columns, shape, axis, out,
                                              context);
  }
}

onepass_status call_signs(Arrays& a, const onepass_context* context) {
  const Numbers shape = any_shape();
  const DLTensor* const bits = a.make(DType::uint8, {ceil_div(size_of_shape(shape), 8)});
  return random_int(0, 1) == 0 ? onepass_pack_signs(a.floats(shape), bits, context)
                               : onepass_unpack_signs(bits, any_number(), a.out(shape), context);
}

// Rows with `count` signs each, and at times room to spare.
onepass_signs any_signs(Arrays& a, int64_t rows, int64_t count) {
  const int64_t bytes = ceil_div(count, 8) + pick(std::array{0, 0, 1, 9});
  const Numbers shape = rows == 1 && random_int(0, 1) == 0 ? Numbers{bytes} : Numbers{rows, bytes};
  return {a.make(DType::uint8, shape, {}, true), a.make(DType::float32, {rows})};
}

template <class T>
const T* rarely_null(const T& value) {
  return rarely() ? nullptr : &value;
}

onepass_status call_compression(Arrays& a, const onepass_context* context) {
  const Numbers shape = any_shape();
  const int64_t count = size_of_shape(shape), rows = rarely() ? 0 : random_int(1, 5);
  const auto state = [&] { return a.make(DType::float32, shape, {}, true); };
  const onepass_frozen_adam adam{state(),      state(),      any_number(), any_number(), 0.9,
                                 any_number(), any_number(), usually(3),   usually(4)};
  const onepass_signs whole = any_signs(a, rows, ceil_div(count, std::max<int64_t>(rows, 1)));
  const DLTensor* const scale = a.make(DType::float32, {});
  const onepass_carry carry{state(), scale};
  switch (random_int(0, 5)) {
    case 0:
      return onepass_compress_signs(a.out(shape), rarely_null(carry), rarely_null(whole), context);
    case 1: return onepass_carried_error(rarely_null(carry), a.out(shape), context);
    case 2: {
      const onepass_signs each = any_signs(a, random_int(1, 5), count);
      return onepass_average_signs(rarely() ? &whole : rarely_null(each),
                                   random_int(0, 1) == 0 ? adam.exp_avg_sq : nullptr, &carry,
                                   &whole, context);
    }
    case 3: return onepass_expand_signs(rarely_null(whole), a.out(shape), context);
    case 4:
      return onepass_compress_momentum(a.out(shape), rarely_null(adam), &carry, &whole, context);
    default:
      return onepass_apply_momentum(&whole, rarely_null(adam),
                                    rarely() ? adam.exp_avg : a.make(DType::float32, shape),
                                    context);
  }
}

onepass_status call_elementwise(Arrays& a, const onepass_context* context) {
  const Numbers shape = any_shape(),
                tail(shape.begin() + random_int(0, std::ssize(shape)), shape.end());
  const DLTensor* const inputs[] = {a.floats(tail), a.floats(shape)};
  const DLTensor* const out = a.out(shape);
  if (random_int(0, 2) == 0)
    return pick(std::array{onepass_cast, onepass_copy, onepass_exp, onepass_tanh})(inputs[1], out,
                                                                                   context);
  if (random_int(0, 1) == 0)
    return pick(std::array{onepass_add, onepass_divide})(inputs[0], inputs[1], out, context);
  onepass_step steps[4];
  const auto below = [](int limit) { return static_cast<int>(usually(random_int(0, limit - 1))); };
  for (int i = 0; i < 4; ++i)
    steps[i] = {below(ONEPASS_POWER + 1), below(2 + i), below(2 + i), any_number()};
  const int result = below(6);
  onepass_chain* chain = nullptr;
  onepass_status status = onepass_chain_create(2, steps, 4, &result, 1, &chain);
  if (status == ONEPASS_OK) status = onepass_chain_evaluate(chain, inputs, 2, &out, 1, context);
  onepass_chain_destroy(chain);
  return status;
}

onepass_status call_adam(Arrays& a, const onepass_context* context) {
  const Numbers shape = any_shape();
  const auto state = [&] { return a.make(DType::float32, shape, {}, true); };
  const onepass_adam_options options{any_number(), any_number(), 0.9, any_number(), 0, 1, 0, 0};
  onepass_adam_parameter parameter{a.floats(shape), a.out(shape), state(), state(), state(),
                                   &options,        usually(3),   0,       nullptr};
  int finite = 0;
  return random_int(0, 3) == 0 ? onepass_all_finite(&parameter.grad, 1, &finite, context)
                               : onepass_adam_step(&parameter, 1, context);
}

TEST_CASE("C: a negative stride as CuPy gives it is no overflow") {
  float x[] = {1, 2, 3}, y[3] = {};
  Tensor from(View(x + 2, {3}));
  int64_t stride = vast - 1;
  from.tensor.strides = &stride;
  CHECK(onepass_copy(from, Tensor(View(y, {3})), nullptr) == ONEPASS_OK);
  CHECK(std::ranges::equal(y, std::array{3, 2, 1}));
  stride = largest<int64_t>;
  CHECK(onepass_copy(from, Tensor(View(y, {3})), nullptr) == ONEPASS_VALUE_ERROR);
}

TEST_CASE("C: odd shapes, strides, pointers and indices give a result or a status") {
  const char* const wanted = std::getenv("ONEPASS_TEST_FUZZ");  // NOLINT(concurrency-mt-unsafe)
  const int64_t rounds = wanted != nullptr ? std::strtoll(wanted, nullptr, 10) : 300;
  generator().seed(1);
  for (const Call& call :
       std::initializer_list<Call>{call_logsumexp, call_tokens, call_segments, call_sparse,
                                   call_signs, call_elementwise, call_adam, call_compression}) {
    std::map<bool, int64_t> succeeded;
    for (int64_t round = 0; round < rounds; ++round) {
      Arrays arrays;
      const onepass_split split{usually(4096), usually(0), nullptr, nullptr, nullptr};
      std::vector<std::byte> scratch(rarely() ? random_int(1, 20000) : 0);
      const onepass_context context{nullptr,        scratch.data(),
                                    scratch.size(), nullptr,
                                    nullptr,        random_int(0, 3) == 0 ? &split : nullptr};
      const onepass_status status = call(arrays, &context);
      ++succeeded[status == ONEPASS_OK];
      INFO(round, ": ", std::string(onepass_last_error()));
      // This is what any exception becomes that is not the library's own.
      REQUIRE(status != ONEPASS_DEVICE_ERROR);
    }
    CHECK(succeeded[true] > rounds / 10);
    CHECK(succeeded[false] > rounds / 20);
  }
}

}  // namespace
}  // namespace onepass::test
