// Runs a job's tasks on the caller and some workers.
//
// A job ends when its tasks are done, not when every thread has arrived, so a thread that the system has put aside
// holds up nobody unless it is inside a task. Each thread starts on its own run of tasks, whose data it touched in the
// last job, and then takes from the end of the others'. A thread that finds nothing to do spins briefly, and then
// sleeps.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <thread>
#include <vector>

namespace yolort::network {

class ThreadPool {
 public:
  explicit ThreadPool(int threads);
  ~ThreadPool();

  int threads() const { return ranges_.size(); }

  // Calls work(task, thread) once for each task from 0 up to `count`. `work` must not throw. One caller at a time.
  template <class Work>
  void run(int count, const Work& work) {
    run(count, &work,
        [](const void* state, int task, int thread) { (*static_cast<const Work*>(state))(task, thread); });
  }

 private:
  using Function = void (*)(const void*, int, int);

  // The first and the end of a thread's tasks that nobody has taken, in one word.
  struct alignas(64) Range {
    std::atomic<uint64_t> bounds{0};
  };

  // A counter that threads wait on.
  class alignas(64) Signal {
   public:
    uint64_t value() const { return value_.load(); }
    void add(uint64_t amount);
    void wait_for(uint64_t value, bool yielding);

   private:
    std::atomic<uint64_t> value_{0};
    std::atomic<int> sleepers_{0};
    std::mutex mutex_;
    std::condition_variable changed_;
  };

  void run(int count, const void* state, Function function);
  int take(int owner, bool from_end);
  void do_tasks(int thread);
  void serve(int thread);
  void stop();

  std::vector<Range> ranges_;
  const void* state_ = nullptr;
  Function function_ = nullptr;
  Signal jobs_, finished_tasks_;
  std::atomic<bool> stopping_{false};
  std::vector<std::thread> workers_;
};

// While it lives, this thread takes subnormal numbers for zero. They would cost a hundred times as much to multiply.
class FlushSubnormals {
 public:
  FlushSubnormals();
  ~FlushSubnormals();

 private:
  unsigned before_ = 0;
};

}  // namespace yolort::network
