// Where the logsumexp kernels leave their states, and the kernel that merges parts of a result.
#pragma once

#include "gpu/indexer.h"
#include "gpu/storage.h"
#include "gpu/team.h"

namespace onepass::gpu {

// Each result comes in `parts` states. A single one is finished and stored at once.
template <class F>
struct Results {
  int64_t parts;
  State<F>* partials;
  std::byte* out;
  DType dtype;
  Indexer layout;

  Results(Call& call, const View& view, int64_t parts)
      : parts(parts),
        partials(parts > 1 ? call.take<State<F>>(view.size() * parts) : nullptr),
        out(view.data),
        dtype(view.dtype),
        layout(call, view) {}

  // `slot` is result * parts + part.
  ONEPASS_DEVICE void put(int64_t slot, State<F> state) const {
    if (partials != nullptr) {
      partials[slot] = state;
    } else {
      store_number(out + layout.offset(slot), dtype, logsumexp_of(state.shift, state.sum));
    }
  }
};

// A team reduces one chunk of one result's items, reading each on its own from `Source`. Results
// vary fastest from team to team.
template <class F, class Source>
struct ItemsKernel : KernelOf<F> {
  using Shared = Team::Exchange<F>;
  static constexpr int resident_blocks = sizeof(F) == 4 ? 4 : 2;
  static constexpr int batch = 8;

  Team team;
  Divisor count;  // Of results.
  int64_t length;
  int64_t chunk_length;
  Source source;
  Results<F> results;

  template <class Block>
  ONEPASS_DEVICE void operator()(const Block& block, Shared& shared) const {
    int64_t result;
    const int64_t chunk = count.divide(team.index(block), result);
    const int64_t end = least((chunk + 1) * chunk_length, length);
    State<F> state = empty_state<F>();
    for (int64_t first = chunk * chunk_length + team.lane(block); first < end;
         first += batch * team.size()) {
      State<F> items[batch];
      source.read(result, first, team.size(), end, items);
      F maximum = items[0].shift;
      ONEPASS_UNROLL
      for (int i = 1; i < batch; ++i) maximum = Max(maximum, items[i].shift);
      raise_shift(state.shift, state.sum, maximum);
      F sum = 0;
      ONEPASS_UNROLL
      for (int i = 0; i < batch; ++i)
        sum = MulAdd(items[i].sum, term(items[i].shift, state.shift), sum);
      state.sum += sum;
    }
    state = team.merge(block, state, &shared);
    if (chunk < results.parts && team.lane(block) == 0)
      results.put(result * results.parts + chunk, state);
  }
};

template <class F>
struct PartialStates {
  const State<F>* states;
  int64_t parts;

  template <int batch>
  ONEPASS_DEVICE void read(int64_t result, int64_t first, int step, int64_t end,
                           State<F> (&items)[batch]) const {
    ONEPASS_UNROLL
    for (int i = 0; i < batch; ++i) {
      items[i] =
          first + i * step < end ? states[result * parts + first + i * step] : empty_state<F>();
    }
  }
};

// Finishes results that came in several parts. Defined for float and double.
template <class F>
void merge_parts(Call& call, const Results<F>& results, const View& out);

// The fast methods, each in a file of its own. One that does not fit the task returns false.
bool reduce_slabs(Call& call, const LogsumexpTask& task);
bool reduce_rows(Call& call, const LogsumexpTask& task);
bool reduce_columns(Call& call, const LogsumexpTask& task);

// A reduction over several axes can be run for the last one, with the others as parts, if there
// are enough bytes for each part's state to stay below 1% of them.
inline int64_t least_part_length(DType dtype) { return size_of(dtype) == 2 ? 512 : 256; }

}  // namespace onepass::gpu
