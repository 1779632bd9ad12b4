// Comparing outputs with the files of `--loadRefOutputs`.
#pragma once

#include <string>
#include <vector>

#include "cli/trtexec/flags.h"
#include "temper/engine.h"

namespace temper::cli {

class AccuracyCheck {
 public:
  explicit AccuracyCheck(const Flags& flags);

  /// Throws if an output of some `--refPair` is off by more than the threshold. `inputs` stand in for those without
  /// files.
  void run(const Engine& engine, const TensorMap& inputs) const;

 private:
  double loss(const std::vector<double>& actual, const std::vector<double>& expected) const;

  std::vector<Flags> pairs_;
  std::string algorithm_;
  double threshold_;
  double absolute_tolerance_;
  double relative_tolerance_;
};

}  // namespace temper::cli
