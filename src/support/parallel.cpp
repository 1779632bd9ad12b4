#include "support/parallel.h"

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

#include "support/interruption.h"

namespace temper {
namespace {

class JobQueue;
thread_local JobQueue* queue_of_worker = nullptr;

class JobQueue {
 public:
  JobQueue(int count, const std::function<void(int)>& job) : count_(count), job_(job) {}

  void work() {
    queue_of_worker = this;
    std::unique_lock lock(mutex_);
    while (next_ < count_ && !failure_) {
      const int index = next_++;
      note(attempt(lock, [&] { job_(index); }));
      ++done_;
      changed_.notify_all();
    }
  }

  /// Returns only once no job is running, since any job may still call `on_calling_thread`.
  void watch(const std::function<void(int)>& poll) {
    std::unique_lock lock(mutex_);
    while (done_ < (failure_ ? next_ : count_)) {
      if (errand_ == nullptr) changed_.wait_for(lock, std::chrono::milliseconds(100));
      if (errand_ != nullptr) {
        errand_->failure = attempt(lock, [&] { on_calling_thread(errand_->action); });
        errand_ = nullptr;
        changed_.notify_all();
      }
      if (!failure_) note(attempt(lock, [&, done = done_] { poll ? poll(done) : poll_interruption(); }));
    }
  }

  void hand_to_watcher(const std::function<void()>& action) {
    Errand errand{action};
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return errand_ == nullptr; });
    errand_ = &errand;
    changed_.notify_all();
    changed_.wait(lock, [&] { return errand_ != &errand; });
    if (errand.failure) std::rethrow_exception(errand.failure);
  }

  void rethrow() const {
    if (failure_) std::rethrow_exception(failure_);
  }

 private:
  struct Errand {
    const std::function<void()>& action;
    std::exception_ptr failure = nullptr;
  };

  template <class Action>
  static std::exception_ptr attempt(std::unique_lock<std::mutex>& lock, const Action& action) {
    std::exception_ptr failure;
    lock.unlock();
    try {
      action();
    } catch (...) {
      failure = std::current_exception();
    }
    lock.lock();
    return failure;
  }

  void note(const std::exception_ptr& failure) {
    if (!failure_) failure_ = failure;
  }

  const int count_;
  const std::function<void(int)>& job_;
  std::mutex mutex_;
  std::condition_variable changed_;
  int next_ = 0;
  int done_ = 0;
  std::exception_ptr failure_;
  Errand* errand_ = nullptr;
};

}  // namespace

void run_jobs(int count, int threads, const std::function<void(int)>& job, const std::function<void(int)>& poll) {
  JobQueue queue(count, job);
  std::vector<std::jthread> workers;
  threads = std::min(threads, count);
  try {
    for (int i = 0; threads > 1 && i < threads; ++i) workers.emplace_back([&] { queue.work(); });
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): the threads that did start do all the work.
  }
  if (workers.empty()) {
    for (int i = 0; i < count; ++i) {
      job(i);
      poll ? poll(i + 1) : poll_interruption();
    }
    return;
  }
  queue.watch(poll);
  workers.clear();
  queue.rethrow();
}

void on_calling_thread(const std::function<void()>& action) {
  queue_of_worker != nullptr ? queue_of_worker->hand_to_watcher(action) : action();
}

}  // namespace temper
