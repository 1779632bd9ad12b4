#include "backends/cpu/thread_pool.h"

#include <hwy/cache_control.h>

#include <chrono>
#include <exception>
#include <memory>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "support/fail.h"
#include "support/interruption.h"
#include "support/log.h"
#include "support/os/threads.h"

namespace temper::cpu {
namespace {

// Workers spin for this long before they sleep. It is longer than the gaps between the steps of a run, and than most
// gaps between runs in a loop.
constexpr std::chrono::microseconds kSpinTime(300);

/// Whether the condition came true within the spin time.
template <class Condition>
bool spin_until(const Condition& condition) {
  const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
  for (int round = 0;; ++round) {
    for (int i = 0; i < 64; ++i) {
      if (condition()) return true;
      hwy::Pause();
    }
    if (std::chrono::steady_clock::now() > deadline) return false;
    if (round >= 8) os::yield_core();  // The thread that we wait for may want this core.
  }
}

}  // namespace

/// The workers of one process, and what they share.
class ThreadPool::Crew {
 public:
  explicit Crew(int size) : shares_(size) {}
  Crew(const Crew&) = delete;
  Crew& operator=(const Crew&) = delete;

  ~Crew() {
    is_stopping_ = true;
    announce();
    for (std::thread& worker : workers_) worker.join();
  }

  bool was_lost_in_fork() const { return generation_ != os::thread_generation(); }

  /// False, with nothing done, if another caller has the workers.
  bool try_run(const Job& job) {
    if (is_taken_.exchange(true, std::memory_order_acquire)) return false;
    if (!has_started_) start_workers();
    open(job);
    keeping_error([&] { work(0); });
    close();
    const std::exception_ptr error = std::exchange(error_, nullptr);
    has_failed_.store(false, std::memory_order_relaxed);
    is_taken_.store(false, std::memory_order_release);
    if (error) std::rethrow_exception(error);
    return true;
  }

 private:
  struct alignas(128) Share {
    std::atomic<int64_t> next = 0;
    int64_t end = 0;
  };
  static constexpr uint32_t kOpen = 1U << 31;
  static constexpr uint32_t kCallerSleeps = 1U << 30;

  int size() const { return static_cast<int>(shares_.size()); }

  void start_workers() {
    has_started_ = true;
    try {
      for (int thread = 1; thread < size(); ++thread) workers_.emplace_back([this, thread] { serve(thread); });
    } catch (const std::exception& error) {
      log(LogLevel::kWarning, "running on {} of {} threads, since no more could start: {}", workers_.size() + 1, size(),
          error.what());
    }
  }

  void open(const Job& job) {
    job_ = job;
    for (int i = 0; i < size(); ++i) {
      shares_[i].next.store((job.task_count * i + size() - 1) / size(), std::memory_order_relaxed);
      shares_[i].end = (job.task_count * (i + 1) + size() - 1) / size();
    }
    door_.fetch_or(kOpen, std::memory_order_release);
    announce();
  }

  void announce() {
    ++announcements_;
    if (sleepers_ != 0) os::wake_all(announcements_);
  }

  void close() {
    door_ &= ~kOpen;
    if (spin_until([&] { return door_.load(std::memory_order_acquire) == 0; })) return;
    constexpr std::chrono::milliseconds kBetweenPolls(50);
    for (uint32_t door = door_ |= kCallerSleeps; door != kCallerSleeps; door = door_) {
      os::sleep_while_equal(door_, door, kBetweenPolls);
      keeping_error(poll_interruption);
    }
    door_ &= ~kCallerSleeps;
  }

  // All workers arrive at once, so a compare-and-swap would fail and be repeated about as often as there are workers.
  bool enter() {
    if ((door_.load(std::memory_order_relaxed) & kOpen) == 0) return false;
    if ((door_.fetch_add(1, std::memory_order_acquire) & kOpen) != 0) return true;
    leave();
    return false;
  }

  void leave() {
    if (--door_ == kCallerSleeps) os::wake_all(door_);
  }

  void serve(int thread) {
    os::name_this_thread("temper");
    for (uint32_t seen = 0; !is_stopping_;) {
      if (!spin_until([&] { return announcements_.load(std::memory_order_relaxed) != seen; })) {
        ++sleepers_;
        while (announcements_ == seen) os::sleep_while_equal(announcements_, seen);
        --sleepers_;
      }
      seen = announcements_;
      if (!enter()) continue;
      keeping_error([&] { Interruptible::run([&] { work(thread); }, [this] { stop_if_failed(); }); });
      leave();
    }
  }

  void work(int thread) {
    for (int i = 0; i < size(); ++i) {
      Share& share = shares_[(thread + i) % size()];
      while (share.next.load(std::memory_order_relaxed) < share.end) {
        poll_interruption();
        const int64_t task = share.next.fetch_add(1, std::memory_order_relaxed);
        if (task < share.end) job_.call(job_.closure, task, thread);
      }
    }
  }

  /// The first exception of a job is the one that its caller gets.
  template <class Body>
  void keeping_error(const Body& body) {
    try {
      body();
    } catch (...) {
      if (!has_failed_.exchange(true)) error_ = std::current_exception();
    }
  }

  void stop_if_failed() const {
    if (has_failed_) fail(Code::kCancelled, "another thread has given up the job");
  }

  std::vector<Share> shares_;
  std::vector<std::thread> workers_;
  const int generation_ = os::thread_generation();
  bool has_started_ = false;
  std::atomic<bool> is_taken_ = false;
  std::atomic<bool> has_failed_ = false;
  std::exception_ptr error_;

  // The two flags, and how many workers are inside the job. Every worker changes it twice, and each change would take
  // the line from all those that spin if it shared theirs.
  alignas(128) std::atomic<uint32_t> door_ = 0;

  // These members share one cache line, which is written once for each job.
  alignas(128) std::atomic<uint32_t> announcements_ = 0;
  std::atomic<int> sleepers_ = 0;
  std::atomic<bool> is_stopping_ = false;
  Job job_;
};

// A `Crew` inherited through a fork is leaked, here and below: its threads do not exist, so they cannot be joined.
ThreadPool::~ThreadPool() {
  const Crew* crew = crew_;
  if (crew != nullptr && !crew->was_lost_in_fork()) delete crew;
}

ThreadPool::Crew& ThreadPool::crew() {
  Crew* crew = crew_.load(std::memory_order_acquire);
  if (crew != nullptr && !crew->was_lost_in_fork()) return *crew;
  auto fresh = std::make_unique<Crew>(size_);
  return crew_.compare_exchange_strong(crew, fresh.get()) ? *fresh.release() : *crew;
}

void ThreadPool::run(const Job& job) {
  if (size_ > 1 && job.task_count > 1 && crew().try_run(job)) return;
  for (int64_t task = 0; task < job.task_count; ++task) {
    poll_interruption();
    job.call(job.closure, task, 0);
  }
}

}  // namespace temper::cpu
