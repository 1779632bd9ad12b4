// Checking each tactic of a device against the reference evaluator, on small models: `temper doctor --self-test`.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "temper/export.h"
#include "temper/options.h"

namespace temper {

struct TacticCheck {
  enum class Verdict : std::uint8_t { kPassed, kFailed, kNotApplicable };

  std::string tactic;
  Verdict verdict = Verdict::kFailed;
  /// One line, without any path: how close the results were, what went wrong, or why the tactic does not apply.
  std::string detail;
};

constexpr std::string_view verdict_name(TacticCheck::Verdict verdict) {
  if (verdict == TacticCheck::Verdict::kNotApplicable) return "not applicable";
  return verdict == TacticCheck::Verdict::kPassed ? "passed" : "failed";
}

struct SelfTestOptions {
  std::string device = "auto";       ///< "auto" does not pass over a GPU that cannot be used.
  std::vector<std::string> tactics;  ///< Empty means all.
  /// The `temper` command. By default it is the one that was installed with this library.
  std::optional<std::filesystem::path> command;
  ProgressCallback progress;  ///< Called before each tactic.
};

struct SelfTest {
  bool passed = false;
  std::vector<TacticCheck> checks;
  /// To be pasted into a bug report. It has versions and the names of processors, but no path, user or host.
  std::string report;
};

/// Each tactic is checked by the command in a process of its own, since one illegal access poisons a process that uses
/// CUDA. A wrong result, a crash, a hang and a device that does not open are results, and not errors.
TEMPER_API SelfTest self_test(const SelfTestOptions& options = {});

/// One tactic, in this process.
TEMPER_API TacticCheck check_tactic(const std::string& tactic, const std::string& device = "auto");

}  // namespace temper
