// Softmax within groups of entries. `values` has shape (entries, ...) and `out` the same shape;
// pointers and indices are one-dimensional, int32 or int64. They are checked before anything is
// written, which on a GPU costs one wait for the stream.
#pragma once

#include <optional>

#include "onepass/core.hpp"

namespace onepass {

// Segment i holds the entries from ptr[i] up to ptr[i + 1].
struct ByPtr {
  View ptr;
  std::optional<int64_t> num_segments = std::nullopt;
};

// Entry i belongs to segment index[i], in any order.
struct ByIndex {
  View index;
  std::optional<int64_t> num_segments = std::nullopt;
};

ONEPASS_API void segment_softmax(const View& values, const ByPtr& segments, const View& out,
                                 const Context& context = {});
ONEPASS_API void segment_softmax(const View& values, const ByIndex& segments, const View& out,
                                 const Context& context = {});

// Sparse patterns must be coalesced: in row-major order, without duplicates. Any other raises
// ErrorCode::not_coalesced.
struct Coo {
  Dims shape;
  std::span<const View> coordinates;  // One array for each axis of `shape`.
};

struct Csr {
  Dims shape;
  View ptr;
  View columns;
};

// Softmax along `axis` of the pattern's shape, with absent entries taken as minus infinity.
ONEPASS_API void sparse_softmax(const View& values, const Coo& pattern, int64_t axis,
                                const View& out, const Context& context = {});
ONEPASS_API void sparse_softmax(const View& values, const Csr& pattern, int64_t axis,
                                const View& out, const Context& context = {});

}  // namespace onepass
