#include "serve/instance.h"

#include <algorithm>

#include "serve/protocol.h"
#include "serve/warm_up.h"
#include "support/log.h"
#include "temper/error.h"

namespace temper::serve {
namespace {

std::chrono::nanoseconds duration_of(double seconds) {
  constexpr double kLongestSeconds = 1e7;
  return std::chrono::duration_cast<std::chrono::nanoseconds>(
      std::chrono::duration<double>(std::min(seconds, kLongestSeconds)));
}

/// Callers share contexts, so one would get the states of another.
Engine load_stateless(const std::filesystem::path& path, const LoadOptions& options) {
  Engine engine = Engine::load(path, options);
  if (!engine.states().empty())
    throw Error(ErrorCode::kUnsupported, path.string() + ": an engine with states cannot be served")
        .add_note("build it without --state");
  return engine;
}

}  // namespace

Instance::Instance(const std::string& name, const std::filesystem::path& path, const ModelOptions& options,
                   Metrics& metrics)
    : options_(options),
      metrics_(metrics),
      engine_(load_stateless(path, options.load)),
      metadata_(model_metadata(name, engine_)),
      batch_limit_(find_batch_limit(name, engine_, options)),
      shapes_context_(engine_.create_context()) {
  for (int i = 0; i < options.contexts; ++i)
    warm_up(engine_, contexts_.emplace_back(engine_.create_context()), options, batch_limit_);
  try {
    for (Context& context : contexts_) workers_.emplace_back([this, &context] { work(context); });
  } catch (...) {
    stop();
    throw;
  }
  ++metrics_.loads;
}

Instance::~Instance() { stop(); }

void Instance::stop() {
  {
    const std::lock_guard lock(mutex_);
    is_stopping_ = true;
  }
  has_news_.notify_all();
  for (std::thread& worker : workers_) worker.join();
}

TensorMap Instance::infer(TensorMap inputs) {
  const auto job = std::make_shared<Job>();
  job->item.inputs = std::move(inputs);
  {
    // Wrong shapes are refused here, before they can join a batch.
    const std::lock_guard lock(shapes_mutex_);
    job->item.output_shapes = shapes_context_.output_shapes(shapes_of(job->item.inputs));
  }
  if (batch_limit_ > 0) prepare_for_batching(job->item, engine_, options_);

  std::future<TensorMap> result = job->result.get_future();
  {
    const std::lock_guard lock(mutex_);
    if (std::ssize(queue_) >= options_.max_queue)
      throw Refusal(Status::kUnavailable, text("the queue is full, with {} requests; try again", queue_.size()));
    queue_.push_back(job);
    ++metrics_.queued;
  }
  has_news_.notify_one();
  if (result.wait_until(job->arrival + duration_of(options_.timeout_seconds)) == std::future_status::ready)
    return result.get();

  const std::lock_guard lock(mutex_);
  metrics_.queued -= static_cast<std::int64_t>(queue_.remove(job));
  throw Refusal(Status::kTimedOut, text("the request had no result within {} s", options_.timeout_seconds));
}

/// The oldest job, and those after it that fit beside it.
std::vector<Instance::Jobs::iterator> Instance::first_batch(bool& is_full) {
  const Item& first = queue_.front()->item;
  std::vector<Jobs::iterator> batch = {queue_.begin()};
  std::int64_t room = first.count == 0 ? 0 : batch_limit_ - first.count;
  for (auto job = std::next(queue_.begin()); job != queue_.end() && room > 0; ++job) {
    const Item& item = (*job)->item;
    if (item.count == 0 || item.count > room || item.padded_shapes != first.padded_shapes) continue;
    batch.push_back(job);
    room -= item.count;
  }
  is_full = room <= 0;
  return batch;
}

Instance::Jobs Instance::take_batch() {
  std::unique_lock lock(mutex_);
  Jobs jobs;
  while (jobs.empty()) {
    has_news_.wait(lock, [&] { return is_stopping_ || !queue_.empty(); });
    if (queue_.empty()) break;
    bool is_full = false;
    const std::vector<Jobs::iterator> batch = first_batch(is_full);
    const Clock::time_point deadline = queue_.front()->arrival + duration_of(options_.max_delay_seconds);
    if (is_full || is_stopping_ || Clock::now() >= deadline) {
      for (const auto& job : batch) jobs.splice(jobs.end(), queue_, job);
    } else {
      has_news_.wait_until(lock, deadline);
    }
  }
  metrics_.queued -= std::ssize(jobs);
  if (!queue_.empty()) has_news_.notify_one();
  return jobs;
}

void Instance::run_together(Context& context, const Jobs& jobs) {
  std::vector<const Item*> items;
  std::int64_t count = 0;
  for (const auto& job : jobs) count += items.emplace_back(&job->item)->count;
  std::vector<TensorMap> results =
      split_outputs(items, context.run(join_inputs(items, padded_count(engine_, count, batch_limit_))));
  metrics_.count_run(std::ssize(jobs));
  auto result = results.begin();
  for (const auto& job : jobs) job->result.set_value(std::move(*result++));
}

void Instance::work(Context& context) {
  for (Jobs jobs = take_batch(); !jobs.empty(); jobs = take_batch()) {
    if (jobs.size() > 1 || (jobs.front()->item.count > 0 && !options_.buckets.empty())) {
      try {
        run_together(context, jobs);
        continue;
      } catch (const std::exception& error) {
        log(LogLevel::kDebug, "a batch failed, so its requests run one by one: {}", error.what());
      }
    }
    for (const auto& job : jobs) {
      metrics_.count_run(1);
      try {
        job->result.set_value(context.run(job->item.inputs));
      } catch (...) {
        job->result.set_exception(std::current_exception());
      }
    }
  }
}

}  // namespace temper::serve
