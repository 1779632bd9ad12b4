#include "serve/instance.h"

#include <algorithm>
#include <array>
#include <utility>

#include "serve/padding_check.h"
#include "support/log.h"
#include "temper/error.h"
#include "temper/independence.h"
#include "temper/states.h"

namespace temper::serve {
namespace {

/// The time since the last lap.
class Stopwatch {
 public:
  Clock::duration lap() {
    const Clock::time_point start = std::exchange(start_, Clock::now());
    return start_ - start;
  }

 private:
  Clock::time_point start_ = Clock::now();
};

}  // namespace

struct Instance::Job {
  /// Only the first answer counts: the worker's, or the watchdog's.
  bool claim() { return !is_answered.exchange(true); }
  void answer(Outcome outcome) {
    if (claim()) deliver(std::move(outcome));
  }
  void deliver(Outcome outcome) {
    outcome.items = std::max<std::int64_t>(part.count, 1);
    std::exchange(done, nullptr)(std::move(outcome));
  }

  void time_out() {
    const Refusal refusal(Status::kTimedOut, text("the request had no result within {} s", timeout_seconds));
    answer({.error = std::make_exception_ptr(refusal)});
  }

  Part part;
  std::optional<Sequences::Turn> turn;
  std::function<void(const TensorMap&)> check;
  double timeout_seconds = 0;
  Clock::time_point deadline;
  Clock::time_point queued_at = Clock::now();
  std::function<void(Outcome)> done;
  std::atomic<bool> is_answered = false;
};

Instance::Instance(const std::string& name, const std::filesystem::path& path, const ModelOptions& options,
                   Metrics& metrics)
    : options_(options),
      metrics_(metrics),
      engine_(Engine::load(path, options.load)),
      signature_(std::make_shared<const Signature>(name, engine_)),
      sequences_(engine_, options, metrics) {
  for (int i = 0; i < options.contexts; ++i) workers_.emplace_back(engine_);
  if (const std::optional<std::string> obstacle = obstacle_to_batching(engine_)) {
    log(options.buckets.empty() ? LogLevel::kInfo : LogLevel::kWarning,
        "{}: requests are neither batched nor padded: {}", name, *obstacle);
  } else {
    batcher_.emplace(engine_, options.max_batch, check_padding(name, engine_, workers_.front().timed, options));
  }
  for (Worker& worker : workers_) {
    warm_up(engine_, worker.timed, options, batch_limit());
    Context unused = engine_.create_context();
    swap_states(unused, worker.timed.context);  // That frees the states of the warm-up.
  }
  try {
    for (Worker& worker : workers_) worker.thread = std::thread([this, &worker] { work(worker); });
    watchdog_ = std::thread([this] { watch_deadlines(); });
  } catch (...) {
    stop();
    throw;
  }
  ++metrics_.loads;
}

Instance::~Instance() { stop(); }

void Instance::stop() {
  const auto announce = [&](bool& flag, std::condition_variable& condition) {
    const std::lock_guard lock(mutex_);
    flag = true;
    condition.notify_all();
  };
  announce(is_stopping_, has_news_);
  for (Worker& worker : workers_)
    if (worker.thread.joinable()) worker.thread.join();
  announce(is_stopped_, wakes_watchdog_);
  if (watchdog_.joinable()) watchdog_.join();
}

void Instance::submit(Request request) {
  if (request.sequence && engine_.states().empty())
    throw Refusal(Status::kBadRequest, "the model has no states, so it does not obey the parameter \"sequence_id\"");
  if (!request.sequence && !engine_.states().empty())
    throw Refusal(Status::kBadRequest, "the model has states, so a request needs a sequence_id that is not 0 or empty");
  const auto job = std::make_shared<Job>();
  job->part = batcher_ ? batcher_->prepare(std::move(request.inputs)) : Part{std::move(request.inputs)};
  job->timeout_seconds = request.timeout_seconds;
  job->deadline = request.arrival + duration_of(request.timeout_seconds);
  job->check = std::move(request.check);
  job->done = std::move(request.done);
  Jobs entry = {job};
  {
    const std::lock_guard lock(mutex_);
    if (std::ssize(queue_) >= options_.max_queue)
      throw Refusal(Status::kUnavailable, text("the queue is full, with {} requests; try again", queue_.size()));
    if (request.sequence) job->turn = sequences_.join(*request.sequence);
    queue_.splice(queue_.end(), entry);
    ++metrics_.queued;
    if (job->deadline < next_watch_) wakes_watchdog_.notify_one();
  }
  has_news_.notify_one();
}

void Instance::watch_deadlines() {
  std::unique_lock lock(mutex_);
  while (!is_stopped_) {
    const Clock::time_point now = Clock::now();
    // No later than the deadline of a request that comes from now on, so that an ordinary one need not wake it.
    next_watch_ = now + duration_of(std::max(options_.timeout_seconds, 0.01));
    next_watch_ = std::min(next_watch_, sequences_.expire(now));
    Jobs late;
    const auto note = [&](const std::shared_ptr<Job>& job) {
      job->deadline <= now ? late.push_back(job) : void(next_watch_ = std::min(next_watch_, job->deadline));
      return job->deadline <= now;
    };
    metrics_.queued -= static_cast<std::int64_t>(queue_.remove_if(note));
    if (!late.empty()) has_news_.notify_one();  // A worker may be waiting for one of them to fill its batch.
    for (const std::shared_ptr<Job>& job : late)
      if (job->turn) sequences_.leave(*job->turn);
    for (const Worker& worker : workers_) std::ranges::for_each(worker.jobs, note);
    for (const std::shared_ptr<Job>& job : std::exchange(late, {})) job->time_out();
    wakes_watchdog_.wait_until(lock, next_watch_);
  }
}

/// The oldest job, and those after it that fit beside it.
std::vector<Instance::Jobs::iterator> Instance::first_batch(bool& is_full) {
  const Part& first = queue_.front()->part;
  std::vector<Jobs::iterator> batch = {queue_.begin()};
  std::int64_t capacity = first.capacity - first.count;
  for (auto job = std::next(queue_.begin()); job != queue_.end() && capacity > 0; ++job) {
    const Part& part = (*job)->part;
    if (part.count == 0 || part.count > capacity || part.padded_shapes != first.padded_shapes) continue;
    batch.push_back(job);
    capacity -= part.count;
  }
  is_full = capacity <= 0;
  return batch;
}

/// The oldest job whose sequence, if it has one, is not running.
Instance::Jobs::iterator Instance::first_runnable() {
  return std::ranges::find_if(queue_, [&](const std::shared_ptr<Job>& job) {
    return !job->turn || std::ranges::none_of(workers_, [&](const Worker& worker) {
      return !worker.jobs.empty() && worker.jobs.front()->turn.value().sequence == job->turn->sequence;
    });
  });
}

bool Instance::take_batch(Worker& worker) {
  std::unique_lock lock(mutex_);
  worker.jobs.clear();
  while (worker.jobs.empty()) {
    has_news_.wait(lock, [&] { return queue_.empty() ? is_stopping_ : first_runnable() != queue_.end(); });
    if (queue_.empty()) {
      has_news_.notify_all();  // Others may have been waiting for a job that this worker took.
      return false;
    }
    if (queue_.front()->turn) {
      worker.jobs.splice(worker.jobs.end(), queue_, first_runnable());
      break;
    }
    bool is_full = false;
    const std::vector<Jobs::iterator> batch = first_batch(is_full);
    const Clock::time_point start = queue_.front()->queued_at + duration_of(options_.max_delay_seconds);
    if (is_full || is_stopping_ || Clock::now() >= start) {
      for (const auto& job : batch) worker.jobs.splice(worker.jobs.end(), queue_, job);
    } else {
      has_news_.wait_until(lock, start);
    }
  }
  metrics_.queued -= std::ssize(worker.jobs);
  if (!queue_.empty()) has_news_.notify_one();
  return true;
}

std::vector<TensorMap> Instance::run_joined(Context& context, Parts parts, Times& times) {
  Stopwatch stopwatch;
  Times own;
  const TensorMap inputs = batcher_->join(parts);
  own.input = stopwatch.lap();
  const TensorMap outputs = context.run(inputs);
  own.run = stopwatch.lap();
  std::vector<TensorMap> results = batcher_->split(parts, outputs, context);
  own.output = stopwatch.lap();
  std::int64_t items = 0;
  for (const Part* part : parts) items += part->count;
  metrics_.count_run(std::ssize(parts), items, own);
  times += own;
  return results;
}

TensorMap Instance::run_alone(TimedContext& timed, const Part& part, Times& times) {
  if (part.needs_pieces) {
    return batcher_->run_in_pieces(part, [&](const Part& piece) {
      if (Clock::now() >= timed.deadline) throw Error(ErrorCode::kCancelled, "the time is up");
      return run_joined(timed.context, std::array{&piece}, times)[0];
    });
  }
  Stopwatch stopwatch;
  TensorMap outputs = timed.context.run(part.inputs);
  times.run = stopwatch.lap();
  metrics_.count_run(1, std::max<std::int64_t>(part.count, 1), {.run = times.run});
  return outputs;
}

/// A fault in one item fails the whole run, and it does not say whose it was.
bool Instance::try_together(Worker& worker) {
  const Clock::time_point start = Clock::now();
  std::vector<TensorMap> results;
  Times times;
  try {
    std::vector<const Part*> parts;
    worker.timed.deadline = start;
    for (const auto& job : worker.jobs) {
      parts.push_back(&job->part);
      worker.timed.deadline = std::max(worker.timed.deadline, job->deadline);
    }
    results = run_joined(worker.timed.context, parts, times);
  } catch (const std::exception& error) {
    log(LogLevel::kDebug, "a batch failed, so its requests run one by one: {}", error.what());
    return false;
  }
  auto result = results.begin();
  for (const auto& job : worker.jobs) {
    times.queue = start - job->queued_at;
    job->answer({.outputs = std::move(*result++), .times = times});
  }
  return true;
}

// The sequence is settled before the answer goes out, since the caller may act on that at once.
void Instance::run_turn(Worker& worker, Job& job) {
  Sequences::Turn& turn = job.turn.value();
  Outcome outcome{.times = {.queue = Clock::now() - job.queued_at}};
  worker.timed.deadline = job.deadline;
  bool has_run = false;
  try {
    if (Clock::now() < job.deadline) {
      Stopwatch stopwatch;
      outcome.outputs = sequences_.run(turn, worker.timed.context, job.part.inputs);
      has_run = true;
      outcome.times.run = stopwatch.lap();
      metrics_.count_run(1, 1, {.run = outcome.times.run});
      job.check(outcome.outputs);
    }
  } catch (...) {
    outcome.error = std::current_exception();
  }
  const bool is_mine = (has_run || Clock::now() < job.deadline) && job.claim();
  if (has_run && is_mine && !outcome.error) {
    sequences_.commit(turn);
  } else if (has_run) {
    sequences_.lose(turn, is_mine ? "the outputs of a request could not be sent" : "a request ran but timed out");
  }
  sequences_.leave(turn);
  outcome.is_worker_idle = metrics_.queued == 0;
  is_mine ? job.deliver(std::move(outcome)) : job.time_out();
}

void Instance::work(Worker& worker) {
  while (take_batch(worker)) {
    if (Job& first = *worker.jobs.front(); first.turn) {
      run_turn(worker, first);
      continue;
    }
    if ((worker.jobs.size() > 1 || worker.jobs.front()->part.is_padded) && try_together(worker)) continue;
    for (const auto& job : worker.jobs) {
      Outcome outcome{.times = {.queue = Clock::now() - job->queued_at}};
      worker.timed.deadline = job->deadline;
      const auto is_late = [&] { return Clock::now() >= job->deadline; };
      try {
        if (!is_late()) outcome.outputs = run_alone(worker.timed, job->part, outcome.times);
      } catch (...) {
        outcome.error = std::current_exception();
      }
      outcome.is_worker_idle = worker.jobs.size() == 1 && metrics_.queued == 0;
      is_late() ? job->time_out() : job->answer(std::move(outcome));
    }
  }
}

}  // namespace temper::serve
