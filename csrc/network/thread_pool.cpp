#include "network/thread_pool.h"

#include <chrono>

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace yolort::network {
namespace {

// Longer than most waits between two layers, since waking a thread costs as much as a small layer.
constexpr std::chrono::microseconds kSpin(200);

uint64_t packed(uint64_t first, uint64_t end) { return end << 32 | first; }

#ifdef __x86_64__
void pause() { _mm_pause(); }
#else
void pause() {}
#endif

}  // namespace

#ifdef __x86_64__
constexpr unsigned kFlushToZero = 0x8000, kSubnormalsAreZero = 0x40;
FlushSubnormals::FlushSubnormals() : before_(_mm_getcsr()) { _mm_setcsr(before_ | kFlushToZero | kSubnormalsAreZero); }
FlushSubnormals::~FlushSubnormals() { _mm_setcsr(before_); }
#else
FlushSubnormals::FlushSubnormals() = default;
FlushSubnormals::~FlushSubnormals() = default;
#endif

void ThreadPool::Signal::add(uint64_t amount) {
  value_ += amount;
  if (sleepers_ == 0) return;
  const std::lock_guard lock(mutex_);
  changed_.notify_all();
}

void ThreadPool::Signal::wait_for(uint64_t value, bool yielding) {
  if (value_ >= value) return;
  for (const auto end = std::chrono::steady_clock::now() + kSpin; std::chrono::steady_clock::now() < end;) {
    for (int spin = 0; spin < 128; ++spin, pause()) {
      if (value_ >= value) return;
    }
    if (yielding) std::this_thread::yield();
  }
  std::unique_lock lock(mutex_);
  ++sleepers_;
  changed_.wait(lock, [&] { return value_ >= value; });
  --sleepers_;
}

ThreadPool::ThreadPool(int threads) : ranges_(threads) {
  try {
    for (int thread = 1; thread < threads; ++thread) workers_.emplace_back(&ThreadPool::serve, this, thread);
  } catch (...) {
    stop();
    throw;
  }
}

ThreadPool::~ThreadPool() { stop(); }

void ThreadPool::stop() {
  stopping_ = true;
  jobs_.add(1);
  for (std::thread& worker : workers_) worker.join();
}

void ThreadPool::run(int count, const void* state, Function function) {
  if (count == 1 || workers_.empty()) {
    for (int task = 0; task < count; ++task) function(state, task, 0);
    return;
  }
  const uint64_t all_finished = finished_tasks_.value() + count;
  state_ = state;
  function_ = function;
  for (int64_t thread = 0; thread < threads(); ++thread) {
    ranges_[thread].bounds.store(packed(count * thread / threads(), count * (thread + 1) / threads()),
                                 std::memory_order_release);
  }
  jobs_.add(1);
  do_tasks(0);
  finished_tasks_.wait_for(all_finished, false);
}

// A task of `owner`'s, or -1.
int ThreadPool::take(int owner, bool from_end) {
  std::atomic<uint64_t>& bounds = ranges_[owner].bounds;
  for (uint64_t seen = bounds.load();;) {
    const uint32_t first = seen, end = seen >> 32;
    if (first == end) return -1;
    if (bounds.compare_exchange_weak(seen, from_end ? packed(first, end - 1) : packed(first + 1, end))) {
      return from_end ? end - 1 : first;
    }
  }
}

// The job is read only while one of its tasks is held, and so cannot have ended.
void ThreadPool::do_tasks(int thread) {
  int finished = 0;
  for (int turn = 0; turn < threads(); ++turn) {
    for (int task; (task = take((thread + turn) % threads(), turn > 0)) >= 0; ++finished)
      function_(state_, task, thread);
  }
  if (finished) finished_tasks_.add(finished);
}

void ThreadPool::serve(int thread) {
  const FlushSubnormals flushing;
  for (uint64_t seen = 0; !stopping_;) {
    jobs_.wait_for(seen + 1, true);  // the thread that is to give it work may be waiting for this very core
    seen = jobs_.value();
    do_tasks(thread);
  }
}

}  // namespace yolort::network
