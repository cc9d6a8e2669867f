// Rows of adjacent elements. A team of 1 to 256 threads takes a row, or a chunk of a long one, in
// packs of 16 bytes that are counted from the row's start, wherever that lies.
#include "gpu/logsumexp/results.h"

namespace onepass::gpu {
namespace {

// A thread's loads under way; it raises its shift once for all of them.
constexpr int packs_per_step = 4;
// A thread's start and end cost as much as a step, so a team grows to a warp only after this many
// steps, and beyond only after more.
constexpr int steps_within_warp = 2;
constexpr int steps_beyond_warp = 4;
// Chunks are cut at multiples of this many packs, so that they keep the alignment of the row.
constexpr int chunk_unit = 32;
// A whole block takes this many bytes at most, so that a few long rows still fill the device.
constexpr int64_t chunk_bytes = 64 << 10;

template <class T, bool aligned>
struct RowsKernel : KernelOf<T> {
  using F = Wide<T>;
  using Shared = Team::Exchange<F>;
  static constexpr int pack = pack_size<T>;
  static constexpr int resident_blocks = sizeof(T) == 8 ? 4 : aligned || sizeof(T) == 4 ? 6 : 5;

  Team team;
  int64_t units;  // Rows times chunks.
  Divisor chunks;
  int64_t length;
  int chunk_length;
  const std::byte* data;
  Indexer rows;
  Results<F> results;

  template <class Block>
  ONEPASS_DEVICE void operator()(const Block& block, Shared& shared) const {
    const int64_t unit = team.index(block);
    int64_t chunk = 0;
    const int64_t row = chunks.value > 1 ? chunks.divide(unit, chunk) : unit;
    const int64_t start = chunk * chunk_length;
    const int lead = team.lane(block) * pack;
    const int step = team.size() * pack;
    const std::byte* next = data + rows.offset(row) + (start + lead) * sizeof(T);
    int left =
        unit < units ? static_cast<int>(least<int64_t>(chunk_length, length - start)) - lead : 0;

    State<F> state = empty_state<F>();
    for (; left > 0; left -= packs_per_step * step, next += packs_per_step * step * sizeof(T)) {
      add_step(next, left, step, state);
    }
    state = team.merge(block, state, &shared);
    if (unit < units && lead == 0) results.put(unit, state);
  }

  ONEPASS_DEVICE void add_step(const std::byte* address, int left, int step,
                               State<F>& state) const {
    const auto present = [&](int p) { return left - p * step; };
    // An absent pack adds nothing. For doubles, a branch around it would cost more than it saves.
    const auto skips = [&](int p) { return sizeof(T) < 8 && present(p) <= 0; };
    const auto address_of = [&](int p) { return address + p * step * static_cast<int>(sizeof(T)); };
    Pack<T, aligned> packs[packs_per_step];
    ONEPASS_UNROLL
    for (int p = 0; p < packs_per_step; ++p) packs[p].start(address_of(p), present(p));
    F maximum = -infinity<F>;
    ONEPASS_UNROLL
    for (int p = 0; p < packs_per_step; ++p) {
      if (skips(p)) continue;
      packs[p].finish(address_of(p), present(p));
      maximum = Max(maximum, maximum_in<T>(packs[p].words()));
    }
    raise_shift(state.shift, state.sum, maximum);
    ONEPASS_UNROLL
    for (int p = 0; p < packs_per_step; ++p) {
      if (skips(p)) continue;
      F sum = term(packs[p][0], state.shift);
      ONEPASS_UNROLL
      for (int i = 1; i < pack; ++i) sum += term(packs[p][i], state.shift);
      state.sum += sum;
    }
  }
};

template <class T, bool aligned>
void launch_rows(Call& call, const LogsumexpTask& task, const View& rows) {
  constexpr int pack = pack_size<T>;
  const int64_t length = task.reduced.shape.back();
  const int64_t chunks = ceil_div<int64_t>(length * sizeof(T), chunk_bytes);
  const int64_t chunk_length =
      round_up(ceil_div(length, chunks), chunks > 1 ? chunk_unit * pack : pack);
  const int64_t packs = chunk_length / pack;
  // Merging doubles costs twice as much.
  constexpr int per_step = packs_per_step * sizeof(Wide<T>) / sizeof(float);
  const Team team =
      Team::for_row(packs, per_step * steps_within_warp, per_step * steps_beyond_warp);
  const int64_t used_chunks = ceil_div(length, chunk_length);
  const int64_t units = rows.size() * used_chunks;
  const Results<Wide<T>> results(call, task.out, units / task.out.size());
  launch(call, team.blocks_for(units),
         RowsKernel<T, aligned>{{},
                                team,
                                units,
                                Divisor(used_chunks),
                                length,
                                static_cast<int>(chunk_length),
                                task.x.data,

                                Indexer(call, rows),
                                results});
  merge_parts(call, results, task.out);
}

}  // namespace

bool reduce_rows(Call& call, const LogsumexpTask& task) {
  const int64_t size = size_of(task.x.dtype);
  const int64_t length = task.reduced.shape.back();
  if (task.inner.size() > 1 || task.reduced.byte_strides.back() != size ||
      (task.reduced.rank() > 1 && length < least_part_length(task.x.dtype))) {
    return false;
  }
  const View rows = join_axes({{&task.outer, 0}, {&task.reduced, 1}});
  const bool aligned = is_aligned(rows, 16);
  with_float_type(task.x.dtype, [&](auto stored) {
    using T = decltype(stored);
    aligned ? launch_rows<T, true>(call, task, rows) : launch_rows<T, false>(call, task, rows);
  });
  return true;
}

}  // namespace onepass::gpu
