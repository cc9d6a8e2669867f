// The tiles of `offload`, and their way from a GPU to the host's threads and back.
#pragma once

#include <atomic>
#include <vector>

#include "core/threads.h"
#include "split/offload.h"

namespace onepass::split {

// Of one errand.
struct Piece {
  size_t errand;
  int64_t first;
  int64_t count;
  size_t tile;
  // In the tile's lane.
  int64_t read_offset;
  int64_t written_offset;
};

struct Tile {
  std::vector<Piece> pieces;
  int64_t chunks = 0;  // That are not done.
};

struct Schedule {
  std::vector<Tile> tiles;
  std::vector<Piece> chunks;  // What a thread takes at a time.
  int64_t elements = 0;
  int64_t lane_bytes = 0;
};

inline std::byte* address(const View& flat, int64_t position) {
  return flat.data + position * size_of(flat.dtype);
}

// Threads go on until body(chunk) returns false.
template <class Body>
void take_chunks(const Call& call, const Schedule& schedule, const Body& body) {
  std::atomic<size_t> next = 0;
  parallel_for(call, schedule.elements, elements_per_task, [&](int64_t /*begin*/, int64_t /*end*/) {
    size_t index = 0;
    while ((index = next++) < schedule.chunks.size() && body(schedule.chunks[index])) {
    }
  });
}

void run_traffic(const Call& call, std::span<const Errand> errands, Schedule& schedule,
                 const HostWork& work);

}  // namespace onepass::split
