// The input is read once, by the first of three methods that fits its layout, or else element by
// element. A long reduction leaves a state for each chunk, and a second, tiny kernel merges those.
// For rows of adjacent elements, the method and the order depend on length and dtype alone.
#include "gpu/logsumexp/results.h"

namespace onepass::gpu {
namespace {

// Batches that one thread takes in turn; more would leave a few threads waiting on memory alone.
constexpr int64_t batches_per_thread = 4;

template <class F>
struct StridedElements {
  const std::byte* data;
  DType dtype;
  Indexer kept;
  Indexer reduced;

  template <int batch>
  ONEPASS_DEVICE void read(int64_t result, int64_t first, int step, int64_t end,
                           State<F> (&items)[batch]) const {
    const std::byte* const row = data + kept.offset(result);
    int64_t offsets[batch];
    ONEPASS_UNROLL
    for (int i = 0; i < batch; ++i) offsets[i] = reduced.offset(least(first + i * step, end - 1));
    with_stored_type<F>(dtype, [&](auto stored) {
      ONEPASS_UNROLL
      for (int i = 0; i < batch; ++i) {
        const F value = widen(load<decltype(stored)>(row + offsets[i]));
        items[i] = {first + i * step < end ? value : -infinity<F>, 1};
      }
    });
  }
};

template <class F, class Source>
void reduce_items(Call& call, const Source& source, int64_t length, Team team, int64_t least_chunk,
                  const View& out) {
  using Kernel = ItemsKernel<F, Source>;
  const int64_t wanted = std::max(least_chunk, batches_per_thread * Kernel::batch * team.size());
  const int64_t chunk_length = ceil_div(length, std::max<int64_t>(length / wanted, 1));
  const Results<F> results(call, out, ceil_div(length, chunk_length));
  launch(call, team.blocks_for(out.size() * results.parts),
         Kernel{{}, team, Divisor(out.size()), length, chunk_length, source, results});
  merge_parts(call, results, out);
}

template <class F>
void reduce_elements(Call& call, const LogsumexpTask& task) {
  const int64_t length = task.reduced.size();
  // Neighbouring threads should read neighbouring elements: of other results, if those are nearer.
  const Team team = Team::for_work(length, 8, task.inner.size() >= 8 ? 1 : block_threads);
  const StridedElements<F> source{task.x.data, task.x.dtype,
                                  Indexer(call, join_axes({{&task.outer, 0}, {&task.inner, 0}})),
                                  Indexer(call, task.reduced)};
  reduce_items<F>(call, source, length, team, 2 * least_part_length(task.x.dtype), task.out);
}

}  // namespace

template <class F>
void merge_parts(Call& call, const Results<F>& results, const View& out) {
  if (results.parts == 1) return;
  reduce_items<F>(call, PartialStates<F>{results.partials, results.parts}, results.parts,
                  Team::for_work(results.parts, 4), 1, out);
}

template void merge_parts(Call&, const Results<float>&, const View&);
template void merge_parts(Call&, const Results<double>&, const View&);

void run(Call& call, const LogsumexpTask& task) {
  // The fast methods compute in the input's precision.
  if (task.out.dtype != DType::float64 || task.x.dtype == DType::float64) {
    if (reduce_slabs(call, task) || reduce_rows(call, task) || reduce_columns(call, task)) return;
  }
  with_wide_type(std::max(task.x.dtype, task.out.dtype),
                 [&](auto number) { reduce_elements<decltype(number)>(call, task); });
}

}  // namespace onepass::gpu
