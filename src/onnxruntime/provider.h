// The provider of one session: it tells ONNX Runtime which nodes it takes, and compiles them.
#pragma once

#include <optional>
#include <set>
#include <string>

#include "onnxruntime/settings.h"

namespace temper::ort {

class Provider : public OrtEp {
 public:
  /// The logger is the session's, which outlives its providers.
  Provider(Settings settings, const OrtLogger& logger);

 private:
  void claim_nodes(const OrtGraph* view, OrtEpGraphSupportInfo* claims);
  OrtNodeComputeInfo* compile(const OrtGraph* view, const OrtNode* fused);

  Settings settings_;
  const OrtLogger& logger_;
  std::set<std::string> model_inputs_;
  std::optional<Error> bad_option_;  // ONNX Runtime only logs what fails while nodes are claimed, so this waits.
  bool has_compiled_ = false;
};

}  // namespace temper::ort
