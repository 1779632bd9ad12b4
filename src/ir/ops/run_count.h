// The one operator whose result does not follow from its inputs. It runs on the host.
#pragma once

#include "ir/op.h"

namespace temper {

/// A scalar i64: how often this node has run, in any session, since the engine was loaded. Random numbers are hashes of
/// it. To the reference evaluator every run is the first.
struct RunCount {
  static constexpr std::string_view kName = "run_count";

  static void fields(auto& /*self*/, auto&& /*visit*/) {}
  Types infer(Inference& in) const;
};

}  // namespace temper
