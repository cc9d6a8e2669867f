// The task of every operation that reduces each row and then writes it, or numbers about it.
#pragma once

#include "core/base.h"
#include "onepass/logsumexp.hpp"

namespace onepass {

// Operations with the same loops. x, y and out are as wide as a row.
enum class RowFamily : uint8_t {
  normalize,      // x to out: softmax, log_softmax, and the gradient of logsumexp.
  project,        // A result x and its gradient y to out: the gradients of the first two.
  weigh,          // x and weights y to numbers: logsumexp and sign.
  token,          // x, a label and perhaps weights y to numbers: those of TokenStatistic.
  token_backward  // The same with those numbers and their gradients, to out.
};

constexpr bool has_shift(RowFamily family) {
  return family == RowFamily::normalize || family == RowFamily::weigh || family == RowFamily::token;
}
constexpr bool has_labels(RowFamily family) {
  return family == RowFamily::token || family == RowFamily::token_backward;
}
constexpr bool reduces(RowFamily family) { return family != RowFamily::token_backward; }
constexpr bool writes(RowFamily family) {
  return family != RowFamily::weigh && family != RowFamily::token;
}

// From this length on, a result that runs another way than x is worth a step of its own.
inline constexpr int64_t long_crossing = 16;

struct RowOptions {
  bool logarithm = false;  // log_softmax and not softmax, or its gradient.
  bool sign = false;       // A negative sum of weights gives the logarithm of its magnitude.
  bool entropy = false;
  bool total = false;
  int given_planes = 0;  // Of `given`.
  int planes = 0;        // Of `numbers`.
  int64_t ignore_index = 0;
};

// An array (rows, length), as a whole and by its two groups of axes. Without data, it is absent.
struct RowArray {
  View all;
  View rows;
  View along;
};

// An array (planes, rows).
struct RowNumbers {
  View rows;
  int64_t plane_stride = 0;
};

struct RowTask {
  RowFamily family;
  DType precision;
  RowOptions options;
  double scale = 1;  // The reciprocal of the temperature.
  int64_t count = 0;
  int64_t length = 0;  // May be 0.
  RowArray x;
  RowArray y;
  RowArray out;
  View labels;
  RowNumbers numbers;  // Written, except by token_backward.
  RowNumbers given;    // Gradients of such numbers.
};

template <RowFamily family>
using RowFamilyTag = std::integral_constant<RowFamily, family>;

template <class Body>
void with_row_family(RowFamily family, const Body& body) {
  switch (family) {
    case RowFamily::normalize: return body(RowFamilyTag<RowFamily::normalize>{});
    case RowFamily::project: return body(RowFamilyTag<RowFamily::project>{});
    case RowFamily::weigh: return body(RowFamilyTag<RowFamily::weigh>{});
    case RowFamily::token: return body(RowFamilyTag<RowFamily::token>{});
    default: return body(RowFamilyTag<RowFamily::token_backward>{});
  }
}

}  // namespace onepass
