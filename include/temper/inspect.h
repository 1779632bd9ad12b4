// What is inside an engine: its plans, their steps, the tactics that were tried for each, and the memory that it takes.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "temper/engine.h"

namespace temper {

/// A candidate for a step, as the builder found it.
struct TrialInfo {
  std::string tactic;
  std::string config;
  double time_us = 0;    ///< Zero if it was not timed.
  std::string rejected;  ///< Why the tactic declined, or the builder rejected it.
};

/// Layers of the model that were fused, and the kernels that compute them.
struct StepInfo {
  std::string kind;  ///< Such as "conv" or "matmul".
  std::vector<std::string> layers;
  std::string tactic;
  std::string config;
  std::string precision;  ///< The type that it mainly works in: "fp16", "tf32", "int8", "i64".
  std::string layout;
  std::vector<std::string> inputs;  ///< Types, such as "f32[batch,10]".
  std::vector<std::string> outputs;
  std::vector<int> sources;  ///< The positions of the steps whose results it reads.
  std::vector<TrialInfo> trials;
  std::int64_t flops = 0;
  std::int64_t traffic_bytes = 0;
  std::int64_t live_bytes = 0;  ///< Of the activations and workspaces, while it runs.
  int kernel_count = 0;
  double time_us = 0;  ///< Set only by `Profiler::time_steps`.
};

/// A plan at one set of sizes. Steps inside control flow are listed once.
struct PlanInfo {
  std::vector<StepInfo> steps;
  std::int64_t activation_bytes = 0;  ///< What is allocated for activations and workspaces.
  std::int64_t peak_live_bytes = 0;   ///< The largest set of them that is live at once.
};

/// At the sizes that the profile's plan was tuned for.
TEMPER_API PlanInfo describe_plan(const Engine& engine, int profile = 0);

struct StoredPlanInfo {
  std::string device_fingerprint;
  int profile = 0;
  std::map<std::string, std::int64_t> tuned_for;  ///< The size of each named dimension.
};

/// Lists every plan in the engine, including those for other devices.
TEMPER_API std::vector<StoredPlanInfo> stored_plans(const Engine& engine);

/// What an engine and one context take, at the sizes that the plans were tuned for.
struct MemoryInfo {
  std::int64_t weight_bytes = 0;
  std::int64_t activation_bytes = 0;  ///< With workspaces, inputs, outputs and states.
  std::int64_t state_bytes = 0;
  std::int64_t largest_activation_bytes = 0;  ///< At the profiles' largest sizes.
  std::int64_t host_copy_bytes = 0;           ///< An engine on a GPU keeps its weights on the host too, for saving.
};

TEMPER_API MemoryInfo describe_memory(const Engine& engine);

/// The maker's name for the engine's processor or GPU.
TEMPER_API std::string device_name(const Engine& engine);

// For people to read: the text may change between releases.
TEMPER_API std::string portable_graph_text(const Engine& engine);
TEMPER_API std::string plan_graph_text(const Engine& engine, int profile = 0);

}  // namespace temper
