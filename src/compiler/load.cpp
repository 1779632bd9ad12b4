#include "compiler/load.h"

#include <algorithm>

#include "backends/cuda/cuda_device.h"
#include "backends/open_device.h"
#include "compiler/build.h"
#include "plan/guarded_views.h"
#include "runtime/weight_pool.h"
#include "support/log.h"

namespace temper {
namespace {

/// Turns the plans of an engine into executables, which share their weights.
class Loader {
 public:
  Loader(HeldEngine held, std::shared_ptr<Device> device) : held_(std::move(held)), device_(std::move(device)) {}

  int profile_count() const { return count_of(held_.interface().profiles); }

  /// Throws `kUnsupported` if there is no such plan.
  void use_stored_plan(int profile, MissingTactic if_missing = MissingTactic::kUseAnother) {
    const std::vector<StoredPlan>& plans = held_.plans();
    const auto found = std::ranges::find_if(plans, is_plan_for(*device_, profile));
    if (found == plans.end()) {
      std::set<std::string> others;
      for (const StoredPlan& stored : plans) others.insert(quote(stored.plan->device_fingerprint));
      fail(Code::kUnsupported, "the engine has no plan for {}{}", quote(device_->fingerprint()),
           others.empty() ? "" : ", only for " + join(others, " and "));
    }
    const States& states = held_.interface().states;
    const Surroundings engine{&held_.weights(), profile_count() > 1 ? &pool_ : nullptr, states.per_step_symbols,
                              undo_logs(found->plan->graph, states)};
    executables_.push_back(std::make_shared<const Executable>(found->plan, device_, if_missing, engine));
  }

  void load_profile(int profile, const LoadOptions& options) {
    constexpr std::string_view kAdvice = "`temper build ENGINE -o ENGINE` adds a tuned plan for this machine";
    try {
      if (!options.ignore_plans)
        return use_stored_plan(profile, options.strict ? MissingTactic::kFail : MissingTactic::kUseAnother);
    } catch (Error& error) {
      if (error.code() == Code::kOutOfMemory || error.code() == Code::kMissingPlugin) throw;
      if (options.strict) {
        error.add_note(kAdvice);
        throw;
      }
      log(LogLevel::kWarning, "{}; lowering its portable graph again, untuned. {}", error.what(), kAdvice);
    }
    EngineContents& contents = held_.restored();
    contents.portable = guard_views(contents.portable);
    add_plan(contents, profile, *device_, {.threads = options.threads, .time_budget_seconds = 0});
    use_stored_plan(profile);
  }

  LoadedEngine finish() {
    for (const std::shared_ptr<const Executable>& each : executables_) each->release_uploaded_weights(held_.weights());
    return {std::move(held_), std::move(executables_)};
  }

 private:
  HeldEngine held_;
  std::shared_ptr<Device> device_;
  WeightPool pool_;
  std::vector<std::shared_ptr<const Executable>> executables_;
};

}  // namespace

LoadedEngine load_planned(EngineContents contents, const std::shared_ptr<Device>& device) {
  Loader loader(HeldEngine(std::move(contents)), device);
  for (int profile = 0; profile < loader.profile_count(); ++profile) loader.use_stored_plan(profile);
  return loader.finish();
}

std::string strict_device(const std::string& request) {
  return request == "auto" && has_nvidia_hardware() ? "cuda" : request;
}

LoadedEngine load_from(const ByteSource& source, const LoadOptions& options) {
  HeldEngine held(source, options.ignore_plans ? Plans::kIgnore : Plans::kRead);
  Loader loader(std::move(held),
                open_device(options.strict ? strict_device(options.device) : options.device, options.threads));
  for (int profile = 0; profile < loader.profile_count(); ++profile) loader.load_profile(profile, options);
  return loader.finish();
}

}  // namespace temper
