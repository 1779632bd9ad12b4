// One loaded engine with its queue and its workers, one for each context. Thread-safe.
#pragma once

#include <chrono>
#include <condition_variable>
#include <future>
#include <list>
#include <mutex>
#include <thread>

#include "serve/batching.h"
#include "serve/metrics.h"

namespace temper::serve {

class Instance {
 public:
  /// Loads and warms up. `options` and `metrics` outlive the instance.
  Instance(const std::string& name, const std::filesystem::path& path, const ModelOptions& options, Metrics& metrics);
  ~Instance();

  const Engine& engine() const { return engine_; }
  const std::string& metadata() const { return metadata_; }

  /// Waits for the result. Throws a `Refusal` if the queue is full or the time is up.
  TensorMap infer(TensorMap inputs);

 private:
  using Clock = std::chrono::steady_clock;

  struct Job {
    Item item;
    Clock::time_point arrival = Clock::now();
    std::promise<TensorMap> result;
  };
  // A job whose caller has given up lives on until its worker is done with it.
  using Jobs = std::list<std::shared_ptr<Job>>;

  void work(Context& context);
  Jobs take_batch();
  std::vector<Jobs::iterator> first_batch(bool& is_full);
  void run_together(Context& context, const Jobs& jobs);
  void stop();

  const ModelOptions& options_;
  Metrics& metrics_;
  Engine engine_;
  std::string metadata_;
  std::int64_t batch_limit_;
  std::mutex shapes_mutex_;
  Context shapes_context_;

  std::mutex mutex_;
  std::condition_variable has_news_;
  Jobs queue_;
  bool is_stopping_ = false;
  std::list<Context> contexts_;
  std::vector<std::thread> workers_;
};

}  // namespace temper::serve
