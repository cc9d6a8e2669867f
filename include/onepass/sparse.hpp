// Softmax within groups of entries. `values` has shape (entries, ...); pointers and indices are
// one-dimensional, int32 or int64. They are checked before anything is written, which on a GPU
// costs one wait for the stream, unless they come as Segments.
#pragma once

#include <memory>
#include <optional>

#include "onepass/core.hpp"

namespace onepass {

// Segment i holds the entries from ptr[i] up to ptr[i + 1].
struct ByPtr {
  View ptr;
  std::optional<int64_t> num_segments = std::nullopt;
  // Set if an earlier call has checked it: a GPU is then not waited for just to check it again.
  // If it is bad after all, the result has no meaning, but no other memory is touched.
  bool trusted = false;
};

// Entry i belongs to segment index[i], in any order.
struct ByIndex {
  View index;
  std::optional<int64_t> num_segments = std::nullopt;
  bool trusted = false;
};

// Sparse patterns must be coalesced: in row-major order, without duplicates. Any other raises
// ErrorCode::not_coalesced; see `coalesce`.
struct Coo {
  Dims shape;
  std::span<const View> coordinates;  // One array for each axis of `shape`.
};

// CSC is the CSR of the transpose. Axes before the last two are a batch of matrices with equally
// many entries: their pointers, which each start at 0, and their columns follow one another.
struct Csr {
  Dims shape;
  View ptr;
  View columns;
};

// The entries that differ only in their coordinate on `axis`.
template <class Pattern>
struct Along {
  Pattern pattern;
  int64_t axis;
};

// Groups that were checked and sorted once. Copies share the storage, which depends on nothing that
// it was made from and is ready in the order of the stream that made it. Keep a copy until
// the streams that use it have passed their calls.
struct ONEPASS_API Segments {
  static Segments from_ptr(const View& ptr, const Context& context = {});
  static Segments from_index(const View& index, std::optional<int64_t> num_segments = std::nullopt,
                             const Context& context = {});
  static Segments along(const Coo& pattern, int64_t axis, const Context& context = {});
  static Segments along(const Csr& pattern, int64_t axis, const Context& context = {});

  int64_t entries = 0;
  int64_t count = 0;  // Of segments. It has no meaning for a sparse pattern.
  // For the library alone.
  uint32_t contents = 0;
  View storage;
  std::shared_ptr<void> owner;
};

using Groups = std::variant<ByPtr, ByIndex, Along<Coo>, Along<Csr>, Segments>;

// `out` has the shape of `values`.
ONEPASS_API void segment_softmax(const View& values, const Groups& groups, const View& out,
                                 const Context& context = {});
ONEPASS_API void segment_log_softmax(const View& values, const Groups& groups, const View& out,
                                     const Context& context = {});
// `out` has shape (segments, ...), so these take no sparse pattern.
ONEPASS_API void segment_logsumexp(const View& values, const Groups& groups, const View& out,
                                   const Context& context = {});
ONEPASS_API void segment_sum(const View& values, const Groups& groups, const View& out,
                             const Context& context = {});

// The gradients of the values, from the result `y` or the values, and the gradient of the result.
ONEPASS_API void segment_softmax_backward(const View& y, const View& grad, const Groups& groups,
                                          const View& out, const Context& context = {});
ONEPASS_API void segment_log_softmax_backward(const View& y, const View& grad, const Groups& groups,
                                              const View& out, const Context& context = {});
ONEPASS_API void segment_logsumexp_backward(const View& values, const View& grad,
                                            const Groups& groups, const View& out,
                                            const Context& context = {});

// Along `axis` of the pattern's shape, with absent entries taken as minus infinity. The gradients
// are those above, with groups Along the axis. Along a dense axis, use `softmax` on the values.
ONEPASS_API void sparse_softmax(const View& values, const Coo& pattern, int64_t axis,
                                const View& out, const Context& context = {});
ONEPASS_API void sparse_softmax(const View& values, const Csr& pattern, int64_t axis,
                                const View& out, const Context& context = {});
ONEPASS_API void sparse_log_softmax(const View& values, const Coo& pattern, int64_t axis,
                                    const View& out, const Context& context = {});
ONEPASS_API void sparse_log_softmax(const View& values, const Csr& pattern, int64_t axis,
                                    const View& out, const Context& context = {});

// Sorts the entries and sums the duplicates. The arrays of `coalesced`, and `out`, are as long as
// the given ones and overlap none of them; returns how many entries they got. It waits for a GPU.
// A batch may be out of order, but has no duplicates.
ONEPASS_API int64_t coalesce(const View& values, const Coo& pattern, const Coo& coalesced,
                             const View& out, const Context& context = {});
ONEPASS_API int64_t coalesce(const View& values, const Csr& pattern, const Csr& coalesced,
                             const View& out, const Context& context = {});

// out[i] is the sum of the values whose coordinates in `pattern` are those of entry i in `wanted`.
// This brings a gradient to the pattern of a result. Only `wanted` must be coalesced.
ONEPASS_API void match_entries(const View& values, const Coo& pattern, const Coo& wanted,
                               const View& out, const Context& context = {});
ONEPASS_API void match_entries(const View& values, const Csr& pattern, const Csr& wanted,
                               const View& out, const Context& context = {});

}  // namespace onepass
