#include "plan/candidate_trials.h"

#include <algorithm>

#include "plan/separate_steps.h"
#include "support/log.h"

namespace temper {
CandidateTrials::CandidateTrials(const Problem& problem, const std::vector<Choice>& choices,
                                 const TacticContext& context, CodeCache& code)
    : problem_(&problem),
      choices_(&choices),
      context_(&context),
      code_(&code),
      tolerance_(tolerance_for(problem, context.allow_tf32)),
      entries_(choices.size()) {
  for (int i = 0; i < count_of(choices); ++i) {
    entries_[i].trial = {std::string(choices[i].tactic->name()), choices[i].candidate.config};
    const std::string& tactic = entries_[i].trial.tactic;
    if (!trusted_choice_ && (tactic == kLoopTactic || tactic == kSeparateSteps)) trusted_choice_ = i;
  }
}

void CandidateTrials::attempt(int choice, const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    if (is_fatal(error)) throw;
    Entry& entry = entries_[choice];
    entry.outcome.reset();
    entry.trial.time_us = 0;
    entry.trial.rejected = error.what();
    entry.has_lacked_memory = error.code() == Code::kOutOfMemory;
    const bool is_expected = error.code() == Code::kUnsupported;
    log(is_expected ? LogLevel::kDebug : LogLevel::kWarning, "{}: the tactic {} is dropped: {}", problem_->name,
        (*choices_)[choice], error.what());
  }
}

void CandidateTrials::compile(int choice) {
  Entry& entry = entries_[choice];
  if (entry.kernel || !entry.trial.rejected.empty()) return;
  attempt(choice, [&] {
    entry.kernel = (*choices_)[choice].tactic->compile(*problem_, entry.trial.config, *context_, *code_);
  });
}

void CandidateTrials::compile_code_only(int choice) {
  try {
    (*choices_)[choice].tactic->compile(*problem_, entries_[choice].trial.config, *context_, *code_);
  } catch (const Error& error) {
    if (is_fatal(error)) throw;  // Any other error recurs when this candidate is run.
  }
}

bool CandidateTrials::has_lacked_memory() const {
  return std::any_of(entries_.begin(), entries_.end(), [](const Entry& entry) { return entry.has_lacked_memory; });
}

void CandidateTrials::measure(int choice, TestBench& bench, bool wants_time) {
  compile(choice);
  Entry& entry = entries_[choice];
  if (!entry.kernel || entry.outcome) return;
  attempt(choice, [&] {
    entry.outcome = bench.run(*entry.kernel);
    if (wants_time) entry.trial.time_us = std::max(bench.time(), 1e-3);
  });
  bench.release_kernel();
  entry.kernel.reset();  // Its packed weights may be large.
}

// Finds the reference output. The loop tactic is the simplest, but is too slow to run on every large GEMM, so two
// different tactics that agree serve instead. With no loop program either, the output on which most candidates agree is
// taken.
const Outcome* CandidateTrials::find_reference(TestBench& bench) {
  if (trusted_choice_ && entries_[*trusted_choice_].outcome) return &*entries_[*trusted_choice_].outcome;
  const Outcome* best = nullptr;
  int best_votes = 0;
  for (const Entry& entry : entries_) {
    if (!entry.outcome) continue;
    int votes = 0;
    for (const Entry& other : entries_) {
      if (!other.outcome || disagreement(*other.outcome, *entry.outcome) > tolerance_) continue;
      if (other.trial.tactic != entry.trial.tactic) return &*entry.outcome;
      ++votes;
    }
    if (votes > best_votes) std::tie(best, best_votes) = std::pair(&*entry.outcome, votes);
  }
  if (!trusted_choice_) return best;
  measure(*trusted_choice_, bench, best == nullptr);
  return entries_[*trusted_choice_].outcome ? &*entries_[*trusted_choice_].outcome : best;
}

void CandidateTrials::reject_wrong(const Outcome& reference) {
  for (int i = 0; i < count_of(entries_); ++i) {
    if (!entries_[i].outcome) continue;
    const double error = disagreement(*entries_[i].outcome, reference);
    if (error > tolerance_)
      attempt(i,
              [&] { fail(Code::kDevice, "its output is off by {:.2g}, where {:.2g} is allowed", error, tolerance_); });
  }
}

void CandidateTrials::run(const std::vector<int>& round, Device& device, Stream& stream,
                          const std::function<void()>& poll) {
  TestBench bench(device, stream, *problem_, context_->typical);
  for (const int choice : round) {
    poll();
    measure(choice, bench, true);
  }
  if (const Outcome* reference = find_reference(bench)) reject_wrong(*reference);
}

std::vector<Trial> CandidateTrials::trials() const {
  std::vector<Trial> trials;
  for (const Entry& entry : entries_) trials.push_back(entry.trial);
  return trials;
}

}  // namespace temper
