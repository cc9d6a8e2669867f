// What the two kernels of a RowTask share: a row's state, its merging, and the rows' numbers.
#pragma once

#include "core/plan.h"
#include "gpu/indexer.h"
#include "gpu/storage.h"
#include "gpu/team.h"

namespace onepass::gpu {

// False if the task does not suit the method.
bool run_held(Call& call, const RowTask& task);
void run_streamed(Call& call, const RowTask& task);

template <class F>
struct RowState {
  F shift, sum, moment, total, weight;
};

template <class F>
ONEPASS_DEVICE RowState<F> empty_row() {
  return {-largest<F>, 0, 0, 0, 0};
}

inline constexpr int max_cluster_parts = 16;
static_assert(max_cluster_parts <= min_width);

template <RowFamily family, class F>
struct RowMerger {
  struct Shared {
    F exchange[5][block_threads / min_width];
    RowState<F> parts[max_cluster_parts];
  };

  RowOptions options;
  F scale;

  template <class Block>
  ONEPASS_DEVICE static F maximum(const Block& block, F value, int lanes, Shared& shared) {
    return reduce_lanes(block, value, lanes, shared.exchange[0],
                        [](F a, F b) { return Max(a, b); });
  }

  template <class Block>
  ONEPASS_DEVICE static F sum(const Block& block, F value, int lanes, Shared& shared,
                              int slot = 1) {
    return reduce_lanes(block, value, lanes, shared.exchange[slot], [](F a, F b) { return a + b; });
  }

  // Empty states in the later lanes do not change the bits.
  template <class Block>
  ONEPASS_DEVICE RowState<F> merge(const Block& block, RowState<F> state, int lanes,
                                   Shared& shared) const {
    if (lanes == 1) return state;
    if constexpr (has_shift(family)) {
      const F shift = maximum(block, state.shift, lanes, shared);
      move_shift<family>(scale, state.shift, shift, state.sum, state.moment);
      state.shift = shift;
    }
    state.sum = sum(block, state.sum, lanes, shared);
    if constexpr (family == RowFamily::token) {
      if (options.entropy) state.moment = sum(block, state.moment, lanes, shared, 2);
      if (options.total) {
        state.total = sum(block, state.total, lanes, shared, 3);
        state.weight = sum(block, state.weight, lanes, shared, 4);
      }
    }
    return state;
  }

  ONEPASS_DEVICE void absorb(RowState<F>& state, RowState<F> other) const {
    const F shift = Max(state.shift, other.shift);
    move_shift<family>(scale, state.shift, shift, state.sum, state.moment);
    move_shift<family>(scale, other.shift, shift, other.sum, other.moment);
    state = {shift, state.sum + other.sum, state.moment + other.moment, state.total + other.total,
             state.weight + other.weight};
  }

  // Each block hands its state to all, and every run of 16 lanes merges them.
  template <class Block>
  ONEPASS_DEVICE RowState<F> merge_cluster(const Block& block, int own, int parts,
                                           RowState<F> state, Shared& shared) const {
    block.await_cluster();
    if (block.thread() < parts) *block.in_cluster(&shared.parts[own], block.thread()) = state;
    block.cluster_barrier();
    const int part = block.thread() % max_cluster_parts;
    return merge(block, part < parts ? shared.parts[part] : empty_row<F>(), max_cluster_parts,
                 shared);
  }
};

struct NumberLayout {
  std::byte* data;
  DType dtype;
  int64_t plane_stride;
  Indexer rows;

  NumberLayout(Call& call, const RowNumbers& numbers)
      : data(numbers.rows.data), dtype(numbers.rows.dtype), plane_stride(numbers.plane_stride) {
    if (data != nullptr) rows = Indexer(call, numbers.rows);
  }
  ONEPASS_DEVICE std::byte* row(int64_t index) const { return data + rows.offset(index); }

  // A function from a plane to that number of a row.
  template <class F>
  ONEPASS_DEVICE auto reader(int64_t index) const {
    return [this, index](int plane) {
      return load_number<F>(row(index) + plane * plane_stride, dtype);
    };
  }
};

}  // namespace onepass::gpu
