#include "split/split.h"

#include "core/text.h"
#include "gpu/gpu.h"
#include "split/pipeline.h"
#include "split/tracker.h"

namespace onepass::split {
namespace {

// Tiles that are views cost nothing, and are only there to let a long call be stopped.
constexpr int64_t view_bytes = int64_t{1} << 30;
// Staged ones are large enough to hide the start of a copy, and many enough to hide the first and
// the last, which nothing overlaps.
constexpr int64_t least_staged_bytes = 1 << 20;
constexpr int64_t most_staged_bytes = 16 << 20;
constexpr int64_t enough_tiles = 16;

bool is_streamed(const Call& call, std::span<const Array> arrays) {
  return std::ranges::any_of(arrays,
                             [&](const Array& array) { return array.is_staged(call.device); });
}

}  // namespace

Limits limits_for(const Call& call, const Load& load) {
  const Split none;
  const Split& given = call.context.split != nullptr ? *call.context.split : none;
  const auto [elements, widest, staged_bytes, staged_count] = load;
  if (given.max_dim < 0)
    fail(ErrorCode::value, call.name, "max_dim must not be negative, got ", given.max_dim);
  if (given.max_bytes != 0 && given.max_bytes < widest) {
    fail(ErrorCode::value, call.name, "max_bytes is ", given.max_bytes, ", and one element takes ",
         widest);
  }
  const int64_t max_bytes = given.max_bytes > 0 ? given.max_bytes : view_bytes;
  Limits limits{.elements = std::min(max_bytes, view_bytes) / widest};
  if (given.max_dim > 0) limits.max_dim = given.max_dim;
  if (staged_bytes > 0) {
    const int64_t budget = std::clamp(max_bytes, least_staged_bytes, staging_budget);
    const int64_t quickest =
        std::clamp(elements * widest / enough_tiles, least_staged_bytes, most_staged_bytes);
    limits.elements =
        std::min({limits.elements, quickest / widest,
                  (budget / lanes - staged_count * staging_alignment) / staged_bytes});
  }
  return limits;
}

Tiling plan(const Call& call, std::span<const Array> arrays) {
  Load load{.elements = arrays[0].view.size()};
  for (const Array& array : arrays) {
    const int64_t size = size_of(array.view.dtype);
    load.widest = std::max(load.widest, size);
    if (!array.is_staged(call.device)) continue;
    load.staged_bytes += size;
    ++load.staged_count;
  }
  return plan(arrays, call.device, limits_for(call, load));
}

void run(Call& call, const Tiling& tiling, std::span<const Array> arrays, const Compute& compute) {
  if constexpr (gpu::built) {
    if (is_streamed(call, arrays)) return stream_tiles(call, tiling, arrays, compute);
  }
  if (call.dry) return;
  Tracker tracker(call);
  std::vector<View> tiles(arrays.size());
  for (int64_t index = 0; index < tiling.count(); ++index) {
    for (size_t i = 0; i < arrays.size(); ++i) tiles[i] = tiling.cut(arrays[i], index);
    tracker.lap(&SplitReport::split_seconds);
    compute(tiles);
    if constexpr (gpu::built) {
      const gpu::Queue queue = gpu::queue_of(call);
      if (index + 1 == tiling.count() && call.device.type != DeviceType::cpu && tracker.reports() &&
          !gpu::is_capturing(queue)) {
        gpu::wait(queue);
      }
    }
    tracker.lap(&SplitReport::compute_seconds);
    tracker.finish_tile(index, tiling.count());
  }
}

}  // namespace onepass::split
