// The threads of a CPU device. They start on first use, spin briefly between jobs and then sleep.
//
// The caller of `run` works too, and never waits for a worker that has not begun. So a worker that is asleep, was not
// given a core, could not be started or was lost in a fork only costs time. While one caller has the workers, others do
// their tasks alone. All methods are thread-safe.
#pragma once

#include <atomic>
#include <cstdint>

namespace temper::cpu {

class ThreadPool {
 public:
  /// `size` counts the calling thread.
  explicit ThreadPool(int size) : size_(size) {}
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  int size() const { return size_; }

  /// Calls `body(task, thread)` for each task below `task_count`. No two calls that overlap have the same `thread`,
  /// which is below `size()`. Thread `i` starts on the `i`th share of the tasks, so that from step to step it meets the
  /// data that is in its cache, and then helps the others. An exception from `body` is thrown again here.
  /// After one, or when the caller is interrupted, `poll_interruption` ends the tasks of the other threads too.
  template <class Body>
  void run(int64_t task_count, const Body& body) {
    run(Job{task_count, &body,
            [](const void* closure, int64_t task, int thread) { (*static_cast<const Body*>(closure))(task, thread); }});
  }

 private:
  struct Job {
    int64_t task_count = 0;
    const void* closure = nullptr;
    void (*call)(const void* closure, int64_t task, int thread) = nullptr;
  };
  class Crew;

  void run(const Job& job);
  Crew& crew();

  int size_;
  std::atomic<Crew*> crew_ = nullptr;
};

}  // namespace temper::cpu
