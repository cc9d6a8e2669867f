// One bit for each element in row-major order: 1 unless x < 0. The first element is in the top
// bit of the first byte, and padding bits are 0.
#pragma once

#include "onepass/core.hpp"

namespace onepass {

// `out` is uint8, of shape (ceil(x.size() / 8),).
ONEPASS_API void pack_signs(const View& x, const View& out, const Context& context = {});

// Fills `out` with +scale or -scale from the first out.size() bits of the uint8 array `bits`.
ONEPASS_API void unpack_signs(const View& bits, double scale, const View& out,
                              const Context& context = {});

// The rest is compression with error feedback, and the steps of a 1-bit all-reduce. What a call
// writes must not overlap its other arrays. No call waits for the stream.

// What a compression keeps for the next: the values c whose signs it sent, and their scale. The
// error is c - scale * sign(c), or 0 if the scale is not finite. Both start as zeros.
struct Carry {
  View values;  // float32, in row-major order without gaps.
  View scale;   // One float32.
};

// Rows of packed signs that each stand for +scale or -scale: one row for each rank.
struct Signs {
  View bits;    // uint8, of shape (rows, bytes) or (bytes,), without gaps in a row.
  View scales;  // float32, one for each row.
};

// With c = x + the carried error, writes the signs of c, going on from row to row, and gives every
// row the root mean square of c. Bytes past the last sign are left alone. The sum is in float32.
ONEPASS_API void compress_signs(const View& x, const Carry& carry, const Signs& out,
                                const Context& context = {});

// `out` is of any float type, and as large as the carry.
ONEPASS_API void carried_error(const Carry& carry, const View& out, const Context& context = {});

// Compresses the mean of the rows of `signs`, of which as many elements count as the carry has.
// After compress_momentum, it needs the same elements of `exp_avg_sq`.
ONEPASS_API void average_signs(const Signs& signs, const std::optional<View>& exp_avg_sq,
                               const Carry& carry, const Signs& out, const Context& context = {});

// Fills `out` from the rows, one after the other. A finite scale never overflows its dtype.
ONEPASS_API void expand_signs(const Signs& signs, const View& out, const Context& context = {});

// The state of 1-bit Adam for one weight, after the warm-up.
struct FrozenAdam {
  // Both are laid out like a carry's values. Where exp_avg_sq is 0, the weight is asleep: its bit
  // only tells whether it has a gradient. Where it is negative, the weight woke after the warm-up,
  // and it follows this rank's gradients.
  View exp_avg;
  View exp_avg_sq;
  double lr = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  double weight_decay = 0;   // Decoupled, as in AdamW.
  int64_t warmup_steps = 1;  // The exact steps that made exp_avg_sq.
  int64_t step = 2;          // This one, counted from 1.
};

// Compresses the step that Adam would take with this rank's gradient in its momentum.
ONEPASS_API void compress_momentum(const View& grad, const FrozenAdam& adam, const Carry& carry,
                                   const Signs& out, const Context& context = {});

// Takes the averaged step on a float32 `weight`, keeps it as the momentum, and wakes the weights
// that had a gradient on any rank. A row whose scale is not finite changes nothing.
ONEPASS_API void apply_momentum(const Signs& signs, const FrozenAdam& adam, const View& weight,
                                const Context& context = {});

}  // namespace onepass
