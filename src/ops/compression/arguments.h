// The rules for the arguments of compression and of 1-bit Adam.
#pragma once

#include "onepass/signs.hpp"
#include "ops/adam/options.h"

namespace onepass {

// Also keeps the arrays that a call writes apart from all of its others.
class SignArguments : public Arguments {
 public:
  using Arguments::Arguments;

  void values(const char* name, const View& view, bool written) {
    floats(name, view);
    use(name, view, written);
  }

  void singles(const char* name, const View& view, bool written) {
    if (view.dtype != DType::float32)
      fail(ErrorCode::type, function, name, " must be float32, got ", view.dtype);
    values(name, view, written);
  }

  void size(const char* name, const View& view, int64_t wanted) const {
    if (view.size() != wanted) reject(name, " must have size ", wanted, ", got shape ", view.shape);
  }

  View state(const char* name, const View& view, int64_t count, bool written = true) {
    singles(name, view, written);
    size(name, view, count);
    return flat(name, view);
  }

  // `count` signs lie in all rows together, or else in each.
  SignRows signs(const Signs& signs, int64_t count, bool together, bool written) {
    const char* const bits_name = written ? "out.bits" : "signs.bits";
    const char* const scales_name = written ? "out.scales" : "signs.scales";
    const View& bits = signs.bits;
    bytes(bits_name, bits);
    if (bits.rank() != 1 && (bits.rank() != 2 || bits.shape[0] == 0))
      reject(bits_name, " must have shape (bytes,) or (rows, bytes) with rows, got ", bits.shape);
    if (bits.shape.back() > 1 && bits.byte_strides.back() != 1)
      reject(bits_name, " must have no gaps in a row, got byte strides ", bits.byte_strides);
    const int64_t rows = bits.rank() == 2 ? bits.shape[0] : 1;
    if (const int64_t room = 8 * bits.shape.back() * (together ? rows : 1); room < count)
      reject(bits_name, " holds ", room, " signs", together ? "" : " a row", ", and not ", count);
    use(bits_name, bits, written);
    if (signs.scales.rank() > 1)
      reject(scales_name, " must have at most one dimension, got shape ", signs.scales.shape);
    singles(scales_name, signs.scales, written);
    size(scales_name, signs.scales, rows);
    return {.rows = rows,
            .row_bytes = bits.shape.back(),
            .bits = array_of<uint8_t>(bits),
            .scales = signs.scales.data,
            .bits_pitch = bits.byte_strides[0],
            .scales_pitch = rows > 1 ? signs.scales.byte_strides[0] : 0};
  }

  View carry(const Carry& carry, bool written = true) {
    state("carry.scale", carry.scale, 1, written);
    singles("carry.values", carry.values, written);
    return flat("carry.values", carry.values);
  }

  void fits(const char* name, const View& view, const View& carried) const {
    if (view.size() == carried.size()) return;
    reject(name, " has ", view.size(), " elements, but the carried error has ", carried.size());
  }

  // `source` is the array that is compressed, if there is one.
  Compression compression(const Carry& given, const Signs& out, const char* name = nullptr,
                          const View* source = nullptr) {
    if (source != nullptr) values(name, *source, false);
    const View carried = carry(given);
    if (source != nullptr) fits(name, *source, carried);
    return {carried, given.scale.data, signs(out, carried.size(), true, true)};
  }

  Moments moments(const FrozenAdam& adam, int64_t count) {
    check_options(*this, {adam.lr, adam.beta1, adam.beta2, adam.eps, adam.weight_decay});
    if (adam.warmup_steps < 1 || adam.step <= adam.warmup_steps) {
      reject("step must follow at least one step of warm-up, got step ", adam.step, " after ",
             adam.warmup_steps);
    }
    return {state("exp_avg", adam.exp_avg, count),
            state("exp_avg_sq", adam.exp_avg_sq, count),
            {.beta1 = static_cast<float>(adam.beta1),
             .rest1 = static_cast<float>(1 - adam.beta1),
             .beta2 = static_cast<float>(adam.beta2),
             .correction = static_cast<float>(1 / bias_after(adam.warmup_steps, adam.beta2)),
             .eps = static_cast<float>(adam.eps),
             .kept = static_cast<float>(1 - adam.lr * adam.weight_decay),
             .step = static_cast<float>(adam.lr / bias_after(adam.step, adam.beta1))}};
  }

 private:
  struct Use {
    const char* name;
    const View* view;
    bool written;
  };

  View flat(const char* name, const View& view) const {
    View run = merged(view);
    if (view.size() > 1 && !is_flat(run)) {
      reject(name, " must be in row-major order without gaps, got byte strides ",
             view.byte_strides);
    }
    return run;
  }

  void use(const char* name, const View& view, bool written) {
    if (written && overlaps_itself(view)) reject(name, " has elements that share memory");
    for (const Use& other : std::span(uses_, used_)) {
      if ((written || other.written) && may_overlap(view, *other.view))
        reject(name, " shares memory with ", other.name);
    }
    uses_[used_++] = {name, &view, written};
  }

  Use uses_[7];
  size_t used_ = 0;
};

}  // namespace onepass
