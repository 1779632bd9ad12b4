#include "runtime/footprint.h"

#include <algorithm>

#include "plan/memory_plan.h"
#include "runtime/executable.h"
#include "runtime/routine.h"

namespace temper {
namespace {

int64_t clamped_size_of(const Storage& storage, const Bindings& sizes) {
  return std::max<int64_t>(storage.size_bytes.evaluate(sizes), 0);
}

int64_t arena_bytes(const Routine& routine, const Segment& segment, const Bindings& sizes,
                    const KernelMemoryOf& kernel_of) {
  std::vector<Lifetime> buffers;
  for (const int index : segment.scratch) {
    const Storage& storage = routine.storages[index];
    buffers.push_back({clamped_size_of(storage, sizes), storage.first_step, storage.last_step});
  }
  for (int i = 0; i < count_of(segment.steps); ++i)
    buffers.push_back({kernel_of(*segment.steps[i].node).workspace_bytes, i, i});
  return lay_out_arena(buffers).size_bytes;
}

int64_t activation_bytes(const Routine& routine, const Bindings& sizes, const KernelMemoryOf& kernel_of) {
  int64_t total = 0;
  for (const Segment& segment : routine.segments)
    total = std::max(total, arena_bytes(routine, segment, sizes, kernel_of));
  for (const Storage& storage : routine.storages)
    if (storage.kind != Storage::Kind::kScratch && storage.kind != Storage::Kind::kConstant)
      total = checked_add(total, clamped_size_of(storage, sizes));
  return total;
}

/// A cache is updated in place, and any other state has two buffers.
Footprint without_weights(const Routine& main, const States& states, const Bindings& sizes,
                          const KernelMemoryOf& kernel_of) {
  Footprint result;
  for_each_routine(main, [&](const Routine& routine) {
    result.session_bytes = checked_add(result.session_bytes, activation_bytes(routine, sizes, kernel_of));
  });
  const auto size_of_port = [&](const Port& port) {
    return clamped_size_of(main.storages[main.storage_of(port.value)], sizes);
  };
  for (int slot = 0; slot < states.count(); ++slot) {
    const int64_t taken = size_of_port(states.input(*main.graph, slot));
    const int64_t given = size_of_port(states.output(*main.graph, slot));
    const bool is_cache = states.slots[slot].is_updated_in_place();
    // Where a run cannot write a cache in place, the session has a copy of it.
    const bool has_copy = is_cache && *(main.updated_inputs.end() - states.count() + slot) < 0;
    result.session_bytes -= has_copy ? taken : taken + given;
    // The two branches of a merged decoder have the same ports again.
    if (states.continue_input) result.session_bytes -= 2 * (is_cache && !has_copy ? taken + given : taken);
    result.state_bytes += is_cache ? taken : states.slots[slot].is_undo_log() ? given : 2 * std::max(taken, given);
  }
  return result;
}

void add_weights(const Routine& routine, const Node& node, const KernelMemory& kernel, Footprint& footprint) {
  const Tensor* largest = nullptr;
  for (int i = 0; i < count_of(node.inputs); ++i) {
    const Tensor* constant = routine.storages[routine.storage_of(node.inputs[i])].constant;
    if (constant == nullptr) continue;
    if (largest == nullptr || constant->size_bytes() > largest->size_bytes()) largest = constant;
    if (std::ranges::count(kernel.replaced_inputs, i) == 0)
      footprint.weights[{constant->data(), constant->size_bytes(), nullptr}] =
          round_up(constant->size_bytes(), kArenaAlignment);
  }
  if (kernel.packed_bytes > 0)
    footprint.weights[{largest != nullptr ? largest->data() : nullptr, kernel.packed_bytes, kernel.tactic}] +=
        kernel.packed_bytes;
}

std::map<const Node*, KernelMemory> workspaces_at(const Executable& executable, const Bindings& sizes) {
  std::map<const Node*, KernelMemory> kernels;
  for_each_routine(executable.main(), [&](const Routine& routine) {
    for (const Segment& segment : routine.segments)
      for (const CompiledStep& step : segment.steps)
        kernels[step.node].workspace_bytes = workspace_of(*step.kernel, step.problem, sizes);
  });
  return kernels;
}

}  // namespace

Footprint planned_footprint(const Graph& fused, const States& states, const Bindings& sizes,
                            const KernelMemoryOf& kernel_of) {
  const std::unique_ptr<const Routine> main =
      lay_out_routine(fused, {}, states.per_step_symbols, undo_logs(fused, states));
  Footprint result = without_weights(*main, states, sizes, kernel_of);
  for_each_routine(*main, [&](const Routine& routine) {
    for (const Segment& segment : routine.segments) {
      for (const CompiledStep& step : segment.steps) add_weights(routine, *step.node, kernel_of(*step.node), result);
      if (segment.then) add_weights(routine, *segment.then->node, {}, result);
    }
  });
  return result;
}

Footprint loaded_footprint(const Executable& executable, const States& states, const Bindings& sizes) {
  const std::map<const Node*, KernelMemory> kernels = workspaces_at(executable, sizes);
  Footprint result = without_weights(executable.main(), states, sizes,
                                     [&](const Node& step) -> const KernelMemory& { return kernels.at(&step); });
  result.weights[{&executable, 0, nullptr}] = executable.allocated_bytes();
  return result;
}

int64_t loaded_arena_bytes(const Executable& executable, Bindings sizes) {
  sizes.insert(executable.plan().typical.begin(), executable.plan().typical.end());
  const std::map<const Node*, KernelMemory> kernels = workspaces_at(executable, sizes);
  const KernelMemoryOf kernel_of = [&](const Node& step) -> const KernelMemory& { return kernels.at(&step); };
  int64_t largest = 0;
  for_each_routine(executable.main(), [&](const Routine& routine) {
    for (const Segment& segment : routine.segments)
      largest = std::max(largest, arena_bytes(routine, segment, sizes, kernel_of));
  });
  return largest;
}

}  // namespace temper
