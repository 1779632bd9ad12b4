// One loaded engine with its queue and its workers, one for each context. Thread-safe.
#pragma once

#include <condition_variable>
#include <list>
#include <mutex>
#include <thread>

#include "serve/metrics.h"
#include "serve/sequences.h"
#include "serve/signature.h"
#include "serve/warm_up.h"

namespace temper::serve {

/// How a request ended.
struct Outcome {
  TensorMap outputs;
  std::exception_ptr error;
  std::int64_t items = 0;
  Times times;
  bool is_worker_idle = false;  ///< The thread that reports this has no other request waiting.
};

class Instance {
 public:
  /// Loads, proves what may be batched and padded, and warms up. `options` and `metrics` outlive the instance.
  Instance(const std::string& name, const std::filesystem::path& path, const ModelOptions& options, Metrics& metrics);
  /// Finishes the requests that it has.
  ~Instance();

  const Engine& engine() const { return engine_; }
  const std::shared_ptr<const Signature>& signature() const { return signature_; }
  /// The most items in a batch, or 0 if they are not proved to be independent.
  std::int64_t batch_limit() const { return batcher_ ? batcher_->limit() : 0; }

  /// Empty unless the engine has states.
  Sequences& sequences() { return sequences_; }

  struct Request {
    TensorMap inputs;
    std::optional<SequenceStep> sequence;
    Clock::time_point arrival;
    double timeout_seconds = 0;
    /// Throws if the outputs cannot be sent. It is asked before a sequence moves on.
    std::function<void(const TensorMap& outputs)> check;
    /// Is called once, on another thread, and at the latest when the time is up. It must be quick.
    std::function<void(Outcome)> done;
  };
  /// Throws a `Refusal`, and calls nothing, if the queue is full or the request has no place in a sequence.
  void submit(Request request);

 private:
  struct Job;
  // A job that has timed out lives on until its worker is done with it.
  using Jobs = std::list<std::shared_ptr<Job>>;
  struct Worker {
    explicit Worker(const Engine& engine) : timed(engine) {}
    TimedContext timed;
    Jobs jobs;  ///< Changed only by its own thread, with the mutex.
    std::thread thread;
  };

  void work(Worker& worker);
  Jobs::iterator first_runnable();
  bool take_batch(Worker& worker);
  void run_turn(Worker& worker, Job& job);
  std::vector<Jobs::iterator> first_batch(bool& is_full);
  bool try_together(Worker& worker);
  TensorMap run_alone(TimedContext& timed, const Part& part, Times& times);
  std::vector<TensorMap> run_joined(Context& context, Parts parts, Times& times);
  void watch_deadlines();
  void stop();

  const ModelOptions& options_;
  Metrics& metrics_;
  Engine engine_;
  std::shared_ptr<const Signature> signature_;
  std::optional<Batcher> batcher_;
  Sequences sequences_;

  std::mutex mutex_;
  std::condition_variable has_news_;
  Jobs queue_;
  bool is_stopping_ = false;
  std::list<Worker> workers_;

  // A run is only cancelled between its steps, so its callers do not wait for that.
  std::condition_variable wakes_watchdog_;
  Clock::time_point next_watch_;
  bool is_stopped_ = false;
  std::thread watchdog_;
};

}  // namespace temper::serve
