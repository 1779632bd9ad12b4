#include "support/parallel.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "support/interruption.h"

namespace temper {
namespace {

struct JobThread {
  JobQueue* queue;
  std::shared_ptr<void> slot = nullptr;
};

thread_local JobThread* this_job_thread = nullptr;

}  // namespace

class JobQueue {
 public:
  explicit JobQueue(int most_threads) : most_threads_(most_threads) {}

  /// False if there is no thread to run it.
  bool add(std::function<void()>& job) {
    const std::lock_guard lock(mutex_);
    try {
      if (std::ssize(threads_) < std::min<int64_t>(most_threads_, running_ + std::ssize(jobs_) + 1))
        threads_.emplace_back([this] { work(); });
    } catch (const std::system_error&) {
      most_threads_ = static_cast<int>(threads_.size());  // Those that did start do all the work.
    }
    if (threads_.empty()) return false;
    if (!failure_) jobs_.push_back(std::move(job));
    for_workers_.notify_one();
    return true;
  }

  void attend() {
    std::unique_lock lock(mutex_);
    has_news_ = false;
    do_errands(lock);
    if (failure_) std::rethrow_exception(failure_);
  }

  void await_news() {
    std::unique_lock lock(mutex_);
    for_owner_.wait_for(lock, std::chrono::milliseconds(100), [&] { return has_news_; });
  }

  void hand_to_owner(const std::function<void()>& action) {
    Errand errand{action};
    std::unique_lock lock(mutex_);
    errands_.push_back(&errand);
    tell_owner();
    errand_done_.wait(lock, [&] { return errand.is_done; });
    if (errand.failure) std::rethrow_exception(errand.failure);
  }

  /// Any job that is still running may have an errand.
  void close() {
    std::unique_lock lock(mutex_);
    is_closed_ = true;
    jobs_.clear();
    for_workers_.notify_all();
    while (running_ > 0) {
      for_owner_.wait(lock, [&] { return running_ == 0 || !errands_.empty(); });
      do_errands(lock);
    }
    lock.unlock();
    threads_.clear();
  }

 private:
  struct Errand {
    const std::function<void()>& action;
    std::exception_ptr failure = nullptr;
    bool is_done = false;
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

  void work() {
    JobThread self{this};
    this_job_thread = &self;
    std::unique_lock lock(mutex_);
    while (true) {
      for_workers_.wait(lock, [&] { return is_closed_ || !jobs_.empty(); });
      if (is_closed_) break;
      const std::function<void()> job = std::move(jobs_.front());
      jobs_.pop_front();
      ++running_;
      if (std::exception_ptr failure = attempt(lock, job); failure && !failure_) {
        failure_ = std::move(failure);
        jobs_.clear();
      }
      --running_;
      tell_owner();
    }
    this_job_thread = nullptr;
  }

  void tell_owner() {
    has_news_ = true;
    for_owner_.notify_one();
  }

  void do_errands(std::unique_lock<std::mutex>& lock) {
    for (Errand* errand : std::exchange(errands_, {})) {
      errand->failure = attempt(lock, [&] { on_calling_thread(errand->action); });
      errand->is_done = true;
      errand_done_.notify_all();
    }
  }

  int most_threads_;
  std::mutex mutex_;
  std::condition_variable for_workers_;
  std::condition_variable for_owner_;
  std::condition_variable errand_done_;
  std::deque<std::function<void()>> jobs_;
  std::vector<Errand*> errands_;
  int running_ = 0;
  bool has_news_ = false;
  bool is_closed_ = false;
  std::exception_ptr failure_;
  std::vector<std::jthread> threads_;
};

JobPool::JobPool(int most_threads) : queue_(std::make_unique<JobQueue>(most_threads)) {}

JobPool::~JobPool() { queue_->close(); }

void JobPool::add(std::function<void()> job) {
  if (!queue_->add(job)) job();
}

void JobPool::attend() { queue_->attend(); }

void JobPool::wait_until(const std::function<bool()>& is_done) {
  for (attend(); !is_done(); attend()) queue_->await_news();
}

void run_jobs(int count, int threads, const std::function<void(int)>& job, const std::function<void(int)>& poll) {
  const auto report = [&](int done) { poll ? poll(done) : poll_interruption(); };
  if (std::min(threads, count) <= 1) {
    for (int i = 0; i < count; ++i) {
      job(i);
      report(i + 1);
    }
    return;
  }
  std::atomic<int> finished = 0;
  JobPool pool(threads);
  for (int i = 0; i < count; ++i) {
    pool.add([&, i] {
      job(i);
      ++finished;
    });
  }
  pool.wait_until([&] {
    const int done = finished;
    report(done);
    return done == count;
  });
}

void on_calling_thread(const std::function<void()>& action) {
  this_job_thread != nullptr ? this_job_thread->queue->hand_to_owner(action) : action();
}

std::shared_ptr<void>* slot_of_job_thread() { return this_job_thread != nullptr ? &this_job_thread->slot : nullptr; }

}  // namespace temper
