#include "plan/tuner.h"

#include <algorithm>
#include <chrono>
#include <numeric>

#include "loop/region.h"
#include "plan/candidate_trials.h"
#include "plan/timing_cache.h"
#include "support/hash.h"
#include "support/log.h"
#include "support/memory_account.h"
#include "support/parallel.h"

namespace temper {
namespace {

using Clock = std::chrono::steady_clock;

/// The choices are part of the key, so a new tactic or library makes the problem be timed again.
std::uint64_t timing_key(const TuningTask& task, const Device& device, const TacticContext& context) {
  std::string description =
      text("{}|{}|{}|{}|{}", kPlanVersion, device.name(), device.fingerprint(), task.key, context.allow_tf32);
  for (const auto& [name, size] : *task.sizes) description += text("|{}={}", name, size);
  for (const Choice& choice : task.choices.by_estimate) {
    description += "|" + choice.str();
    // Release 0.1 cached these times with the handicap in them, so they are measured again.
    if (choice.candidate.handicap != 1) description += text("*{}", choice.candidate.handicap);
  }
  return hash_text(description);
}

bool is_worth_timing(const TuningTask& task) {
  const std::vector<Choice>& choices = task.choices.by_estimate;
  if (!task.sizes || choices.size() < 2) return false;
  // The loop tactic would decode each weight again for each row, and for nothing: there is no choice to make.
  constexpr double kSlowestReferenceUs = 2e3;
  if (task.problem.as<QuantizedMatMulProblem>() != nullptr && choices.size() == 2 &&
      choices[1].candidate.estimate_us > kSlowestReferenceUs)
    return false;
  const auto is_empty = [&](const TensorType& type) { return element_count(type.shape).evaluate(*task.sizes) <= 0; };
  return !std::all_of(task.problem.outputs.begin(), task.problem.outputs.end(), is_empty);
}

double weight_of(const TuningTask* task) {
  return task->step_count * task->choices.by_estimate[0].candidate.estimate_us;
}

class Tuner {
 public:
  Tuner(Device& device, const TacticContext& context, const PlanOptions& options)
      : device_(device),
        context_(context),
        options_(options),
        cache_(options.timing_cache, options.timing_cache_content) {
    if (options.memory_limit) account_.emplace(device.location().kind, options.memory_limit->size_bytes);
  }

  void run(std::deque<TuningTask>& tasks) {
    for (TuningTask& task : tasks) {
      if (!is_worth_timing(task)) continue;
      const std::vector<Trial>* known = cache_.find(timing_key(task, device_, context_));
      if (known != nullptr && known->size() == task.choices.by_estimate.size()) {
        task.trials = *known;
      } else {
        waiting_.push_back(&task);
      }
    }
    if (waiting_.empty() || options_.tuning_budget_seconds <= 0) return;
    std::stable_sort(waiting_.begin(), waiting_.end(), [](TuningTask* a, TuningTask* b) {
      return std::pair(!is_region(a->problem), weight_of(a)) > std::pair(!is_region(b->problem), weight_of(b));
    });

    stream_ = device_.create_stream();
    while (done_ < count_of(waiting_) && has_time()) run_round();
    if (done_ < count_of(waiting_))
      log(LogLevel::kInfo, "the time budget is spent; {} of {} problems keep their untuned tactic",
          count_of(waiting_) - done_, waiting_.size());
  }

 private:
  double seconds_spent() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }
  bool has_time() const { return seconds_spent() < options_.tuning_budget_seconds; }

  // The first few candidates have most of what there is to gain. So where the budget is short, each problem gets fewer
  // before any gets none, and the heavier ones, which come first, get more than an even share.
  int affordable_candidates() const {
    constexpr double kFewest = 4;
    constexpr double kAll = 64;
    constexpr double kShareOfHeavier = 1.15;
    if (compiled_ == 0) return static_cast<int>(kAll);
    const double in_all = (options_.tuning_budget_seconds / seconds_spent() - 1) * compiled_;
    return static_cast<int>(std::clamp(kShareOfHeavier * in_all / (count_of(waiting_) - done_), kFewest, kAll));
  }

  void poll() const {
    if (options_.progress) options_.progress("tuning", done_, count_of(waiting_));
  }

