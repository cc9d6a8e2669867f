// zDNN's calls return when the work is done, so it takes threads to overlap one tile's conversion
// with another's arithmetic. They work in rounds, between which the caller hears of the progress.
#include "zdnn/crew.h"

#include <atomic>
#include <mutex>
#include <utility>

#include "core/threads.h"
#include "onepass/runtime.hpp"
#include "split/tracker.h"

namespace onepass::zdnn {
namespace {

// Bounds the scratch. The cores of a chip share one accelerator.
constexpr int64_t most_workers = 16;
// For each worker, so that little of a round is spent waiting for its last tile.
constexpr int64_t tiles_in_round = 8;

}  // namespace

void share_tiles(Call& call, int64_t count, const std::function<std::unique_ptr<Worker>()>& hire) {
  std::vector<std::unique_ptr<Worker>> workers(
      std::min<int64_t>({count, num_threads(), most_workers}));
  std::ranges::generate(workers, hire);
  if (call.dry) return;
  const int64_t size = std::ssize(workers), round = size > 1 ? size * tiles_in_round : 1;
  call.has_many_loops = count > round;
  split::Tracker tracker(call);
  std::mutex mutex;
  std::exception_ptr error;
  for (int64_t first = 0; first < count; first += round) {
    // A failure moves the end to its tile.
    std::atomic<int64_t> next = first, end = std::min(first + round, count);
    parallel_for(call, size, 1, [&](int64_t own, int64_t /*others*/) {
      for (int64_t tile = next++; tile < end; tile = next++) {
        try {
          workers[own]->run(tile, count);
        } catch (...) {
          const std::scoped_lock lock(mutex);
          if (tile >= end) return;
          end = tile;
          error = std::current_exception();
        }
      }
    });
    for (size_t i = 0; tracker.reports() && i < workers.size(); ++i) {
      for (const auto stage : {&SplitReport::split_seconds, &SplitReport::compute_seconds,
                               &SplitReport::merge_seconds}) {
        call.context.split->report->*stage += std::exchange(workers[i]->report.*stage, 0) / size;
      }
    }
    for (int64_t tile = first; tile < end; ++tile) tracker.finish_tile(tile, count);
    if (error) std::rethrow_exception(error);
  }
}

}  // namespace onepass::zdnn
