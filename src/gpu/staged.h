// Moves part of an array to or from local memory, where its elements are held as T. The whole block
// takes part, and passes no barrier.
#pragma once

#include "gpu/indexer.h"
#include "gpu/storage.h"
#include "gpu/team.h"

namespace onepass::gpu {

// Ranges of row-major positions, `step` apart in the array and `pitch` apart in local memory.
struct Lines {
  int64_t position;
  int length;
  int count = 1;
  int pitch = 0;
  int64_t step = 0;
  Team team{block_bits};  // Moves one line.
};

class StagedArray {
 public:
  StagedArray(Call& call, const View& view) : data_(view.data), dtype_(view.dtype) {
    if (data_ == nullptr) return;
    layout_ = Indexer(call, view);
    run_ = view.byte_strides.back() == size_of(dtype_) ? view.shape.back() : 0;
  }

  // Each line of `to` starts a pack. Call await_copies before the barrier.
  template <class T, class Block>
  ONEPASS_DEVICE void read(const Block& block, const Lines& lines, T* to) const {
    const int lane = lines.team.lane(block), lanes = lines.team.size();
    for_each_line(block, lines, to, [&](int64_t position, const std::byte* run, T* line) {
      if (run != nullptr) return read_run(run, lines.length, lane, lanes, line);
      read_elements(position, lines.length, lane, lanes, line);
    });
  }

  template <class T, class Block>
  ONEPASS_DEVICE void write(const Block& block, const Lines& lines, T* from) const {
    const int lane = lines.team.lane(block), lanes = lines.team.size();
    for_each_line(block, lines, from, [&](int64_t position, std::byte* run, const T* line) {
      if (run != nullptr) return write_run(run, lines.length, lane, lanes, line);
      ONEPASS_ROLLED
      for (int i = lane; i < lines.length; i += lanes) {
        std::byte* const address = data_ + layout_.offset(position + i);
        with_narrower_type<T>([&](auto stored) { store(address, as<decltype(stored)>(line[i])); });
      }
    });
  }

 private:
  // A thread's loads under way.
  static constexpr int packs_per_step = 4;
  static constexpr int elements_per_step = 8;

  // Calls visit(position, run, line). `run` is null unless the line lies side by side as T.
  template <class T, class Block, class Visit>
  ONEPASS_DEVICE void for_each_line(const Block& block, const Lines& lines, T* local,
                                    const Visit& visit) const {
    const int first = lines.team.bits < block_bits ? block.thread() >> lines.team.bits : 0;
    ONEPASS_ROLLED
    for (int line = first; line < lines.count; line += block_threads >> lines.team.bits) {
      const int64_t position = lines.position + line * lines.step;
      int64_t column;
      std::byte* const start = data_ + layout_.offset(position, column);
      const bool adjacent = dtype_ == dtype_of<T>() && column + lines.length <= run_;
      visit(position, adjacent ? start : nullptr, local + line * lines.pitch);
    }
  }

  // Local memory holds the array's own type, or one that is wider.
  template <class T, class Body>
  ONEPASS_DEVICE void with_narrower_type(const Body& body) const {
    if constexpr (sizeof(T) == 2) {
      body(T{});
    } else {
      with_stored_type<T>(dtype_, body);
    }
  }

  template <class To, class From>
  ONEPASS_DEVICE static To as(From value) {
    if constexpr (std::is_same_v<To, From>) {
      return value;
    } else {
      return narrow<To>(widen(value));
    }
  }

