// Makes index arrays from others: gathered keys, the segment of each entry, and ranks of groups.
#include <numeric>

#include "core/threads.h"
#include "cpu/cpu.h"
#include "cpu/segments/band.h"

namespace onepass::cpu {
namespace {

void take_keys(const TakeKeysTask& task, int64_t begin, int64_t end) {
  constexpr int64_t batch = 512;
  int64_t values[batch];
  for (int64_t first = begin; first < end; first += batch) {
    const int64_t count = std::min(batch, end - first);
    const bool indirect = task.order.data != nullptr;
    if (indirect) read_indices(task.order, first, count, false, values);
    read_indices(task.source, first, count, indirect, values);
    for (int64_t i = 0; task.batching.length > 0 && i < count; ++i)
      values[i] = task.batching.join(first + i, values[i]);
    with_index_type(task.keys.dtype, [&]<class I>(I) {
      I keys[batch];
      std::transform(values, values + count, keys, [](int64_t key) { return static_cast<I>(key); });
      scatter(reinterpret_cast<const std::byte*>(keys), task.keys, first, count);
    });
  }
}

// Each segment's number goes to its start, and a running maximum carries it on: no branch depends
// on the segments' lengths.
template <class I>
void expand(const ExpandPointersTask& task, int64_t begin, int64_t end) {
  constexpr int64_t batch = 4096;
  I* const index = array_of<I>(task.index);
  const auto start_of = [&](int64_t segment) { return read_index(task.ptr, segment); };
  int64_t next = 0;  // The first segment that starts after `begin`.
  for (int64_t high = task.ptr.size() - 1; next < high;) {
    const int64_t middle = std::midpoint(next, high);
    start_of(middle) <= begin ? next = middle + 1 : high = middle;
  }
  for (int64_t first = begin; first < end; first += batch) {
    const int64_t last = std::min(first + batch, end);
    auto running = static_cast<I>(next - 1);
    std::fill(index + first, index + last, 0);
    for (int64_t start = 0; (start = start_of(next)) < last; ++next)
      index[start] = static_cast<I>(next);
    for (int64_t i = first; i < last; ++i) index[i] = running = std::max(running, index[i]);
  }
}

template <class I>
void rank_groups(Call& call, const RankGroupsTask& task) {
  const int64_t count = task.order.size();
  const int64_t chunks = ceil_div(count, elements_per_task);
  I* const ranks = call.take<I>(chunks + 1);
  const auto word_at = [&](int64_t i) { return task.heads[i / 64] | (i < 64 ? 1 : 0); };
  const auto for_each_chunk = [&](const auto& body) {
    parallel_for(call, chunks, 1, [&](int64_t begin, int64_t end) {
      for (int64_t chunk = begin; chunk < end; ++chunk)
        body(chunk, chunk * elements_per_task, std::min((chunk + 1) * elements_per_task, count));
    });
  };
  for_each_chunk([&](int64_t chunk, int64_t begin, int64_t end) {
    ranks[chunk + 1] = 0;
    for (int64_t i = begin; i < end; i += 64) ranks[chunk + 1] += std::popcount(word_at(i));
  });
  parallel_for(call, 1, 1, [&](int64_t, int64_t) {
    ranks[0] = 0;
    std::partial_sum(ranks, ranks + chunks + 1, ranks);
    array_of<I>(task.before)[count] = ranks[chunks];
  });
  for_each_chunk([&](int64_t chunk, int64_t begin, int64_t end) {
    I rank = ranks[chunk];
    for (int64_t i = begin; i < end; ++i) {
      array_of<I>(task.before)[i] = rank;
      if ((word_at(i) >> i % 64 & 1) == 0) continue;
      const I entry = array_of<I>(task.firsts)[rank] = array_of<I>(task.order)[i];
      array_of<I>(task.index)[entry] = rank++;
    }
  });
}

}  // namespace

void run(Call& call, const TakeKeysTask& task) {
  parallel_for(call, task.keys.size(), elements_per_task,
               [&](int64_t begin, int64_t end) { take_keys(task, begin, end); });
}

void run(Call& call, const ExpandPointersTask& task) {
  with_index_type(task.index.dtype, [&]<class I>(I) {
    parallel_for(call, task.index.size(), elements_per_task,
                 [&](int64_t begin, int64_t end) { expand<I>(task, begin, end); });
  });
}

void run(Call& call, const RankGroupsTask& task) {
  with_index_type(task.order.dtype, [&]<class I>(I) { rank_groups<I>(call, task); });
}

}  // namespace onepass::cpu
