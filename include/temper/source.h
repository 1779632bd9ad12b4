// A model or an engine that has been opened but not read, and what can be done with one besides `build` and `load`.
#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "temper/engine.h"

namespace temper {

class Network;

/// It can be used any number of times, even if the file is a pipe. Copies share it.
class TEMPER_API Source {
 public:
  class State;
  explicit Source(const std::filesystem::path& path);
  /// The bytes must outlive the source.
  explicit Source(std::span<const std::byte> bytes);
  /// The network as it stands. The source borrows its weights.
  explicit Source(const Network& network);
  // No moves, so that there is no empty source.
  Source(const Source&) = default;
  Source& operator=(const Source&) = default;

  bool is_engine() const;

  /// Not part of the API.
  const State& state() const { return *state_; }

 private:
  std::shared_ptr<const State> state_;
};

TEMPER_API Engine build(const Source& source, const BuildOptions& options = {});
TEMPER_API Engine load(const Source& source, const LoadOptions& options = {});

/// Throws if `options` ask for something that was settled when the engine was built, such as another precision.
TEMPER_API void require_compatible(const Engine& engine, const BuildOptions& options);

struct ModelInfo {
  std::vector<TensorInfo> inputs;
  bool is_quantized = false;  ///< It has operators that dequantise.
  std::vector<TensorInfo> outputs;
};

/// Imports the model as a build with these options would, and compiles nothing.
TEMPER_API ModelInfo describe_model(const Source& source, const BuildOptions& options = {});

}  // namespace temper
