// No thread waits for another while there are tiles in the ring: whoever finishes a tile sends it
// up, and sends for the next tile of its lane. Copies go between the arrays and pinned memory
// directly.
#include "split/traffic.h"

#include <condition_variable>
#include <mutex>

#include "split/ring.h"

namespace onepass::split {
namespace {

class Traffic {
 public:
  Traffic(const Call& call, std::span<const Errand> errands, Schedule& schedule)
      : call_(call),
        errands_(errands),
        schedule_(schedule),
        ring_(gpu::queue_of(call), true),
        memory_(ring_.pinned(std::min<int64_t>(lanes, std::ssize(schedule.tiles)) *
                             schedule.lane_bytes)),
        is_coming_(schedule.tiles.size()) {}

  void run(const HostWork& work) {
    for (size_t tile = 0; tile < lanes; ++tile) send_for(tile);
    take_chunks(call_, schedule_, [&](const Piece& chunk) {
      try {
        return serve(chunk, work);
      } catch (...) {
        announce([&] { error_ = error_ ? error_ : std::current_exception(); });
        return false;
      }
    });
    if (error_) std::rethrow_exception(error_);
    gpu::wait(ring_.queue(Stage::upload));
  }

 private:
  static int lane_of(size_t tile) { return static_cast<int>(tile % lanes); }
  [[nodiscard]] std::byte* memory_of(size_t tile) const {
    return memory_ + lane_of(tile) * schedule_.lane_bytes;
  }

  template <class Change>
  void announce(const Change& change) {
    const std::scoped_lock lock(mutex_);
    change();
    changed_.notify_all();
  }

  void cross(Stage stage, const View& array, const Piece& piece, int64_t offset) {
    std::byte* const host = memory_of(piece.tile) + offset;
    std::byte* const device = address(array, piece.first);
    const bool up = stage == Stage::upload;
    gpu::start_copy(ring_.queue(stage), up ? device : host, up ? host : device,
                    piece.count * size_of(array.dtype));
  }

  // It follows the caller's stream, which in turn follows what left the lane.
  void send_for(size_t tile) {
    if (tile >= schedule_.tiles.size()) return;
    ring_.pass_on(lane_of(tile), Stage::compute);
    for (const Piece& piece : schedule_.tiles[tile].pieces) {
      const Errand& errand = errands_[piece.errand];
      cross(Stage::download, errand.read, piece, piece.read_offset);
      if (errand.reads_both) cross(Stage::download, errand.written, piece, piece.written_offset);
    }
    ring_.pass_on(lane_of(tile), Stage::download);
    announce([&] { is_coming_[tile] = true; });
  }

  void send_up(size_t tile) {
    for (const Piece& piece : schedule_.tiles[tile].pieces)
      cross(Stage::upload, errands_[piece.errand].written, piece, piece.written_offset);
    ring_.pass_on(lane_of(tile), Stage::upload);
  }

  bool serve(const Piece& chunk, const HostWork& work) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return is_coming_[chunk.tile] || error_; });
    if (error_) return false;
    lock.unlock();
    const gpu::DeviceScope scope(call_.name, call_.device);
    ring_.wait(lane_of(chunk.tile), Stage::download);
    std::byte* const memory = memory_of(chunk.tile);
    work(chunk.errand, chunk.first, chunk.count, memory + chunk.read_offset,
         memory + chunk.written_offset);
    lock.lock();
    if (--schedule_.tiles[chunk.tile].chunks > 0) return true;
    lock.unlock();
    send_up(chunk.tile);
    send_for(chunk.tile + lanes);
    return true;
  }

  const Call& call_;
  std::span<const Errand> errands_;
  Schedule& schedule_;
  Ring ring_;
  std::byte* memory_;
  // Over the rest, and the tiles' counts of chunks.
  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<bool> is_coming_;
  std::exception_ptr error_;
};

}  // namespace

void run_traffic(const Call& call, std::span<const Errand> errands, Schedule& schedule,
                 const HostWork& work) {
  Traffic(call, errands, schedule).run(work);
}

}  // namespace onepass::split
