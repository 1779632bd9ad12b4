#include "temper/inspect.h"

#include "api/state.h"
#include "compiler/inspect.h"
#include "support/boundary.h"

namespace temper {

PlanInfo describe_plan(const Engine& engine, int profile) {
  return guarded([&] { return plan_info(loaded_of(engine), report(executable_for(loaded_of(engine), profile))); });
}

std::vector<StoredPlanInfo> stored_plans(const Engine& engine) {
  return guarded([&] {
    std::vector<StoredPlanInfo> plans;
    for (const auto& [profile, plan] : engine.state().loaded->held.plans())
      plans.push_back({plan->device_fingerprint, profile,
                       std::map<std::string, int64_t>(plan->typical.begin(), plan->typical.end())});
    return plans;
  });
}

MemoryInfo describe_memory(const Engine& engine) {
  return guarded([&] { return memory_info(loaded_of(engine)); });
}

std::string device_name(const Engine& engine) {
  return guarded([&] { return engine.state().loaded->device().name(); });
}

std::string portable_graph_text(const Engine& engine) {
  const LoadedEngine& loaded = *engine.state().loaded;
  return guarded([&] { return text_of_graph(loaded, loaded.outline()); });
}

std::string plan_graph_text(const Engine& engine, int profile) {
  return guarded(
      [&] { return text_of_graph(loaded_of(engine), executable_for(loaded_of(engine), profile).plan().graph); });
}

}  // namespace temper
