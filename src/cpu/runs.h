// Between any merged view and runs of adjacent elements, which is all that vector loops handle.
// Positions are row-major.
#pragma once

#include <hwy/cache_control.h>

#include "core/layout.h"
#include "cpu/map.h"

namespace onepass::cpu {

// The elements in a staging buffer: three such buffers of doubles fit the first cache.
inline constexpr int64_t staged_elements = 1024;

struct alignas(64) Staging {
  std::byte bytes[staged_elements * sizeof(double)];
};

// These move bytes, and convert nothing.
void gather(const View& from, int64_t position, int64_t count, std::byte* to);
void scatter(const std::byte* from, const View& to, int64_t position, int64_t count);

// Copies a matrix whose columns are runs to rows `pitch` elements apart, and returns the copy.
View turn(const View& from, std::byte* to, int64_t pitch);

// These convert too.
void read_run(const View& from, int64_t position, int64_t count, Sink to);
void write_run(Source from, const View& to, int64_t position, int64_t count);

// For results: `from` has room to be read in whole steps, and `stream` bypasses the caches.
void deliver_run(Source from, const View& to, int64_t position, int64_t count, bool stream);

// How many elements from `position` on lie side by side, if the view's rows are long enough to be
// worth using in place; else 0.
inline int64_t adjacent_from(const View& view, int64_t position, int64_t stride) {
  const int64_t row = view.shape.back();
  if (view.byte_strides.back() != stride) return 0;
  if (view.rank() == 1) return row - position;
  return row < staged_elements ? 0 : row - position % row;
}

inline int64_t adjacent_from(const View& view, int64_t position) {
  return adjacent_from(view, position, size_of(view.dtype));
}

template <class F>
Sink sink_of(F* values) {
  return {reinterpret_cast<std::byte*>(values), dtype_of<F>()};
}

template <class F>
Source source_of(const F* values) {
  return {reinterpret_cast<const std::byte*>(values), dtype_of<F>()};
}

// A result this large would only push other data out of the last cache, and writing it through
// the cache would first read it.
inline bool worth_streaming(const View& out) {
  return out.size() * size_of(out.dtype) >= int64_t{16} << 20 &&
         is_aligned(out, size_of(out.dtype));
}

// Fills positions begin..end of `out`. limit(position) is the longest run that the producer can
// make, and produce(position, count, sink) makes it, with `count` rounded up to whole steps.
template <class Limit, class Produce>
void produce_runs(const View& out, int64_t begin, int64_t end, bool stream, const Limit& limit,
                  const Produce& produce) {
  Staging staging;
  for (int64_t position = begin, count = 0; position < end; position += count) {
    const int64_t adjacent = adjacent_from(out, position);
    count = std::min({end - position, limit(position), adjacent > 0 ? adjacent : staged_elements});
    std::byte* address = adjacent > 0 ? address_of(out, position) : nullptr;
    if (stream && !is_aligned(address, 64)) {
      const auto to_line = static_cast<int64_t>(-reinterpret_cast<uintptr_t>(address) % 64);
      count = std::min(count, to_line / size_of(out.dtype));
    }
    if (count >= step_elements) count -= count % step_elements;
    if (adjacent > 0 && count >= step_elements) {
      produce(position, count, Sink{address, out.dtype, stream});
    } else {
      produce(position, count, Sink{staging.bytes, out.dtype});
      scatter(staging.bytes, out, position, count);
    }
  }
  if (stream) hwy::FlushStream();
}

}  // namespace onepass::cpu
