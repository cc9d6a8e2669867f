// The errands are laid end to end and cut into tiles, so small ones share a tile. Threads take
// chunks of those in order, in one parallel loop. Arrays on the host are worked on where they lie.
#include "split/offload.h"

#include "gpu/gpu.h"
#include "onepass/runtime.hpp"
#include "split/split.h"
#include "split/tracker.h"
#include "split/traffic.h"

namespace onepass::split {
namespace {

// Long enough for the prefetchers, and short enough that threads end together.
constexpr int64_t most_chunk_elements = 1 << 18;
constexpr int64_t chunks_per_thread = 8;
constexpr int64_t unit = 64;  // Of elements, so that cuts keep the alignment of cache lines.

bool shares_place(const Errand& errand) {
  return !errand.reads_both && size_of(errand.read.dtype) == size_of(errand.written.dtype);
}

int64_t staged_size(const Errand& errand) {
  return size_of(errand.read.dtype) + (shares_place(errand) ? 0 : size_of(errand.written.dtype));
}

Schedule schedule(const Call& call, std::span<const Errand> errands) {
  int64_t elements = 0, bytes = 0;
  for (const Errand& errand : errands) {
    elements += errand.read.size();
    bytes += errand.read.size() * staged_size(errand);
  }
  // A lane is planned as one array of bytes.
  const Limits limits = limits_for(call, {.elements = bytes, .widest = 1, .staged_bytes = 1});
  const int64_t chunk = std::clamp(round_up(elements / (num_threads() * chunks_per_thread), unit),
                                   elements_per_task, most_chunk_elements);
  Schedule result;
  result.elements = elements;
  int64_t used = 0;
  for (size_t index = 0; index < errands.size(); ++index) {
    const Errand& errand = errands[index];
    const int64_t read_size = size_of(errand.read.dtype), size = staged_size(errand);
    for (int64_t first = 0, count = 0; first < errand.read.size(); first += count) {
      const auto room = [&] { return (limits.elements - used) / size / unit * unit; };
      if (result.tiles.empty() || room() <= 0) {
        result.tiles.emplace_back();
        used = 0;
      }
      count = std::min({errand.read.size() - first, limits.max_dim,
                        std::max<int64_t>(room() > 0 ? room() : limits.elements / size, 1)});
      const int64_t apart = shares_place(errand) ? 0 : round_up(count, unit) * read_size;
      const Piece piece{index, first, count, result.tiles.size() - 1, used, used + apart};
      result.tiles.back().pieces.push_back(piece);
      for (int64_t done = 0; done < count; done += chunk, ++result.tiles.back().chunks) {
        result.chunks.push_back({index, first + done, std::min(chunk, count - done), piece.tile,
                                 used + done * read_size,
                                 piece.written_offset + done * size_of(errand.written.dtype)});
      }
      used += round_up(count, unit) * size;
      result.lane_bytes = std::max(result.lane_bytes, used);
    }
  }
  return result;
}

}  // namespace

void offload(Call& call, std::span<const Errand> errands, const HostWork& work) {
  Tracker tracker(call);
  Schedule planned = schedule(call, errands);
  if (call.dry) return;
  tracker.lap(&SplitReport::split_seconds);
  if (call.device.type == DeviceType::cpu) {
    take_chunks(call, planned, [&](const Piece& chunk) {
      const Errand& errand = errands[chunk.errand];
      work(chunk.errand, chunk.first, chunk.count, address(errand.read, chunk.first),
           address(errand.written, chunk.first));
      return true;
    });
  } else if constexpr (gpu::built) {
    run_traffic(call, errands, planned, work);
  }
  tracker.lap(&SplitReport::compute_seconds);
  tracker.add_tiles(std::ssize(planned.tiles));
}

}  // namespace onepass::split
