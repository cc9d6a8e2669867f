// Each tile takes the next lane of a ring: it is copied in, computed and copied out on three
// streams, while the host fills and empties the other lanes. A tile that is one run of pinned
// memory crosses the link from where it lies; any other goes through the lane's pinned memory.
#include "split/pipeline.h"

#include "core/plan.h"
#include "core/text.h"
#include "cpu/cpu.h"
#include "split/tracker.h"

namespace onepass::split {
namespace {

// Threads that share a tile would queue for its few huge pages, so a result's pages are asked for
// this far ahead.
constexpr int64_t populated_bytes = 64 << 20;

int64_t bytes_of(const View& view) { return distinct(view).size() * size_of(view.dtype); }

bool is_one_run(const View& view) {
  const Extent extent = extent_of(view);
  return extent.end - extent.begin == bytes_of(view) && !overlaps_itself(distinct(view));
}

// Decides whether a pinned tile crosses the link narrow, which takes the host's time, or wide,
// which takes the link's. The host converts whenever it would otherwise wait for the link, and
// gives up if the link runs dry meanwhile. So the two share the work as their speeds allow.
class Balance {
 public:
  void note_wait(bool waited) { waited_ = waited; }
  void note_conversion(bool ran_dry) {
    if (dry_in_a_row_ < patience) dry_in_a_row_ = ran_dry ? dry_in_a_row_ + 1 : 0;
  }
  [[nodiscard]] bool host_converts() const { return waited_ && dry_in_a_row_ < patience; }

 private:
  static constexpr int patience = 2;  // Once may be threads that were slow to wake.

  bool waited_ = false;
  int dry_in_a_row_ = 0;
};

class Pipeline {
 public:
  Pipeline(Call& call, const Tiling& tiling, std::span<const Array> arrays,
           std::vector<int64_t> offsets, std::span<std::byte> memory)
      : call_(call),
        tiling_(tiling),
        arrays_(arrays),
        offsets_(std::move(offsets)),
        memory_(memory),
        populated_(arrays.size()),
        parcels_(lanes * arrays.size()),
        tracker_(call),
        ring_(gpu::queue_of(call), tiling.count() > 1) {
    for (const Array& array : arrays)
      pinned_.push_back(array.is_staged(call.device) &&
                        gpu::is_pinned(gpu::queue_of(call), extent_of(array.view)));
  }

  void run(const Compute& compute) {
    // Pinned arrays may be in use on the caller's stream, and so may the device's memory.
    gpu::wait(gpu::queue_of(call_));
    std::vector<View> tiles(arrays_.size());
    const int64_t count = tiling_.count();
    for (int64_t index = 0; index < count + lanes; ++index) {
      if (index >= lanes) finish(index - lanes);
      if (index < count) start(index, tiles, compute);
    }
  }

 private:
  // An array's share of the tile in a lane.
  struct Parcel {
    View host;
    View crossing;  // What the link reads or writes on the host: `host`, or pinned memory.
    View device;
    bool by_choice = false;  // Whether it could have crossed from where it lies.
  };

  Parcel& parcel(int lane, size_t i) { return parcels_[lane * arrays_.size() + i]; }

  void route(int lane, size_t i, const View& host) {
    Parcel& own = parcel(lane, i);
    const int64_t offset = lane * offsets_.back() + offsets_[i];
    const bool direct = pinned_[i] && is_one_run(host);
    own.by_choice = direct && arrays_[i].narrow && balance_.host_converts();
    own.host = own.crossing = host;
    if (!direct || own.by_choice) {
      own.crossing = packed_like(host, by_falling_stride(host, all_axes(host.rank())),
                                 arrays_[i].narrow.value_or(host.dtype),
                                 ring_.pinned(std::ssize(memory_)) + offset);
    }
    own.device = own.crossing;
    own.device.device = call_.device;
    own.device.data = memory_.data() + offset + (own.crossing.data - extent_of(own.crossing).begin);
  }

  void convert(const Parcel& own, const View& from, const View& to) {
    if (own.crossing.data == own.host.data) return;
    MapTask task = converting(distinct(from), distinct(to));
    task.part_of_large = tiling_.count() > lanes;
    plan_map(task);
    cpu::run(call_, task);
    if (own.by_choice) balance_.note_conversion(ring_.has_passed(newest_, Stage::download));
  }

