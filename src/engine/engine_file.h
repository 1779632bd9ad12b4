// What an engine holds, and how that is written to and read from a file. Equal contents give equal bytes.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "ir/checks.h"
#include "passes/states.h"
#include "plan/plan.h"
#include "support/files.h"
#include "temper/options.h"

namespace temper {

/// A profile as the graph sees it: the ranges of symbols of its inputs.
using SymbolRanges = std::map<std::string, Range>;

/// What callers need to know besides the names and types in the graph.
struct Interface {
  Precision precision = Precision::kFP32;
  /// In the order of the graph's ports. The graph has a channels-last port as [n, spatial..., c].
  std::vector<Layout> input_layouts;
  std::vector<Layout> output_layouts;
  std::vector<SymbolRanges> profiles;  ///< At least one, which may be empty.
  std::map<std::string, std::string> metadata;
  States states;
  std::optional<OverflowPolicy> overflow;  ///< Set if plans check for FP16 overflow.
};

struct StoredPlan {
  int profile = 0;
  std::shared_ptr<const Plan> plan;
};

/// What a refittable engine keeps of its source. It is `DetachedModel`, or nothing for a format other than ONNX, and
/// the settings of compiler/recipe.h.
struct RefitSource {
  std::map<std::string, std::string> settings;
  std::string structure;
  std::map<std::string, Tensor> weights;
  std::map<std::string, std::string> aliases;
};

struct EngineContents {
  Interface interface;
  Graph portable;
  std::vector<StoredPlan> plans;
  std::optional<RefitSource> refit;
};

class WeightBlock;
class WeightWriter;

using WriteFile = std::function<void(const ByteStream& file, int64_t size_bytes)>;

/// Hands the whole file to `write`. The weights are not copied, and those inside `block` are read through it.
void write_engine(const EngineContents& contents, const WriteFile& write, const WeightBlock* block = nullptr);
/// A file that lacks the weights section, which is left in `weights`.
std::string write_without_weights(const EngineContents& contents, WeightWriter& weights);

enum class Plans : bool { kIgnore, kRead };

/// Holds the weights once, for all the graphs. Plans that another release wrote are left out.
EngineContents read_engine(const ByteSource& source, Plans plans);
/// The same in two steps. `weights` is that section, as a tensor of bytes.
Tensor read_weights(const ByteSource& source);
EngineContents read_engine(const ByteSource& source, Plans plans, const Tensor& weights);

}  // namespace temper
