#include "core/threads.h"

#include <pthread.h>
#include <sched.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <fstream>
#include <memory>
#include <mutex>
#include <sstream>
#include <thread>
#include <vector>

#include "core/subnormals.h"
#include "core/text.h"
#include "onepass/runtime.hpp"

namespace onepass {
namespace {

constexpr int max_threads = 1024;
// Enough ranges to even out threads that start late, and few enough to keep them long.
constexpr int64_t ranges_per_thread = 8;
// Waking a sleeping thread takes about this long, so looking for work longer would not pay.
constexpr std::chrono::microseconds spin_time{50};

// More threads than this start on a share together.
constexpr int most_shares = 64;

thread_local int seat = 0;

int default_threads() {
  // NOLINTNEXTLINE(concurrency-mt-unsafe): runs while the library is loaded.
  const char* requested = std::getenv("OMP_NUM_THREADS");
  long threads = requested != nullptr ? std::strtol(requested, nullptr, 10) : 0;
  if (threads < 1) {
    cpu_set_t allowed;
    threads =
        sched_getaffinity(0, sizeof(allowed), &allowed) == 0 ? CPU_COUNT(&allowed) : max_threads;
  }
  return static_cast<int>(std::min<long>(threads, max_threads));
}

// Where one thread is handed work. Each has its own, so that none waits for another's lock.
class alignas(64) Desk {
 public:
  enum class State : uint8_t { idle, posted, working };

  void announce(State state) {
    state_ = state;
    if (sleepers_ == 0) return;
    std::unique_lock{mutex_}.unlock();  // A thread on its way to sleep has now arrived.
    changed_.notify_all();
  }

  // Takes what was posted, unless the other side has.
  bool claim(State state) {
    State expected = State::posted;
    return state_.compare_exchange_strong(expected, state);
  }

  // A thread that wakes too late for one loop stays up for the next.
  void await(State state) {
    while (state_ != state) {
      const auto deadline = std::chrono::steady_clock::now() + spin_time;
      while (std::chrono::steady_clock::now() < deadline) {
        if (state_ == state) return;
        std::this_thread::yield();
      }
      std::unique_lock lock(mutex_);
      ++sleepers_;
      if (state_ != state) changed_.wait(lock);
      --sleepers_;
    }
  }

 private:
  std::atomic<State> state_ = State::idle;
  std::atomic<int> sleepers_ = 0;
  std::mutex mutex_;
  std::condition_variable changed_;
};

// Never destroyed, because its threads sleep in it until the process ends.
class OwnPool final : public ThreadPool {
  using enum Desk::State;

 public:
  [[nodiscard]] int size() const override { return max_threads; }

  void run(int threads, void (*work)(void*), void* argument) const override {
    // One loop already takes the memory's bandwidth, so callers take turns.
    const std::scoped_lock turn(turn_);
    desks_.reserve(threads);
    while (std::ssize(desks_) < threads - 1) {
      auto desk = std::make_unique<Desk>();
      std::thread(&OwnPool::serve, this, desk.get(), static_cast<int>(desks_.size()) + 1).detach();
      desks_.push_back(std::move(desk));
    }
    work_ = work;
    argument_ = argument;
    const auto helpers = std::span(desks_).first(threads - 1);
    for (const auto& desk : helpers) desk->announce(posted);
    work(argument);
    for (const auto& desk : helpers) {
      if (!desk->claim(idle)) desk->await(idle);
    }
  }

 private:
  [[noreturn]] void serve(Desk* desk, int number) const {
    take_seat(number);
    for (;;) {
      desk->await(posted);
      if (!desk->claim(working)) continue;
      work_(argument_);
      desk->announce(idle);
    }
  }

  mutable std::mutex turn_;
  mutable std::vector<std::unique_ptr<Desk>> desks_;
  mutable void (*work_)(void*) = nullptr;
  mutable void* argument_ = nullptr;
};

// Whether the process was forked before the library was loaded: Linux's flag PF_FORKNOEXEC, in the
// seventh field after the command's name.
bool is_forked() {
  std::string line;
  std::getline(std::ifstream("/proc/self/stat"), line);
  std::istringstream fields(line.substr(line.rfind(')') + 1));
  for (int i = 0; i < 6; ++i) fields >> line;
  unsigned flags = 0;
  return fields >> flags && (flags & 0x40) != 0;
}

struct Threads {
  std::atomic<int> limit = default_threads();
  OwnPool* pool = new OwnPool;
  bool forked = is_forked();
  Threads();
} threads;  // NOLINT(bugprone-throwing-static-initialization): it must exist before any fork.

// A child of fork has the state of every pool and none of the threads.
Threads::Threads() {
  pthread_atfork(nullptr, nullptr, [] {
    threads.pool = new OwnPool;
    threads.forked = true;
  });
}

// Each thread starts on the share of its own seat, as in a static schedule, and so finds in its
// caches what it wrote in the loop before. It then helps with the others.
struct Loop {
  struct alignas(64) Share {
    int64_t next;  // Atomic.
    int64_t end;
  };

  int64_t step;
  RangeFunction function;
  const void* body;
  int count;
  Share shares[most_shares];

  static void work(void* erased) {
    Loop& loop = *static_cast<Loop*>(erased);
    const KeepSubnormals mode;
    for (int i = 0; i < loop.count; ++i) {
      Share& share = loop.shares[(seat + i) % loop.count];
      const std::atomic_ref next(share.next);
      while (next.load(std::memory_order_relaxed) < share.end) {
        const int64_t begin = next.fetch_add(loop.step, std::memory_order_relaxed);
        if (begin < share.end)
          loop.function(loop.body, begin, std::min(begin + loop.step, share.end));
      }
    }
  }
};

}  // namespace

void take_seat(int number) { seat = number; }

int num_threads() { return threads.limit; }

void set_num_threads(int count) {
  if (count < 1 || count > max_threads) {
    fail(ErrorCode::value, "set_num_threads", "the count must be from 1 to ", max_threads, ", got ",
         count);
  }
  threads.limit = count;
}

void run_ranges(const Call& call, int64_t count, int64_t grain, int64_t unit,
                RangeFunction function, const void* body) {
  if (call.dry || count == 0) return;
  const KeepSubnormals mode;
  if (count < 2 * grain) return function(body, 0, count);

  const ThreadPool* pool = call.context.threads != nullptr ? call.context.threads : threads.pool;
  const int64_t workers = std::min<int64_t>({count / grain, num_threads(), pool->size()});
  if (workers <= 1) return function(body, 0, count);
  if (threads.forked || call.has_many_loops) pool = threads.pool;
  Loop loop;
  loop.step = round_up(
      ceil_div(count, workers * std::min(ranges_per_thread, count / grain / workers)), unit);
  loop.function = function;
  loop.body = body;
  loop.count = static_cast<int>(std::min<int64_t>(workers, most_shares));
  const int64_t units = ceil_div(count, unit);
  for (int i = 0; i < loop.count; ++i) {
    loop.shares[i] = {units * i / loop.count * unit,
                      std::min(units * (i + 1) / loop.count * unit, count)};
  }
  pool->run(static_cast<int>(workers), &Loop::work, &loop);
}

}  // namespace onepass
