// Between any merged view and runs of adjacent elements, which is all that vector loops handle.
// Positions are row-major.
#pragma once

#include <hwy/cache_control.h>

#include <utility>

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

// Copies a stack of matrices whose columns are runs, and returns the copy. It has these strides, in
// elements, and the last is 1.
View turn(const View& from, std::byte* to, const Dims& strides);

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

// For many short rows that lie pages apart, which no processor foresees: the bytes from one to the
// row to ask for meanwhile. Otherwise 0.
inline int64_t row_ahead(const View& view) {
  constexpr int64_t page = 4096;
  if (view.rank() < 2 || view.byte_strides.back() != size_of(view.dtype)) return 0;
  const int64_t bytes = view.shape.back() * size_of(view.dtype);
  const int64_t down = view.byte_strides[view.rank() - 2];
  if (bytes >= page || std::abs(down) < page) return 0;
  const int64_t rows = std::min<int64_t>(ceil_div(page, bytes), 8);
  return view.shape[view.rank() - 2] > 3 * rows ? rows * down : 0;
}

template <class F>
Sink sink_of(F* values) {
  return {reinterpret_cast<std::byte*>(values), dtype_of<F>()};
}

template <class F>
Source source_of(const F* values) {
  return {reinterpret_cast<const std::byte*>(values), dtype_of<F>()};
}

// So much may well be in the second caches, where asking for it ahead only takes time.
inline constexpr int64_t cached_bytes = 1 << 20;
inline bool is_cached(const View& view) {
  return view.size() * size_of(view.dtype) <= cached_bytes;
}

// A result this large would only push other data out of the last cache, and writing it through
// the cache would first read it.
inline bool worth_streaming(const View& out, bool part_of_large = false) {
  return (part_of_large || out.size() * size_of(out.dtype) >= int64_t{16} << 20) &&
         is_aligned(out, size_of(out.dtype));
}

// Presents blocks of a view as runs of Stored, in place where they can be. A block that is asked
// for twice in a row is fetched once.
template <class Stored, int64_t most>
class BlockReader {
 public:
  explicit BlockReader(const View& view)
      : view_(view),
        run_(view.data != nullptr && is_flat(view) && is_usable(view.data) ? view.data : nullptr) {}

  const std::byte* read(int64_t position, int64_t count) {
    if (run_ != nullptr) return run_ + position * sizeof(Stored);
    if (std::exchange(position_, position) != position) last_ = fetch(position, count);
    return last_;
  }

 private:
  [[nodiscard]] bool is_usable(const std::byte* address) const {
    return view_.dtype == dtype_of<Stored>() && is_aligned(address, sizeof(Stored));
  }

  HWY_NOINLINE const std::byte* fetch(int64_t position, int64_t count) {
    if (adjacent_from(view_, position) >= count) {
      const std::byte* const address = address_of(view_, position);
      if (is_usable(address)) return address;
    }
    read_run(view_, position, count, {buffer_, dtype_of<Stored>()});
    return buffer_;
  }

  alignas(64) std::byte buffer_[most * sizeof(Stored)];
  const View& view_;
  const std::byte* const run_;  // Null unless the whole array is one.
  const std::byte* last_ = nullptr;
  int64_t position_ = -1;
};

// Takes one result, however it is laid out, as runs.
class Storer {
 public:
  Storer(const View& out, bool stream) : out_(out), stream_(stream) {}

  // The longest run at `position`. One that `aligns` ends where streaming can begin.
  int64_t limit(int64_t position, bool aligns) {
    const int64_t adjacent = adjacent_from(out_, position);
    address_ = adjacent > 0 ? address_of(out_, position) : nullptr;
    if (adjacent == 0) return staged_elements;
    if (!aligns || !stream_ || is_aligned(address_, 64)) return adjacent;
    const auto to_line = static_cast<int64_t>(-reinterpret_cast<uintptr_t>(address_) % 64);
    return std::min(adjacent, to_line / size_of(out_.dtype));
  }

  // For the run whose limit was asked last.
  Sink sink(int64_t count) {
    if (is_staged(count)) return {staging_.bytes, out_.dtype};
    return {address_, out_.dtype, stream_ && is_aligned(address_, 64)};
  }

  void finish(int64_t position, int64_t count) const {
    if (is_staged(count)) scatter(staging_.bytes, out_, position, count);
  }

 private:
  [[nodiscard]] bool is_staged(int64_t count) const {
    return address_ == nullptr || count < step_elements;
  }

  Staging staging_;
  const View& out_;
  bool stream_;
  std::byte* address_ = nullptr;
};

// Fills positions begin..end of all results. limit(position) is the longest run that the producer
// can make, and produce(position, count) makes it, with `count` rounded up to whole steps.
template <class Limit, class Produce>
void produce_runs(std::span<Storer> outs, int64_t begin, int64_t end, bool stream,
                  const Limit& limit, const Produce& produce) {
  for (int64_t position = begin, count = 0; position < end; position += count) {
    count = std::min(end - position, limit(position));
    for (Storer& out : outs) count = std::min(count, out.limit(position, &out == outs.data()));
    if (count >= step_elements) count -= count % step_elements;
    produce(position, count);
    for (const Storer& out : outs) out.finish(position, count);
  }
  if (stream) hwy::FlushStream();
}

// The same for one result, whose sink is the producer's third argument.
template <class Limit, class Produce>
void produce_runs(const View& out, int64_t begin, int64_t end, bool stream, const Limit& limit,
                  const Produce& produce) {
  Storer storer(out, stream);
  produce_runs(
      std::span(&storer, 1), begin, end, stream, limit,
      [&](int64_t position, int64_t count) { produce(position, count, storer.sink(count)); });
}

}  // namespace onepass::cpu
