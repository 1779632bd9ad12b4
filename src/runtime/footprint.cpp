#include "runtime/footprint.h"

#include <algorithm>

#include "plan/memory_plan.h"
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

int64_t weight_bytes(const Routine& main, const KernelMemoryOf& kernel_of) {
  int64_t total = 0;
  std::set<std::pair<const void*, int64_t>> counted;
  for_each_routine(main, [&](const Routine& routine) {
    const auto count_inputs = [&](const Node& node, const std::vector<int>& unread) {
      for (int i = 0; i < count_of(node.inputs); ++i) {
        const Tensor* constant = routine.storages[routine.storage_of(node.inputs[i])].constant;
        if (constant != nullptr && std::count(unread.begin(), unread.end(), i) == 0 &&
            counted.emplace(constant->data(), constant->size_bytes()).second)
          total += round_up(constant->size_bytes(), kArenaAlignment);
      }
    };
    for (const Segment& segment : routine.segments) {
      for (const CompiledStep& step : segment.steps) {
        const KernelMemory& kernel = kernel_of(*step.node);
        total += kernel.packed_bytes;
        count_inputs(*step.node, kernel.unread_inputs);
      }
      if (segment.then) count_inputs(*segment.then->node, {});
    }
  });
  return total;
}

}  // namespace

Footprint footprint_of(const Graph& fused, const Bindings& sizes, const KernelMemoryOf& kernel_of) {
  const std::unique_ptr<const Routine> main = lay_out_routine(fused);
  Footprint result{.weight_bytes = weight_bytes(*main, kernel_of)};
  for_each_routine(*main, [&](const Routine& routine) {
    result.activation_bytes = checked_add(result.activation_bytes, activation_bytes(routine, sizes, kernel_of));
  });
  return result;
}

}  // namespace temper