  void populate(size_t i, const View& tile) {
    const Extent own = extent_of(tile);
    if (pinned_[i] || own.end <= populated_[i] || !is_one_run(tile) || !is_one_run(arrays_[i].view))
      return;
    populated_[i] =
        own.begin + std::min(populated_bytes, extent_of(arrays_[i].view).end - own.begin);
    cpu::populate(call_, own.begin, populated_[i]);
  }

  void cross(Stage stage, const View& from, const View& to) {
    gpu::start_copy(ring_.queue(stage), const_cast<std::byte*>(extent_of(to).begin),
                    extent_of(from).begin, bytes_of(from));
  }

  void start(int64_t index, std::vector<View>& tiles, const Compute& compute) {
    const auto lane = static_cast<int>(index % lanes);
    for (size_t i = 0; i < arrays_.size(); ++i) {
      tiles[i] = tiling_.cut(arrays_[i], index);
      if (!arrays_[i].is_staged(call_.device)) continue;
      const Parcel& own = parcel(lane, i);
      // What is broadcast may still be in the lane.
      if (own.host.data != tiles[i].data || own.host.shape != tiles[i].shape) {
        route(lane, i, tiles[i]);
        if (!arrays_[i].written) {
          convert(own, own.host, own.crossing);
          cross(Stage::upload, own.crossing, own.device);
        }
      }
      tiles[i] = own.device;
    }
    ring_.pass_on(lane, Stage::upload);
    tracker_.lap(&SplitReport::split_seconds);
    compute(tiles);
    ring_.pass_on(lane, Stage::compute);
    tracker_.lap(&SplitReport::compute_seconds);
    for_each_result(lane, [&](size_t /*i*/, const Parcel& own) {
      cross(Stage::download, own.device, own.crossing);
    });
    ring_.pass_on(lane, Stage::download);
    tracker_.lap(&SplitReport::merge_seconds);
    newest_ = lane;
  }

  void finish(int64_t index) {
    const auto lane = static_cast<int>(index % lanes);
    balance_.note_wait(!ring_.has_passed(lane, Stage::download));
    ring_.wait(lane, Stage::upload);
    tracker_.lap(&SplitReport::split_seconds);
    ring_.wait(lane, Stage::compute);
    tracker_.lap(&SplitReport::compute_seconds);
    ring_.wait(lane, Stage::download);
    for_each_result(lane, [&](size_t i, const Parcel& own) {
      populate(i, own.host);
      convert(own, own.crossing, own.host);
    });
    tracker_.lap(&SplitReport::merge_seconds);
    tracker_.finish_tile(index, tiling_.count());
  }

  template <class Body>
  void for_each_result(int lane, const Body& body) {
    for (size_t i = 0; i < arrays_.size(); ++i) {
      if (arrays_[i].written && arrays_[i].is_staged(call_.device)) body(i, parcel(lane, i));
    }
  }

  Call& call_;
  const Tiling& tiling_;
  std::span<const Array> arrays_;
  std::vector<int64_t> offsets_;  // Of each array in a lane, and then a lane's size.
  std::span<std::byte> memory_;   // All lanes, on the device.
  std::vector<bool> pinned_;
  std::vector<const std::byte*> populated_;  // How far each result has its pages.
  std::vector<Parcel> parcels_;
  int newest_ = 0;
  Balance balance_;
  Tracker tracker_;
  Ring ring_;
};

}  // namespace

void stream_tiles(Call& call, const Tiling& tiling, std::span<const Array> arrays,
                  const Compute& compute) {
  if (gpu::is_capturing(gpu::queue_of(call)))
    fail(ErrorCode::value, call.name, "arrays on the host cannot be streamed under graph capture");
  std::vector<int64_t> offsets{0};
  for (const Array& array : arrays) {
    const int64_t bytes = array.is_staged(call.device) ? bytes_of(tiling.cut(array, 0)) : 0;
    offsets.push_back(offsets.back() + round_up(bytes, staging_alignment));
  }
  const int64_t bytes = std::min<int64_t>(lanes, tiling.count()) * offsets.back();
  const std::span memory(call.take<std::byte>(bytes), static_cast<size_t>(bytes));
  call.has_many_loops = tiling.count() > lanes;
  if (!call.dry) Pipeline(call, tiling, arrays, std::move(offsets), memory).run(compute);
}

}  // namespace onepass::split
