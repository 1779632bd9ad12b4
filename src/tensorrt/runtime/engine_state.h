// An engine as TensorRT's API shows it. What Temper's engine does not say is kept in its metadata.
#pragma once

#include <atomic>
#include <mutex>

#include "temper/engine.h"
#include "temper/inspect.h"
#include "tensorrt/plugins/bridge.h"

namespace temper::tensorrt {

inline constexpr const char* kMaxBatchKey = "tensorrt.max_batch_size";  ///< Only with an implicit batch.
inline constexpr const char* kNameKey = "tensorrt.name";
inline constexpr const char* kVerbosityKey = "tensorrt.profiling_verbosity";
inline constexpr const char* kTacticSourcesKey = "tensorrt.tactic_sources";
inline constexpr const char* kCompatibilityKey = "tensorrt.hardware_compatibility";
/// With an input's name after it. It packs the rank, and then the offsets of `ShapeInputs`.
inline constexpr const char* kShapeInputKey = "tensorrt.shape_input.";

struct EnginePort : TensorInfo {
  bool is_input = false;
  /// Of an input whose values are sizes: its own shape, which is [] or [count].
  std::optional<Sizes> values_shape;
  Sizes offsets;
  // By profile and then by selector.
  std::vector<Sizes> values;
  std::vector<std::vector<int32_t>> narrow_values;
};

/// The engine is shared by its contexts, and can be replaced by a refit. The rest does not change.
struct EngineState {
  EngineState(const Engine& built, PluginTable objects, IGpuAllocator* gpu_allocator);

  Engine engine() const;
  void replace(const Engine& refitted);
  /// Throws if there is none.
  const EnginePort& port(const char* name) const;
  int index_of(const EnginePort& found) const { return static_cast<int>(&found - ports.data()); }
  /// The engine's own shape of the port, at one end of a profile.
  Sizes profile_shape(const EnginePort& of, int profile, OptProfileSelector select) const;
  /// As the user sees that.
  Dims shown(const EnginePort& of, const Sizes& shape) const;
  int64_t number(const char* key, int64_t fallback) const;

  std::map<std::string, std::string> metadata;
  std::vector<Profile> profiles;
  std::vector<EnginePort> ports;
  std::vector<std::string> binding_names;
  Location location;
  bool has_implicit_batch;
  PluginTable plugins;
  IGpuAllocator* allocator;
  std::atomic<int> refit_count = 0;

 private:
  mutable std::mutex mutex_;
  Engine engine_;
};

/// The names of the user's layers that were fused into it.
std::string step_name(const StepInfo& step);

}  // namespace temper::tensorrt
