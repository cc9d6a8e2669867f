// The C functions for transformed tensors.
#include "machine.h"

namespace onepass::test {
namespace {

// Its padding has no numbers, so a tile that took it in would be a range violation.
class Filled : public check::ZTensor {
 public:
  Filled(const Dims& shape, Values given) : ZTensor(shape), values(std::move(given)) {
    std::memset(buffer, 0xFF, buffer_size);
    for (int64_t i = 0; i < std::ssize(values); ++i)
      *zdnn_model_cell(this, i) = zdnn_model_encode(values[i]);
    is_transformed = true;
  }
  Filled(const Dims& shape, double value) : Filled(shape, Values(count_of(shape), value)) {}

  [[nodiscard]] Values read() const {
    Values result(values.size());
    for (int64_t i = 0; i < std::ssize(values); ++i)
      result[i] = zdnn_model_decode(*zdnn_model_cell(this, i));
    return result;
  }

  Values values;
};

void expect_right(const Case& own, const Dims& shape) {
  INFO(text(shape));
  const Filled a(shape, operand_for(own, shape)), b(shape, operand_for(own, shape));
  Filled out(shape, 77);
  out.is_transformed = false;
  const int64_t pages = zdnn_model_count("pages");
  REQUIRE(own.on_ztensors(&a, &b, &out) == ZDNN_OK);
  CHECK(out.is_transformed);
  CHECK(zdnn_model_count("pages") - pages == out.buffer_size / 4096);
  expect_rounded(own, a.values, b.values, out.read());
}

void expect_status(zdnn_status actual, zdnn_status wanted, const std::string& message) {
  CHECK(actual == wanted);
  CHECK(std::string(onepass_last_error()).substr(0, message.size()) == message);
}

TEST_CASE("the model refuses what is past its limits or off its pages") {
  const Machine machine(64, 2);
  const auto status = [](const Dims& shape, int offset = 0) {
    Filled x(shape, 1), out(shape, 1);
    x.buffer = static_cast<char*>(x.buffer) + offset;
    return zdnn_exp(&x, &out);
  };
  CHECK(status({1, 1, 64, 64}) == ZDNN_OK);
  CHECK(status({1, 1, 1, 65}) == ZDNN_EXCEEDS_MDIS);
  CHECK(status({3, 1, 1, 1}) == ZDNN_EXCEEDS_MTS);
  CHECK(status({1, 1, 1, 1}, 2048) == ZDNN_MISALIGNED_TENSOR);
}

TEST_CASE("the 11 functions agree with float64, whole and past the limit of each axis") {
  const Dims shapes[] = {{2, 3, 5, 7},    {101, 1, 2, 3},  {2, 101, 1, 3},
                         {1, 2, 101, 65}, {2, 1, 33, 101}, {5, 5, 33, 3}};
  for (const Case& own : cases()) {
    const Machine machine(100, 40);
    expect_right(own, shapes[0]);
    CHECK(zdnn_model_count("buffers") == 1);
    for (const Dims& shape : shapes) expect_right(own, shape);
    CHECK(zdnn_model_count("zdnn_transform_origtensor") == 0);
  }
}

TEST_CASE("past the limits of a z16") {
  const Machine machine;
  for (int axis = 0; axis < 4; ++axis) {
    Dims shape{1, 1, 1, 1};
    shape[axis] = 32769;
    expect_right(cases()[3], shape);
  }
}

TEST_CASE("any shape under any limits") {
  for (int trial = 0; trial < 150; ++trial) {
    const Machine machine(64 + trial, 1 + trial * trial % 300);
    generator().seed(trial);
    Dims shape{random_int(1, 3), random_int(1, 3), random_int(1, 40), random_int(1, 70)};
    shape[trial % 4] = random_int(60, 450);
    if (trial % 4 < 2) shape[2 + trial / 4 % 2] = 1;
    expect_right(cases()[1], shape);
  }
}

TEST_CASE("out may be an operand") {
  const Machine machine(64, 2);
  const Dims shape{3, 2, 70, 70};
  const Case own = cases()[1];
  Filled a(shape, operand_for(own, shape)), b(shape, operand_for(own, shape));
  REQUIRE(onepass_zdnn_sub(&a, &b, &b) == ZDNN_OK);
  const Values difference = b.read();
  expect_rounded(own, a.values, b.values, difference);
  REQUIRE(onepass_zdnn_sub(&b, &a, &b) == ZDNN_OK);
  expect_rounded(own, difference, a.values, b.read());
  REQUIRE(onepass_zdnn_mul(&a, &a, &a) == ZDNN_OK);
  expect_rounded(cases()[2], a.values, a.values, a.read());
}

TEST_CASE("a range violation in one tile is the status, and all tiles are computed") {
  const Machine machine(64, 1);
  Values values(40, 1), expected(40, 0);
  values[1] = -1;
  expected[1] = nan;
  const Filled x({40, 1, 1, 1}, values);
  Filled out({40, 1, 1, 1}, 77);
  CHECK(onepass_zdnn_log(&x, &out) == ZDNN_ELEMENT_RANGE_VIOLATION);
  CHECK(out.is_transformed);
  expect_same(out.read(), expected);
}

TEST_CASE("a failure on a tile outranks a warning, and the next call works") {
  const Machine machine(64, 1, 1);
  const Filled x({5, 1, 1, 1}, 0);
  Filled out({5, 1, 1, 1}, 77);
  zdnn_model_inject("zdnn_exp", 1, ZDNN_ELEMENT_RANGE_VIOLATION);
  zdnn_model_inject("zdnn_exp", 3, ZDNN_UNAVAILABLE_FUNCTION);
  expect_status(onepass_zdnn_exp(&x, &out), ZDNN_UNAVAILABLE_FUNCTION,
                "exp: zdnn_exp failed on tile 3 of 5 with status 0xc0002");
  CHECK(!out.is_transformed);
  CHECK(onepass_zdnn_exp(&x, &out) == ZDNN_OK);
  expect_same(out.read(), Values(5, 1));
}

TEST_CASE("a clip of null or 0 is none") {
  const Machine machine;
  const Filled x({1, 1, 1, 2}, {-1, 9});
  const float zero = 0;
  for (const float* clip : {&zero, static_cast<const float*>(nullptr)}) {
    Filled out({1, 1, 1, 2}, 77);
    CHECK(onepass_zdnn_relu(&x, clip, &out) == ZDNN_OK);
    expect_same(out.read(), {0, 9});
  }
}

TEST_CASE("bad arguments are named, and out stays as it was") {
  const Machine machine;
  const Dims shape{2, 1, 1, 3};
  const Filled a(shape, 1);
  Filled out(shape, 77);
  const auto refuses = [&](zdnn_status status, const char* message, const auto& spoil) {
    Filled b(shape, 1);
    spoil(b, *b.transformed_desc);
    expect_status(onepass_zdnn_add(&a, &b, &out), status, text("add: ", message));
  };
  refuses(ZDNN_INVALID_SHAPE, "b has shape (1, 1, 1, 3), but out has (2, 1, 1, 3)",
          [](auto&, auto& d) { d.dim4 = 1; });
  refuses(ZDNN_INVALID_SHAPE, "b cannot have shape", [](auto&, auto& d) { d.dim2 = 0; });
  refuses(ZDNN_INVALID_SHAPE, "b cannot have shape", [](auto&, auto& d) { d.dim4 = d.dim3 = ~0U; });
  refuses(ZDNN_INVALID_SHAPE, "b has no", [](auto& b, auto&) { b.transformed_desc = nullptr; });
  refuses(ZDNN_INVALID_TYPE, "b must be", [](auto&, auto& d) { d.type = FP32; });
  refuses(ZDNN_INVALID_FORMAT, "b must", [](auto&, auto& d) { d.format = ZDNN_FORMAT_4DKERNEL; });
  refuses(ZDNN_INVALID_STATE, "b is not", [](auto& b, auto&) { b.is_transformed = false; });
  refuses(ZDNN_INVALID_BUFFER, "b has 8191 bytes", [](auto& b, auto&) { --b.buffer_size; });
  refuses(ZDNN_INVALID_BUFFER, "b needs a buffer", [](auto& b, auto&) { b.buffer = nullptr; });
  char* const start = static_cast<char*>(out.buffer);
  refuses(ZDNN_INVALID_BUFFER, "b needs a buffer", [&](auto& b, auto&) { b.buffer = start + 8; });
  refuses(ZDNN_INVALID_BUFFER, "out partly", [&](auto& b, auto&) { b.buffer = start + 4096; });
  expect_status(onepass_zdnn_exp(nullptr, &out), ZDNN_INVALID_BUFFER, "exp: x is null");
  expect_status(onepass_zdnn_exp(&a, nullptr), ZDNN_INVALID_BUFFER, "exp: out is null");
  for (const float clip : {-1.0F, NAN, 1e-20F, 1e20F})
    expect_status(onepass_zdnn_relu(&a, &clip, &out), ZDNN_INVALID_CLIPPING_VALUE, "relu: clip");
  zdnn_model_reset(0, 0);
  expect_status(onepass_zdnn_exp(&a, &out), ZDNN_UNAVAILABLE_FUNCTION, "exp: this machine has no");
  CHECK(out.is_transformed);
  expect_same(out.read(), out.values);
}

}  // namespace
}  // namespace onepass::test
