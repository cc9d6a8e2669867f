// The tasks of the signs family. Positions are row-major.
#pragma once

#include "core/base.h"

namespace onepass {

// `bits` is flat in both.
struct PackTask {
  View x;
  uint8_t* bits;
};

struct UnpackTask {
  const uint8_t* bits;
  double scale;
  View out;
};

// Brings packed bits to or from a layout that is not flat. One of the two views is flat.
struct CopyBytesTask {
  View from;
  View to;
  int64_t count;
};

// Rows of packed signs, each with a float32 scale.
struct SignRows {
  int64_t rows;
  int64_t row_bytes;
  uint8_t* bits;
  std::byte* scales;
  // From one row to the next, in bytes.
  int64_t bits_pitch;
  int64_t scales_pitch;

  [[nodiscard]] constexpr uint8_t* bits_of(int64_t row) const { return bits + row * bits_pitch; }
  [[nodiscard]] constexpr std::byte* scale_of(int64_t row) const {
    return scales + row * scales_pitch;
  }
};

// What the tasks that compress end with. From here on, `carried`, `mean` and `variance` are flat
// float32, and no input is wider.
struct Compression {
  View carried;
  std::byte* scale;
  SignRows out;
};

struct CompressTask {
  View x;
  Compression compression;
};

struct AverageTask {
  SignRows in;
  View variance;  // Without data if no weight can be asleep.
  Compression compression;
};

struct MomentumRates {
  float beta1;
  float rest1;  // 1 - beta1.
  float beta2;
  float correction;  // Of the frozen variance's bias.
  float eps;
  float kept;  // What the decay leaves of a weight.
  float step;  // The learning rate, corrected for the momentum's bias.
};

struct Moments {
  View mean;
  View variance;
  MomentumRates rates;
};

struct MomentumTask {
  View grad;
  Moments moments;
  Compression compression;
};

struct ExpandTask {
  SignRows in;
  float limit;  // The largest number of the result's dtype.
  View out;
};

struct DescendTask {
  SignRows in;
  Moments moments;
  View weight;  // float32.
};

}  // namespace onepass
