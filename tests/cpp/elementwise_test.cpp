#include "core/layout.h"
#include "core/plan.h"
#include "harness.h"

namespace onepass::test {
namespace {

struct Unary {
  const char* name;
  decltype(&cast) function;
  double (*reference)(double);
};

struct Binary {
  const char* name;
  decltype(&add) function;
  double (*reference)(double, double);
};

constexpr Unary unaries[] = {
    {"exp", exp, [](double x) { return std::exp(x); }},
    {"log", log, [](double x) { return std::log(x); }},
    {"tanh", tanh, [](double x) { return std::tanh(x); }},
    {"sigmoid", sigmoid,
     [](double x) { return std::exp(std::min(x, 0.0)) / (1 + std::exp(-std::abs(x))); }},
    {"relu",
     [](const View& x, const View& out, const Context& context) { relu(x, 1.5, out, context); },
     [](double x) { return std::clamp(x, 0.0, 1.5); }}};

constexpr Binary binaries[] = {
    {"add", add, [](double a, double b) { return a + b; }},
    {"subtract", subtract, [](double a, double b) { return a - b; }},
    {"multiply", multiply, [](double a, double b) { return a * b; }},
    {"divide", divide, [](double a, double b) { return a / b; }},
    {"minimum", minimum, [](double a, double b) { return std::isnan(b) ? b : std::min(a, b); }},
    {"maximum", maximum, [](double a, double b) { return std::isnan(b) ? b : std::max(a, b); }}};

void check(const Unary& operation, const Array& x, Layout layout = Layout::dense) {
  INFO(text(operation.name, " of ", x.view.dtype, x.view.shape));
  const Array out(x.view.dtype, x.view.shape, layout);
  operation.function(x, out, {});
  Values expected = x.values;
  for (double& value : expected) value = operation.reference(value);
  // The reference has an error of its own in double precision.
  const DType dtype = x.view.dtype;
  expect_near(out, expected,
              {.ulps = dtype < DType::float32    ? 0.501
                       : dtype == DType::float32 ? 4
                                                 : 6});
}

void check(const Binary& operation, const Array& a, const Array& b, const Dims& shape,
           Layout layout = Layout::dense) {
  INFO(text(operation.name, " of ", a.view.dtype, a.view.shape, a.view.byte_strides, " and ",
            b.view.dtype, b.view.shape, b.view.byte_strides));
  const Array out(promote(a, b), shape, layout);
  operation.function(a.view, b.view, out, {});
  const DType precision = std::max(out.view.dtype, DType::float32);
  Values expected = broadcast(a, shape);
  const Values second = broadcast(b, shape);
  for (size_t i = 0; i < second.size(); ++i) {
    expected[i] =
        operation.reference(round_to(precision, expected[i]), round_to(precision, second[i]));
  }
  expect_near(out, expected, {});
}

Values special_values() {
  return {0,     -0.0,  inf,    -inf,   nan,    1,       -1,     120,    -120,  88.7,
          88.8,  -87.4, -103.9, -104.1, 709.7,  709.9,   -708.5, -745,   -746,  1e-7,
          1e-38, 1e-45, -1e-45, 5e-324, 3.4e38, -3.4e38, 1e308,  -1e308, 65504, 9.1};
}

TEST_CASE("elementwise: functions over their whole domain") {
  on_each_backend([] {
    for (const DType dtype : float_types) {
      const int unused_bits = 64 - 8 * static_cast<int>(size_of(dtype));
      Values values = random_values(8000, 50);
      for (const Values& more :
           {special_values(), random_values(8000, 0.7), random_values(1000, 380)}) {
        values.insert(values.end(), more.begin(), more.end());
      }
      for (uint64_t i = 0; i < 1 << 16; ++i)
        values.push_back(decode(dtype, (i << 48 | generator()() >> 16) >> unused_bits));
      const Array x(dtype, {std::ssize(values)}, values);
      for (const Unary& operation : unaries) check(operation, x);
    }
  });
}

TEST_CASE("elementwise: arithmetic is correctly rounded, with special values") {
  on_each_backend([] {
    Values values = special_values();
    for (const double value : random_values(70)) values.push_back(value);
    const int64_t count = std::ssize(values);
    for (const DType dtype : float_types) {
      const Array column(dtype, {count, 1}, values);
      const Array row(dtype, {count}, values);
      for (const Binary& operation : binaries) check(operation, column, row, {count, count});
    }
  });
}

TEST_CASE("elementwise: every length from 0 to 1100") {
  on_each_backend([] {
    for (int64_t length = 0; length <= 1100; ++length) {
      const Array x(pick(float_types), {length}, random_values(length), pick(layouts));
      check(pick(unaries), x, pick(layouts));
      check(pick(binaries), x, Array(x.view.dtype, {length}, random_values(length)), {length});
    }
  });
}

TEST_CASE("elementwise: random broadcasts, layouts and mixed dtypes") {
  on_each_backend([] {
    for (int round = 0; round < 400; ++round) {
      Dims shape;
      for (int64_t rank = random_int(0, 4), size = 1; shape.size() < rank; size *= shape.back()) {
        const int64_t longest =
            std::min(pick(std::array<int64_t, 4>{3, 20, 300, 5000}), 40000 / size);
        shape.push_back(random_int(1, std::max<int64_t>(longest, 1)));
      }
      const auto operand = [&] {
        const bool whole = random_int(0, 1) == 1;
        Dims own;
        for (auto axis = whole ? 0 : static_cast<int>(random_int(0, shape.size()));
             axis < shape.size(); ++axis) {
          own.push_back(whole || random_int(0, 2) > 0 ? shape[axis] : 1);
        }
        return Array(pick(float_types), own,
                     random_values(View(nullptr, DType::float32, own).size()), pick(layouts));
      };
      const Array a = operand();
      check(pick(binaries), a, operand(), shape, pick(layouts));
    }
  });
}

TEST_CASE("elementwise: operands that disagree on the fastest axis") {
  on_each_backend([] {
    const Dims shape{131, 3, 70};
    const auto operand = [&](Layout layout) {
      return Array(pick(float_types), shape, random_values(int64_t{131} * 210), layout);
    };
    for (int round = 0; round < 4; ++round) {
      check(pick(binaries), operand(Layout::transposed), operand(Layout::dense), shape);
      check(pick(binaries), operand(Layout::sliced), operand(Layout::dense), shape,
            Layout::transposed);
      check(pick(binaries), Array(DType::float64, {}, {0.1}), operand(Layout::transposed), shape,
            Layout::reversed);
      check(pick(unaries), operand(Layout::transposed));
    }
    for (const Dims& narrow : {Dims{600, 3, 17}, Dims{300, 2, 3, 40}, Dims{530, 48}}) {
      const Values values = random_values(View(nullptr, DType::float32, narrow).size());
      check(pick(binaries), Array(pick(float_types), narrow, values),
            Array(pick(float_types), narrow, values, Layout::transposed), narrow);
    }
  });
}

TEST_CASE("elementwise: axes in any orders, in planes of any proportions") {
  const Dims shapes[] = {{20, 90, 22}, {5, 3500, 2},   {3, 18000},    {18000, 3},    {17, 1100},
                         {1100, 30},   {7, 5, 19, 33}, {2, 70, 1030}, {3, 9, 2, 500}};
  on_each_backend([&] {
    for (const Dims& shape : shapes) {
      const Values values = random_values(View(nullptr, DType::float32, shape).size());
      for (const Layout layout : {Layout::transposed, Layout::shuffled, Layout::shuffled}) {
        check(pick(binaries), Array(pick(float_types), shape, values, layout),
              Array(pick(float_types), shape, random_values(std::ssize(values)), Layout::shuffled),
              shape, layout == Layout::shuffled ? layout : Layout::dense);
      }
    }
  });
}

TEST_CASE("elementwise: many small planes with gaps between them") {
  on_each_backend([] {
    for (const Dims& shape : {Dims{2000, 2, 3}, Dims{5, 61, 3, 2}, Dims{2, 3, 150, 7, 2}}) {
      for (const Layout layout : layouts) {
        const Array x(pick(float_types), shape,
                      random_values(View(nullptr, DType::float32, shape).size()), layout);
        check(pick(binaries), x, Array(x.view.dtype, shape, x.values, Layout::sliced), shape,
              pick(layouts));
      }
    }
  });
}

TEST_CASE("elementwise: as many axes as the limit allows") {
  on_each_backend([] {
    Dims shape;
    while (shape.size() < max_rank) shape.push_back(2);
    const Array a(DType::float32, shape, random_values(1 << max_rank), Layout::transposed);
    check(binaries[0], a, Array(DType::float16, {2, 1, 2}, random_values(4)), shape);
  });
}

TEST_CASE("elementwise: results large enough to bypass the caches") {
  on_each_backend([] {
    const Dims shape{1400, 1501};
    const Array a(DType::float64, shape, random_values(shape[0] * shape[1]), Layout::sliced);
    check(binaries[0], a, Array(DType::float16, {1400, 1}, random_values(1400)), shape,
          Layout::offset);
  });
}

TEST_CASE("elementwise: numbers on either side keep the array's precision") {
  on_each_backend([] {
    const Array x(DType::float32, {3}, {1, 2, 4});
    const Array out(DType::float32, {3});
    subtract(0.1, x.view, out);
    expect_same(out.read(), {0.1F - 1, 0.1F - 2, 0.1F - 4});
    const double host_number = 3;
    divide(x.view, View(&host_number, {}), out);
    expect_same(out.read(), {1.0F / 3, 2.0F / 3, 4.0F / 3});
  });
}

TEST_CASE("elementwise: relu keeps NaN, and sigmoid and tanh saturate") {
  on_each_backend([] {
    Values values(67, 9), clipped(67, 6);
    values[0] = values[66] = clipped[0] = clipped[66] = nan;
    const Array x(DType::float32, {67}, values);
    const Array out(DType::float32, {67});
    relu(x, std::nullopt, out);
    expect_same(out.read(), values);
    relu(x, 6, out);
    expect_same(out.read(), clipped);

    const Array far(DType::float32, {3}, {-120, 0, 120});
    const Array three(DType::float32, {3});
    sigmoid(far, three);
    expect_same(three.read(), {0, 0.5, 1});
    tanh(far, three);
    expect_same(three.read(), {-1, 0, 1});
  });
}

TEST_CASE("elementwise: out may be an input, or overlap one") {
  on_each_backend([] {
    for (const int64_t length : {4, 100000}) {
      const Array a(DType::float32, {length},
                    length == 4 ? Values{1, 2, 4, 8} : random_values(length));
      const View head(a.view.data, DType::float32, {length - 1}, device());
      const View tail(a.view.data + 4, DType::float32, {length - 1}, device());
      add(tail, head, tail);
      multiply(a.view, 2.0, a);
      Values expected = a.values;
      for (int64_t i = 0; i < length; ++i)
        expected[i] = 2 * (a.values[i] + (i > 0 ? a.values[i - 1] : 0));
      expect_near(a, expected, {});
    }
  });
}

}  // namespace
}  // namespace onepass::test
