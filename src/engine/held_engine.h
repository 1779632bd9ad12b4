// The contents of an engine that runs. Its weights lie in one block, from which those that kernels have packed are
// released. So the graphs are given out only as a copy, or with those weights restored.
#pragma once

#include "engine/engine_file.h"
#include "support/weight_block.h"

namespace temper {

class HeldEngine {
 public:
  HeldEngine(const ByteSource& source, Plans plans);
  /// Lets go of each weight as it is moved into the block.
  explicit HeldEngine(EngineContents contents);
  HeldEngine(HeldEngine&&) = default;

  const Interface& interface() const { return contents_.interface; }
  const std::optional<RefitSource>& refit_source() const { return contents_.refit; }
  // Only an `Executable` that is given `weights()` may read the constants of these two.
  const Graph& outline() const { return contents_.portable; }
  const std::vector<StoredPlan>& plans() const { return contents_.plans; }
  const WeightBlock& weights() const { return weights_; }

  // For loading.
  WeightBlock& weights() { return weights_; }
  EngineContents& restored();

  /// As `write_engine`.
  void write(const WriteFile& write) const;
  /// With weights of its own.
  EngineContents copy() const;

 private:
  void hold(const Tensor& bytes);

  EngineContents contents_;
  WeightBlock weights_;
};

}  // namespace temper