  template <class T>
  ONEPASS_DEVICE static void read_run(const std::byte* run, int count, int lane, int lanes, T* to) {
    const int packs = static_cast<unsigned>(count) / pack_size<T>;
    auto* const target = reinterpret_cast<Words<16>*>(to);
    if (reinterpret_cast<uintptr_t>(run) % 16 == 0) {
      ONEPASS_ROLLED
      for (int p = lane; p < packs; p += lanes)
        copy_to_local(target + p, reinterpret_cast<const Words<16>*>(run) + p);
    } else {
      // Registers hold only a few packs; the others can at least be on their way.
      ONEPASS_ROLLED
      for (int p = packs_per_step * lanes + 8 * lane; p < packs; p += 8 * lanes)
        prefetch(run + 16 * p);
      ONEPASS_ROLLED
      for (int first = lane; first < packs; first += packs_per_step * lanes) {
        Pack<T, false> loaded[packs_per_step];
        ONEPASS_UNROLL
        for (int k = 0; k < packs_per_step; ++k)
          loaded[k].start(run + 16 * least(first + k * lanes, packs - 1), pack_size<T>);
        ONEPASS_UNROLL
        for (int k = 0; k < packs_per_step; ++k) {
          loaded[k].finish(run, pack_size<T>);
          if (first + k * lanes < packs) target[first + k * lanes] = loaded[k].words();
        }
      }
    }
    ONEPASS_ROLLED
    for (int i = packs * pack_size<T> + lane; i < count; i += lanes)
      to[i] = load<T>(run + i * sizeof(T));
  }

  // Packs are counted from where the array is aligned. The elements around them go one by one.
  template <class T>
  ONEPASS_DEVICE static void write_run(std::byte* run, int count, int lane, int lanes,
                                       const T* from) {
    const int lead =
        least(static_cast<int>((0 - reinterpret_cast<uintptr_t>(run)) % 16 / sizeof(T)), count);
    const int packs = static_cast<unsigned>(count - lead) / pack_size<T>;
    const auto* const source = reinterpret_cast<const std::byte*>(from + lead);
    const auto write_packs = [&](auto aligned) {
      ONEPASS_ROLLED
      for (int p = lane; p < packs; p += lanes) {
        Pack<T, decltype(aligned)::value> pack;
        pack.start(source + 16 * p, pack_size<T>);
        pack.finish(source, pack_size<T>);
        store_streaming(reinterpret_cast<Words<16>*>(run + lead * sizeof(T)) + p, pack.words());
      }
    };
    reinterpret_cast<uintptr_t>(source) % 16 == 0 ? write_packs(std::true_type{})
                                                  : write_packs(std::false_type{});
    ONEPASS_ROLLED
    for (int k = lane; k < count - packs * pack_size<T>; k += lanes) {
      const int i = k < lead ? k : k + packs * pack_size<T>;
      store(run + i * sizeof(T), from[i]);
    }
  }

  template <class T>
  ONEPASS_DEVICE void read_elements(int64_t position, int count, int lane, int lanes, T* to) const {
    ONEPASS_ROLLED
    for (int first = lane; first < count; first += elements_per_step * lanes) {
      int64_t offsets[elements_per_step];
      ONEPASS_UNROLL
      for (int k = 0; k < elements_per_step; ++k)
        offsets[k] = layout_.offset(position + least(first + k * lanes, count - 1));
      T values[elements_per_step];
      with_narrower_type<T>([&](auto stored) {
        ONEPASS_UNROLL
        for (int k = 0; k < elements_per_step; ++k)
          values[k] = as<T>(load<decltype(stored)>(data_ + offsets[k]));
      });
      ONEPASS_UNROLL
      for (int k = 0; k < elements_per_step; ++k) {
        if (first + k * lanes < count) to[first + k * lanes] = values[k];
      }
    }
  }

  std::byte* data_;
  DType dtype_;
  int64_t run_ = 0;  // How many elements lie side by side along the last axis.
  Indexer layout_;
};

// The type to hold arrays of these dtypes in: theirs if they agree, else the one computed in.
inline DType held_type(DType precision, std::initializer_list<const View*> views) {
  const DType first = (*views.begin())->dtype;
  const bool agree = std::all_of(views.begin(), views.end(), [&](const View* view) {
    return view->data == nullptr || view->dtype == first;
  });
  return agree && precision != DType::float64 ? first : precision;
}

}  // namespace onepass::gpu
