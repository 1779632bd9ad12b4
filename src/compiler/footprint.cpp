#include "compiler/footprint.h"

#include <algorithm>

#include "runtime/footprint.h"
#include "runtime/loaded_engine.h"
#include "runtime/profiles.h"

namespace temper {
namespace {

/// The largest size of each symbol that the profile bounds. The length of a state follows from that of its mask, if
/// that has a range.
Bindings largest_sizes(const Graph& graph, const Interface& interface, int profile) {
  const SymbolRanges& ranges = interface.profiles[profile];
  const SymbolNames& per_step_symbols = interface.states.per_step_symbols;
  const bool has_length =
      std::ranges::any_of(per_step_symbols, [&](const std::string& name) { return ranges.contains(name); });
  Bindings sizes = sizes_in_profile(graph, interface, profile, &Range::max);
  std::erase_if(sizes, [&](const auto& size) {
    const bool is_of_states = per_step_symbols.contains(size.first) ? has_length : size.first.starts_with('$');
    return !ranges.contains(size.first) && !is_of_states;
  });
  return sizes;
}

/// What the engine holds apart from the plan of that profile.
Footprint footprint_before(const EngineContents& contents, int profile, const Device& device) {
  for (const StoredPlan& stored : contents.plans)
    if (stored.profile == profile - 1 && stored.plan->footprint) return *stored.plan->footprint;
  Footprint footprint;
  if (contents.refit && device.location().is_host()) {
    for (const auto& [name, weight] : contents.refit->weights)
      footprint.weights[{weight.data(), weight.size_bytes(), nullptr}] = weight.size_bytes();
  }
  return footprint;
}

}  // namespace

MemoryLimit memory_limit_for(const EngineContents& contents, int profile, const Device& device, int64_t size_bytes) {
  if (size_bytes <= 0) fail(Code::kInvalidArgument, "the memory limit is {} bytes, but must be above zero", size_bytes);
  auto with_plan = [&contents, before = footprint_before(contents, profile, device)](
                       const Graph& fused, const Bindings& sizes, const KernelMemoryOf& kernel_of) {
    Footprint footprint = planned_footprint(fused, contents.interface.states, sizes, kernel_of);
    footprint.add(before);
    return footprint;
  };
  return {size_bytes, largest_sizes(contents.portable, contents.interface, profile), std::move(with_plan)};
}

Footprint footprint_of(const LoadedEngine& engine, int64_t Range::* point) {
  const Interface& interface = engine.interface();
  Footprint footprint;
  if (engine.device().location().is_host()) footprint.weights[{}] = engine.held.weights().held_bytes();
  for (int profile = 0; profile < count_of(engine.executables); ++profile) {
    const Executable& executable = *engine.executables[profile];
    Bindings sizes = sizes_in_profile(engine.outline(), interface, profile, point);
    sizes.insert(executable.plan().typical.begin(), executable.plan().typical.end());
    footprint.add(loaded_footprint(executable, interface.states, sizes));
  }
  return footprint;
}

}  // namespace temper
