#include "split/ring.h"

#include <list>
#include <mutex>
#include <utility>

#include "core/text.h"

namespace onepass::split {

struct Ring::Parts {
  size_t domain = 0;
  bool lent = true;
  void* up = nullptr;
  void* down = nullptr;
  void* events[lanes][3] = {};
  std::byte* pinned = nullptr;
  int64_t pinned_bytes = 0;
};

namespace {

// Never destroyed: the vendor's runtime may be gone by then.
struct Store {
  std::mutex mutex;
  std::list<Ring::Parts> all;
};

Store& store() {
  static auto* const kept = new Store;
  return *kept;
}

// The first that is free is taken, so only calls that overlap get further ones.
Ring::Parts* borrow(const gpu::Queue& queue) {
  const size_t domain = gpu::domain_of(queue);
  const std::scoped_lock lock(store().mutex);
  for (Ring::Parts& parts : store().all) {
    if (parts.domain == domain && !std::exchange(parts.lent, true)) return &parts;
  }
  Ring::Parts parts{
      .domain = domain, .up = gpu::create_stream(queue), .down = gpu::create_stream(queue)};
  for (auto& lane : parts.events) {
    for (void*& event : lane) event = gpu::create_event(queue);
  }
  return &store().all.emplace_back(parts);
}

void unpin(const gpu::Queue& queue, Ring::Parts& parts) {
  if (parts.pinned != nullptr) gpu::release_pinned(queue, std::exchange(parts.pinned, nullptr));
  parts.pinned_bytes = 0;
}

}  // namespace

Ring::Ring(const gpu::Queue& queue, bool overlap)
    : queue_(queue), overlap_(overlap), parts_(borrow(queue)) {}

Ring::~Ring() {
  for (const Stage stage : {Stage::upload, Stage::compute, Stage::download}) {
    try {
      if (overlap_ || stage == Stage::compute) gpu::wait(queue(stage));
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): an earlier wait has reported it.
    }
  }
  const std::scoped_lock lock(store().mutex);
  if (&*std::ranges::find(store().all, parts_->domain, &Parts::domain) != parts_)
    unpin(queue_, *parts_);
  parts_->lent = false;
}

gpu::Queue Ring::queue(Stage stage) const {
  if (!overlap_ || stage == Stage::compute) return queue_;
  return {queue_.function, queue_.device, stage == Stage::upload ? parts_->up : parts_->down};
}

std::byte* Ring::pinned(int64_t bytes) {
  if (bytes <= parts_->pinned_bytes) return parts_->pinned;
  unpin(queue_, *parts_);
  bytes = std::max(bytes, std::min(ceil_pow2(bytes), staging_budget));
  parts_->pinned = static_cast<std::byte*>(gpu::allocate_pinned(queue_, bytes));
  if (parts_->pinned == nullptr)
    fail(ErrorCode::memory, queue_.function, "no room for ", bytes, " bytes of pinned memory");
  parts_->pinned_bytes = bytes;
  return parts_->pinned;
}

void Ring::pass_on(int lane, Stage stage) {
  if (!overlap_) return;
  const auto index = static_cast<int>(stage);
  gpu::record(queue(stage), parts_->events[lane][index]);
  if (stage != Stage::download)
    gpu::follow(queue(static_cast<Stage>(index + 1)), parts_->events[lane][index]);
}

bool Ring::has_passed(int lane, Stage stage) const {
  return overlap_ && gpu::has_passed(queue_, parts_->events[lane][static_cast<int>(stage)]);
}

void Ring::wait(int lane, Stage stage) const {
  if (overlap_) return gpu::wait_for(queue_, parts_->events[lane][static_cast<int>(stage)]);
  if (stage == Stage::compute) gpu::wait(queue_);
}

}  // namespace onepass::split
