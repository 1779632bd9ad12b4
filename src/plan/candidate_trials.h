// Autotuning one problem: each candidate's output is checked, and only then does its time count.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "plan/choices.h"
#include "plan/test_bench.h"

namespace temper {

class CandidateTrials {
 public:
  /// All arguments must outlive this object.
  CandidateTrials(const Problem& problem, const std::vector<Choice>& choices, const TacticContext& context,
                  CodeCache& code);

  /// Different choices may be compiled side by side, ahead of `run`. A failure is kept as the reason for rejection.
  void compile(int choice);
  /// The same, but only the code is kept, in the cache, and not the kernel with its packed weights.
  void compile_code_only(int choice);

  /// Rejects it without a trial or a warning.
  void pass_over(int choice, std::string reason) { entries_[choice].trial.rejected = std::move(reason); }

  /// Tries the choices in `round`, and calls `poll` between them.
  void run(const std::vector<int>& round, Device& device, Stream& stream, const std::function<void()>& poll);
  /// One for every choice, with the results of all rounds so far.
  std::vector<Trial> trials() const;
  bool has_lacked_memory() const;

 private:
  struct Entry {
    std::unique_ptr<Kernel> kernel;
    std::optional<Outcome> outcome;
    Trial trial;
    bool has_lacked_memory = false;
  };

  void attempt(int choice, const std::function<void()>& action);
  void measure(int choice, TestBench& bench, bool wants_time);
  const Outcome* find_reference(TestBench& bench);
  void reject_wrong(const Outcome& reference);

  const Problem* problem_;
  const std::vector<Choice>* choices_;
  const TacticContext* context_;
  CodeCache* code_;
  double tolerance_;
  std::vector<Entry> entries_;
  std::optional<int> trusted_choice_;  // The loop tactic's first, or a region's separate steps.
};

}  // namespace temper
