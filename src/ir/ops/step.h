// The operator that planned graphs are made of. It never appears in a portable graph.
#pragma once

#include "ir/op.h"

namespace temper {

/// Nodes that were fused to run as one unit. Its value is that of `body`, whose inputs and outputs are the node's.
/// Only constants of one element are inside the body; weights are inputs.
struct Step {
  static constexpr std::string_view kName = "step";
  GraphRef body;
  /// Where the only output goes, if it is written straight into its place in a concatenation. Empty means dense.
  Shape output_strides;
  /// Chosen by the builder. Their meaning is the back end's.
  std::string tactic;
  std::string config;

  static void fields(auto& self, auto&& visit) {
    visit("body", self.body);
    visit("output_strides", self.output_strides);
    visit("tactic", self.tactic);
    visit("config", self.config);
  }
  Types infer(Inference& in) const;
};

}  // namespace temper