  // Compiling for a GPU takes far longer than timing, so a few problems' shortlists are compiled side by side first.
  // Nothing compiles while anything is timed. The CPU has nothing slow to compile.
  void run_round() {
    const int threads = device_.location().is_host() ? 1 : available_cores();
    const int most = affordable_candidates();
    std::deque<CandidateTrials> batch;
    std::vector<std::pair<CandidateTrials*, int>> jobs;
    for (int i = done_; i < count_of(waiting_) && (batch.empty() || (threads > 1 && count_of(jobs) < 6 * threads));
         ++i) {
      TuningTask& task = *waiting_[i];
      if (is_region(task.problem) != is_region(waiting_[done_]->problem)) break;
      CandidateTrials& candidates =
          batch.emplace_back(task.problem, task.choices.by_estimate, context_, task.code, most);
      for (const int choice : candidates.shortlist()) jobs.emplace_back(&candidates, choice);
    }
    const auto compile = [&](int i) {
      const MemoryAccount::Scope scope(account_ ? &*account_ : nullptr);
      const auto [candidates, choice] = jobs[i];
      account_ ? candidates->compile_code_only(choice) : candidates->compile(choice);
    };
    if (threads > 1) run_jobs(count_of(jobs), threads, compile, [&](int) { poll(); });
    const double compiled_at = seconds_spent();
    for (CandidateTrials& candidates : batch) {
      run_trials(candidates, *waiting_[done_]);
      ++done_;
    }
    if (device_.location().is_host()) return;
    compiled_ += count_of(jobs);
    log(LogLevel::kDebug, "{} candidates for {} problems were compiled by {:.1f} s, and timed by {:.1f} s", jobs.size(),
        batch.size(), compiled_at, seconds_spent());
  }

  void run_trials(CandidateTrials& candidates, TuningTask& task) {
    const MemoryAccount::Scope scope(account_ ? &*account_ : nullptr);
    try {
      std::vector<Trial> trials = candidates.run(device_, *stream_, [&] { poll(); });
      // A device that has failed altogether says nothing about the tactics.
      if (std::none_of(trials.begin(), trials.end(), [](const Trial& trial) { return trial.time_us > 0; })) return;
      // Trials that ran out of memory are not cached, since the next build may have more.
      if (!candidates.has_lacked_memory()) trials = cache_.add(timing_key(task, device_, context_), std::move(trials));
      task.trials = std::move(trials);
    } catch (const Error& error) {
      if (error.code() != Code::kOutOfMemory) throw;
      log(LogLevel::kWarning, "{}: not tuned: {}", task.problem.name, error.what());
    }
  }

  Device& device_;
  const TacticContext& context_;
  const PlanOptions& options_;
  TimingCache cache_;
  std::optional<MemoryAccount> account_;
  std::unique_ptr<Stream> stream_;
  std::vector<TuningTask*> waiting_;
  int done_ = 0;
  int compiled_ = 0;  // Candidates, on a GPU.
  Clock::time_point start_ = Clock::now();
};

}  // namespace

std::vector<Choice> TuningTask::ranking() const {
  std::vector<size_t> order(trials.size());
  std::iota(order.begin(), order.end(), 0);
  std::erase_if(order, [&](size_t i) { return !trials[i].rejected.empty(); });
  const auto rank = [&](size_t i) {
    return std::pair(trials[i].time_us == 0, trials[i].time_us * choices.by_estimate[i].candidate.handicap);
  };
  std::stable_sort(order.begin(), order.end(), [&](size_t a, size_t b) { return rank(a) < rank(b); });
  std::vector<Choice> result;
  for (const size_t i : order) result.push_back(choices.by_estimate[i]);
  if (result.empty()) result = choices.by_estimate;
  result.erase(result.begin(), result.begin() + passed_over);
  return result;
}

double TuningTask::measured_us(std::string_view tactic) const {
  double best = 0;
  for (const Trial& trial : trials) {
    if (!trial.rejected.empty() || trial.time_us == 0 || (!tactic.empty() && trial.tactic != tactic)) continue;
    if (best == 0 || trial.time_us < best) best = trial.time_us;
  }
  return best;
}

void tune(std::deque<TuningTask>& tasks, Device& device, const TacticContext& context, const PlanOptions& options) {
  Tuner(device, context, options).run(tasks);
}

void warn_of_cliffs(const std::deque<TuningTask>& tasks, const Device& device) {
  constexpr double kLeastShare = 0.1;
  constexpr double kLeastRatio = 10;
  constexpr double kLeastUs = 50;
  double run_us = 0;
  for (const TuningTask& task : tasks)
    run_us += task.measured_us() > 0 ? task.step_count * task.measured_us() : weight_of(&task);
  for (const TuningTask& task : tasks) {
    const double time_us = task.measured_us();
    const double share = task.step_count * time_us / run_us;
    if (time_us < kLeastUs || share <= kLeastShare) continue;
    const std::optional<double> floor_us = device.floor_us(task.problem, task.sizes.value());
    if (floor_us && time_us > kLeastRatio * *floor_us)
      log(LogLevel::kWarning,
          "{}: this {} takes {:.0f}% of a run, and {:.0f} times as long as the device's peaks allow", task.place,
          task.problem.kind(), 100 * share, time_us / *floor_us);
  }
}

}  // namespace temper
