#include "plan/tuner.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <list>
#include <map>
#include <numeric>

#include "loop/region.h"
#include "plan/candidate_trials.h"
#include "plan/separate_steps.h"
#include "plan/shortlist.h"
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

/// Whether a budget has cut its shortlist.
bool is_partly_tuned(const TuningTask& task) {
  return !task.trials.empty() && !next_round(task.choices.by_estimate, task.trials).empty();
}

/// Compiling for a GPU takes far longer than timing. So a pool compiles the candidates of the next few problems, while
/// this thread times those that are ready. The CPU has nothing slow to compile, and its timings need all the cores.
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
      if (known != nullptr && known->size() == task.choices.by_estimate.size()) task.trials = *known;
      if (task.trials.empty() || is_partly_tuned(task)) waiting_.push_back(&task);
    }
    if (waiting_.empty() || options_.tuning_budget_seconds <= 0) return;
    const auto urgency = [](const TuningTask* task) {
      return std::tuple(task->trials.empty(), !is_region(task->problem), weight_of(task));
    };
    std::ranges::stable_sort(waiting_, std::greater(), urgency);
    problem_count_ = count_of(waiting_);
    if (!device_.location().is_host()) find_twins(tasks);

    stream_ = device_.create_stream();
    for (start_problems(); !in_flight_.empty(); start_problems()) time_a_round();
    report();
  }

 private:
  /// A problem whose candidates are being compiled, or wait to be timed.
  struct InFlight {
    InFlight(TuningTask& posed, const TacticContext& context, int most_candidates)
        : task(posed),
          candidates(posed.problem, posed.choices.by_estimate, context, posed.code),
          most(most_candidates) {}

    TuningTask& task;
    CandidateTrials candidates;
    int most;
    std::vector<int> round;  ///< Empty while it waits for its twin.
    std::atomic<int> uncompiled = 0;
  };

  /// Of problems that are alike, the first has all its candidates tried, and the others learn from that.
  void find_twins(const std::deque<TuningTask>& tasks) {
    std::vector<const TuningTask*> leaders;
    for (const TuningTask& task : tasks)
      if (!task.trials.empty() && !is_partly_tuned(task)) leaders.push_back(&task);
    for (const TuningTask* task : waiting_) {
      const auto leader = std::ranges::find_if(leaders, [&](const TuningTask* other) {
        return are_twins(task->choices.by_estimate, other->choices.by_estimate);
      });
      if (leader != leaders.end()) {
        twins_[task] = *leader;
      } else {
        leaders.push_back(task);
      }
    }
  }

  const TuningTask* twin_of(const TuningTask& task) const {
    return twins_.contains(&task) ? twins_.at(&task) : nullptr;
  }

  /// A core is left for timing, where there are many.
  int compiling_threads() const {
    const int cores = device_.location().is_host() ? 1 : available_cores();
    return cores > 4 || cores == 1 ? cores - 1 : cores;
  }

  double seconds_spent() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }
  bool has_time() const { return seconds_spent() < options_.tuning_budget_seconds; }

  // The first few candidates have most of what there is to gain. So where the budget is short, each problem gets fewer
  // before any gets none. Second rounds are not counted, which favours the heavier problems, since they come first.
  int affordable_candidates() const {
    constexpr int kFewest = 4;
    constexpr double kLeastShareToJudgeBy = 0.25;  // Of the budget. The heaviest problems are the slowest to compile.
    const double share_spent = seconds_spent() / options_.tuning_budget_seconds;
    if (device_.location().is_host() || timed_ == 0 || share_spent < kLeastShareToJudgeBy) return kLongestShortlist;
    const double affordable = std::max<int>(compiled_, timed_) / share_spent - started_;
    std::vector<int> lengths;
    for (const TuningTask* task : waiting_) {
      const int length = task->trials.empty() ? count_of(next_round(task->choices.by_estimate, {})) : 0;
      lengths.push_back(twin_of(*task) != nullptr ? std::min(length, kFewest) : length);
    }
    for (int most = kLongestShortlist; most > kFewest; --most) {
      int needed = 0;
      for (const int length : lengths) needed += std::min(length, most);
      if (needed <= affordable) return most;
    }
    return kFewest;
  }

  void poll() const {
    if (options_.progress) options_.progress("tuning", done_, problem_count_);
  }

  // Each compiled candidate holds its packed weights, which limits how far compiling may run ahead. Under a memory
  // limit it does not overlap with timing at all, since the two would compete.
  void start_problems() {
    constexpr int kAheadPerThread = 6;
    if (account_ && !in_flight_.empty()) return;
    while (!waiting_.empty() && has_time() && (in_flight_.empty() || started_ - timed_ < kAheadPerThread * threads_)) {
      TuningTask& task = *waiting_.front();
      InFlight& entry =
          in_flight_.emplace_back(task, context_, task.trials.empty() ? affordable_candidates() : kLongestShortlist);
      waiting_.pop_front();
      const auto is_twin = [&](const InFlight& other) { return &other.task == twin_of(task); };
      if (std::ranges::none_of(in_flight_, is_twin)) start_first_round(entry);
    }
  }

  void start_first_round(InFlight& entry) {
    const std::vector<Choice>& choices = entry.task.choices.by_estimate;
    if (device_.location().is_host()) return start_round(entry, shortlist_of(choices));
    if (const TuningTask* twin = twin_of(entry.task)) {
      for (const int choice : lost_for_twin(choices, twin->trials))
        entry.candidates.pass_over(choice, "it was slower for a problem that is almost the same");
      if (!twin->trials.empty() && !is_partly_tuned(*twin)) entry.most = kLongestShortlist;
    }
    const std::vector<Trial> so_far = entry.candidates.trials();
    if (next_round(choices, so_far, entry.most).empty()) entry.most = kLongestShortlist;
    start_round(entry, next_round(choices, so_far, entry.most));
  }

  void start_round(InFlight& entry, std::vector<int> round) {
    entry.round = std::move(round);
    started_ += count_of(entry.round);
    for (const int choice : entry.round) {
      // A region's separate steps are those that won their own trials, which may not be over yet.
      if (threads_ == 0 || entry.task.choices.by_estimate[choice].tactic->name() == kSeparateSteps) continue;
      ++entry.uncompiled;
      pool_.add([this, &entry, choice] { compile(entry, choice); });
    }
  }

  void compile(InFlight& entry, int choice) {
    const MemoryAccount::Scope scope(account_ ? &*account_ : nullptr);
    account_ ? entry.candidates.compile_code_only(choice) : entry.candidates.compile(choice);
    ++compiled_;
    --entry.uncompiled;
  }

  std::list<InFlight>::iterator find_ready_problem() {
    const auto is_compiled = [](const InFlight& entry) { return entry.uncompiled == 0; };
    if (account_) return std::ranges::all_of(in_flight_, is_compiled) ? in_flight_.begin() : in_flight_.end();
    bool is_behind_plain_step = false;
    for (auto entry = in_flight_.begin(); entry != in_flight_.end(); ++entry) {
      const bool is_plain = !is_region(entry->task.problem);
      if (!entry->round.empty() && is_compiled(*entry) && (is_plain || !is_behind_plain_step)) return entry;
      is_behind_plain_step |= is_plain;
    }
    return in_flight_.end();
  }

  void time_a_round() {
    auto entry = in_flight_.end();
    pool_.wait_until([&] {
      poll();
      return (entry = find_ready_problem()) != in_flight_.end();
    });
    TuningTask& task = entry->task;
    std::vector<Trial> trials = run_round(*entry);
    timed_ += count_of(entry->round);
    if (!trials.empty()) {
      std::vector<int> round = next_round(task.choices.by_estimate, trials, entry->most);
      if (!round.empty()) return start_round(*entry, std::move(round));
    }
    const bool is_first_turn = task.trials.empty();
    record(*entry, std::move(trials));
    in_flight_.erase(entry);
    for (InFlight& other : in_flight_)
      if (other.round.empty() && twin_of(other.task) == &task) start_first_round(other);
    // What time is left at the end goes to the candidates that were cut.
    if (is_first_turn && is_partly_tuned(task)) {
      waiting_.push_back(&task);
    } else {
      ++done_;
    }
  }

  void report() const {
    log(LogLevel::kDebug, "{} candidates for {} problems were tried in {:.1f} s", timed_, problem_count_,
        seconds_spent());
    if (waiting_.empty()) return;
    const auto untuned = std::ranges::count_if(waiting_, [](const TuningTask* task) { return task->trials.empty(); });
    log(LogLevel::kInfo,
        "the time budget is spent; of {} problems, {} keep their untuned tactic, and {} have candidates left to try",
        problem_count_, untuned, std::ssize(waiting_) - untuned);
  }

  /// Empty if the operands do not fit.
  std::vector<Trial> run_round(InFlight& entry) {
    const MemoryAccount::Scope scope(account_ ? &*account_ : nullptr);
    try {
      entry.candidates.run(entry.round, device_, *stream_, [&] {
        pool_.attend();
        poll();
      });
      return entry.candidates.trials();
    } catch (const Error& error) {
      if (error.code() != Code::kOutOfMemory) throw;
      log(LogLevel::kWarning, "{}: not tuned: {}", entry.task.problem.name, error.what());
      return {};
    }
  }

  void record(InFlight& entry, std::vector<Trial> trials) {
    // A device that has failed altogether says nothing about the tactics.
    if (std::ranges::none_of(trials, [](const Trial& trial) { return trial.time_us > 0; })) return;
    // Trials that ran out of memory are not cached, since the next build may have more.
    if (!entry.candidates.has_lacked_memory())
      trials = cache_.add(timing_key(entry.task, device_, context_), std::move(trials));
    entry.task.trials = std::move(trials);
  }

  Device& device_;
  const TacticContext& context_;
  const PlanOptions& options_;
  TimingCache cache_;
  std::optional<MemoryAccount> account_;
  std::unique_ptr<Stream> stream_;
  Clock::time_point start_ = Clock::now();
  std::deque<TuningTask*> waiting_;
  std::list<InFlight> in_flight_;
  std::map<const TuningTask*, const TuningTask*> twins_;
  int problem_count_ = 0;
  int done_ = 0;
  // These three count candidates.
  int started_ = 0;
  std::atomic<int> compiled_ = 0;
  int timed_ = 0;
  int threads_ = compiling_threads();
  JobPool pool_{threads_};  // Last, so that its jobs end before what they use.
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
