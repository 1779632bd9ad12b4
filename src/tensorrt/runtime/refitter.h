// The weights that a refitter has been given.
#pragma once

#include "tensorrt/runtime/engine_state.h"

namespace temper::tensorrt {

struct RefitterState {
  explicit RefitterState(std::shared_ptr<EngineState> of);

  /// Throws if the engine has none of that name.
  const TensorInfo& weight(const char* name) const;

  std::shared_ptr<EngineState> engine;
  std::map<std::string, TensorInfo> known;
  std::vector<std::pair<std::string, WeightsRole>> by_layer;
  TensorMap given;
};

}  // namespace temper::tensorrt
