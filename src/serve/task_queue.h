// Threads for work that is too slow for an event loop.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace temper::serve {

/// Thread-safe. Its destruction waits for the tasks that it has.
class TaskQueue {
 public:
  explicit TaskQueue(unsigned thread_count);

  /// The task must not throw.
  void add(std::function<void()> task);

 private:
  void work(const std::stop_token& stop);

  std::mutex mutex_;
  std::condition_variable_any has_task_;
  std::deque<std::function<void()>> tasks_;
  std::vector<std::jthread> threads_;
};

}  // namespace temper::serve
