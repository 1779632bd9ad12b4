// Spreading slow, independent jobs, such as compiling kernels, over the cores. Runs use the CPU back end's pool
// instead.
#pragma once

#include <functional>
#include <memory>

#include "support/cores.h"

namespace temper {

/// Runs `job(0)` to `job(count - 1)` on up to `threads` threads. The calling thread calls `poll` with the number of
/// finished jobs several times a second. If either throws, no further job starts, and the exception is passed on.
void run_jobs(int count, int threads, const std::function<void(int)>& job, const std::function<void(int)>& poll = {});

class JobQueue;

/// Runs jobs in the background, in the order given, while the thread that owns it does other work.
class JobPool {
 public:
  /// Threads start as jobs need them.
  explicit JobPool(int most_threads);
  /// Drops the jobs that have not started, and waits for the others.
  ~JobPool();
  JobPool(const JobPool&) = delete;
  JobPool& operator=(const JobPool&) = delete;

  /// Runs the job at once if the system gives no thread.
  void add(std::function<void()> job);
  /// Does what jobs have asked of `on_calling_thread`. If a job has thrown, no other starts, and this throws the same.
  void attend();
  /// Attends to the jobs until `is_done`, which is called when one ends, and several times a second.
  void wait_until(const std::function<bool()>& is_done);

 private:
  std::unique_ptr<JobQueue> queue_;
};

/// From a job, has the thread that owns the pool or called `run_jobs` do `action`, and waits for that. Elsewhere it is
/// a plain call. It is for libraries that keep something for ever for each thread that has used them.
void on_calling_thread(const std::function<void()>& action);

/// Where a job can leave something for the later jobs of its thread, which ends with the pool. Null on other threads.
std::shared_ptr<void>* slot_of_job_thread();

}  // namespace temper
