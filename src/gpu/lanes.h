// One GPU thread as the lane of src/math, and what threads of a block do together.
#pragma once

#include "gpu/vendor/vendor.h"

#define ONEPASS_LANES_FN ONEPASS_DEVICE
#define ONEPASS_LANES_LAMBDA

namespace onepass::gpu {

template <class V>
using Lane = V;

// clang-format off
template <class V> ONEPASS_DEVICE V splat(std::type_identity_t<V> value) { return value; }
template <class V> ONEPASS_DEVICE V Add(V a, V b) { return a + b; }
template <class V> ONEPASS_DEVICE V Sub(V a, V b) { return a - b; }
template <class V> ONEPASS_DEVICE V Mul(V a, V b) { return a * b; }
template <class V> ONEPASS_DEVICE V Div(V a, V b) { return a / b; }
template <class V> ONEPASS_DEVICE V Neg(V x) { return -x; }
template <class V> ONEPASS_DEVICE bool Lt(V a, V b) { return a < b; }
template <class V> ONEPASS_DEVICE bool Eq(V a, V b) { return a == b; }
template <class V> ONEPASS_DEVICE bool IsNaN(V x) { return x != x; }
template <class V> ONEPASS_DEVICE V IfThenElse(bool which, V a, V b) { return which ? a : b; }
// clang-format on
ONEPASS_DEVICE bool Or(bool a, bool b) { return a || b; }
ONEPASS_DEVICE bool And(bool a, bool b) { return a && b; }
ONEPASS_DEVICE bool Not(bool a) { return !a; }

// For doubles, a comparison costs less than the library's care for NaN, which sums do not need.
ONEPASS_DEVICE double Max(double a, double b) { return a < b ? b : a; }
ONEPASS_DEVICE double Min(double a, double b) { return b < a ? b : a; }
ONEPASS_DEVICE double clamp_keeping_nan(double x, double low, double high) {
  return Min(Max(x, low), high);
}
template <int bits>
ONEPASS_DEVICE double shift_bits_left(double x) {
  return bit_cast<double>(bit_cast<uint64_t>(x) << bits);
}

#include "math/exp-inl.h"

ONEPASS_DEVICE float quick_exp2(float x) { return native_exp2(x); }
ONEPASS_DEVICE float quick_log(float x) { return native_log(x); }
ONEPASS_DEVICE float quick_reciprocal(float x) { return native_reciprocal(x); }
ONEPASS_DEVICE double quick_exp2(double x) { return polynomial_exp2(x); }
ONEPASS_DEVICE double quick_log(double x) { return log_of(x); }
ONEPASS_DEVICE double quick_reciprocal(double x) { return 1 / x; }

#include "math/chain-inl.h"
#include "math/elementwise-inl.h"
#include "math/logsumexp-inl.h"
#include "math/rows-inl.h"
#include "math/segments-inl.h"

template <class T>
ONEPASS_DEVICE T least(T a, std::type_identity_t<T> b) {
  return a < b ? a : b;
}

// For a word that is not 0.
template <class Word>
ONEPASS_DEVICE int highest_bit(Word word) {
  return 8 * sizeof(Word) - 1 - leading_zeros(word);
}
template <class Word>
ONEPASS_DEVICE int lowest_bit(Word word) {
  return highest_bit(word & (~word + 1));
}

// A running logsumexp, as src/math describes it.
template <class F>
struct alignas(2 * sizeof(F)) State {
  F shift;
  F sum;
};

template <class F>
ONEPASS_DEVICE State<F> empty_state() {
  return {-largest<F>, 0};
}

struct Nothing {};

// What a kernel has unless it says otherwise. It is called as kernel(block, shared).
template <class Widest = float>
struct KernelOf {
  static constexpr bool uses_double = std::is_same_v<Widest, double>;
  using Shared = Nothing;
  // How many blocks should fit a multiprocessor at once, which caps the registers.
  static constexpr int resident_blocks = 4;
};

template <class Kernel>
void launch(const Call& call, int64_t blocks, const Kernel& kernel, LaunchOptions options = {}) {
  if (blocks > largest<int32_t>)
    fail(ErrorCode::value, call.name, "the input is too large for one launch");
  if (!call.dry) launch_blocks(queue_of(call), blocks, kernel, options);
}

// Gives each run of `lanes` threads, a power of two, the combination of its values. The order
// depends on `lanes` alone. `exchange` has a place for each warp, and serves one call.
template <class Block, class T, class Combine>
ONEPASS_DEVICE T reduce_lanes(const Block& block, T value, int lanes, T* exchange,
                              const Combine& combine) {
  constexpr int width = Block::width;
  ONEPASS_UNROLL
  for (int distance = 1; distance < width; distance *= 2) {
    if (distance < lanes) value = combine(value, block.shuffle_xor(value, distance));
  }
  if (lanes <= width) return value;
  const int warps = lanes / width;
  const int warp = block.thread() / width;
  if (block.thread() % width == 0) exchange[warp] = value;
  block.barrier();
  value = exchange[(warp & -warps) + (block.thread() & (warps - 1))];
  for (int distance = 1; distance < warps; distance *= 2) {
    value = combine(value, block.shuffle_xor(value, distance));
  }
  return value;
}

}  // namespace onepass::gpu
