#include "runtime/executable.h"

#include <algorithm>
#include <ranges>
#include <set>
#include <utility>

#include "ir/ops/plugin_call.h"
#include "plan/choices.h"
#include "plan/memory_plan.h"
#include "runtime/routine.h"
#include "runtime/stored_code.h"
#include "support/log.h"
#include "support/memory_account.h"
#include "support/os/memory.h"
#include "support/parallel.h"
#include "support/weight_loans.h"

namespace temper {
namespace {

std::unique_ptr<Kernel> compile_as_planned(const CompiledStep& step, const Device& device, const TacticContext& context,
                                           CodeCache& code) {
  for (const Tactic* tactic : device.tactics())
    if (tactic->name() == step.tactic) return tactic->compile(step.problem, step.config, context, code);
  fail(Code::kUnsupported, "this build of Temper has no tactic {}", quote(step.tactic));
}

void compile_step(CompiledStep& step, const Graph& graph, const Device& device, const TacticContext& context,
                  CodeCache& code, MissingTactic if_missing) {
  const Step& op = *step.node->op.as<Step>();
  step.problem = describe_step(graph, *step.node);
  step.tactic = op.tactic;
  step.config = op.config;
  try {
    step.kernel = compile_as_planned(step, device, context, code);
  } catch (const Error& error) {
    if (if_missing == MissingTactic::kFail || is_fatal(error) || error.code() == Code::kOutOfMemory) throw;
    CompiledChoice other =
        compile_first(gather_choices(device, step.problem, context).by_estimate, step.problem, context, code);
    log(LogLevel::kWarning, "{}: using the untuned tactic {} instead of {}: {}", step.problem.name, other.choice,
        quote(op.tactic), error.what());
    step.kernel = std::move(other.kernel);
    step.tactic = other.choice.tactic->name();
    step.config = other.choice.candidate.config;
  }
}

void resolve_plugins(Routine& main, const Device& device, MissingTactic if_missing) {
  for_each_routine(main, [&](Routine& routine) {
    for (Segment& segment : routine.segments) {
      if (!segment.then || !segment.then->node->op.is<PluginCall>()) continue;
      const Node& node = *segment.then->node;
      segment.then->plugin = at_place([&] { return place_of(node); }, [&] { return resolve_plugin(node, device); });
      if (!segment.then->plugin->is_host_fallback) continue;
      const std::string message = text("{}: plugin {} has no CUDA implementation, so it runs on the host",
                                       place_of(node), quote(node.op.as<PluginCall>()->name));
      if (if_missing == MissingTactic::kFail) throw Error(Code::kUnsupported, message);
      log(LogLevel::kWarning, "{}", message);
    }
  });
}

/// The constants that something reads from their own memory.
std::vector<Storage*> needed_constants(Routine& main) {
  std::vector<Storage*> needed;
  for_each_routine(main, [&](Routine& routine) {
    const auto need = [&](ValueId value) {
      Storage& storage = routine.storages[routine.storage_of(value)];
      if (storage.kind == Storage::Kind::kConstant) needed.push_back(&storage);
    };
    for (const Segment& segment : routine.segments) {
      for (const CompiledStep& step : segment.steps)
        for (int i = 0; i < count_of(step.node->inputs); ++i)
          if (step.kernel->reads_input(i)) need(step.node->inputs[i]);
      if (segment.then) std::for_each(segment.then->node->inputs.begin(), segment.then->node->inputs.end(), need);
    }
  });
  return needed;
}

/// Copies each distinct constant once. Those that are not worth sharing with other plans go into the first block.
std::vector<Memory> upload_constants(const std::vector<Storage*>& constants, Device& device, SharedWeights* shared) {
  constexpr int64_t kLeastSharedBytes = 1 << 20;
  using Source = std::pair<void*, int64_t>;
  const auto source_of = [](const Storage* storage) {
    return Source(storage->constant->data(), storage->constant->size_bytes());
  };
  const auto is_shared = [&](const Source& source) { return shared != nullptr && source.second >= kLeastSharedBytes; };
  std::map<Source, void*> addresses;
  int64_t block_bytes = 0;
  for (const Storage* storage : constants)
    if (const Source source = source_of(storage); addresses.emplace(source, nullptr).second && !is_shared(source))
      block_bytes += round_up(source.second, kArenaAlignment);

  std::vector<Memory> memories = {device.allocate(std::max<int64_t>(block_bytes, 1))};
  char* next = static_cast<char*>(memories[0].get());
  const std::unique_ptr<Stream> stream = device.create_stream();
  for (auto& entry : addresses) {
    const auto [data, size_bytes] = entry.first;
    if (is_shared(entry.first)) {
      memories.push_back(shared->get(text("{} {}", data, size_bytes), [&stream, &device, &entry] {
        Memory memory = device.allocate(entry.first.second);
        stream->upload(memory.get(), entry.first.first, entry.first.second);
        return memory;
      }));
      entry.second = memories.back().get();
    } else {
      entry.second = std::exchange(next, next + round_up(size_bytes, kArenaAlignment));
      if (size_bytes > 0) stream->upload(entry.second, data, size_bytes);
    }
  }
  stream->synchronize();
  for (Storage* storage : constants) storage->constant_address = addresses.at(source_of(storage));
  return memories;
}

/// Calls `visit(input, constant)` for each input of the step that is one.
template <class Visit>
void for_each_constant(const Routine& routine, const CompiledStep& step, const Visit& visit) {
  for (int input = 0; input < count_of(step.node->inputs); ++input)
    if (const Tensor* constant = routine.storages[routine.storage_of(step.node->inputs[input])].constant)
      visit(input, *constant);
}

/// The addresses of the constants that one operand of one node reads, and nothing else even in part.
std::set<const void*> find_unshared_constants(const Routine& main) {
  std::vector<std::pair<const char*, const char*>> uses;
  for_each_routine(main, [&](const Routine& routine) {
    const auto use = [&](ValueId value) {
      const Tensor* constant = routine.storages[routine.storage_of(value)].constant;
      if (constant == nullptr || constant->size_bytes() == 0) return;
      const auto* begin = static_cast<const char*>(constant->data());
      uses.emplace_back(begin, begin + constant->size_bytes());
    };
    for (const Segment& segment : routine.segments) {
      for (const CompiledStep& step : segment.steps) std::ranges::for_each(step.node->inputs, use);
      if (segment.then) std::ranges::for_each(segment.then->node->inputs, use);
    }
  });
  std::ranges::sort(uses);
  std::set<const void*> unshared;
  const char* reach = nullptr;
  for (size_t i = 0; i < uses.size(); ++i) {
    const auto [begin, end] = uses[i];
    if (begin >= reach && (i + 1 == uses.size() || uses[i + 1].first >= end)) unshared.insert(begin);
    reach = std::max(reach, end);
  }
  return unshared;
}

void release_packed_weights(const Routine& routine, const CompiledStep& step, WeightBlock& block) {
  for_each_constant(routine, step, [&](int input, const Tensor& constant) {
    if (step.kernel->reads_input(input)) {
      block.keep(constant);
    } else {
      block.release(constant, step.kernel->unpacker(input));
    }
  });
}

}  // namespace

Executable::Executable(std::shared_ptr<const Plan> plan, std::shared_ptr<Device> device, MissingTactic if_missing,
                       const Surroundings& engine)
    : device_(std::move(device)),
      plan_(std::move(plan)),
      main_(lay_out_routine(plan_->graph, {}, engine.per_step_symbols, engine.undo_logs)) {
  resolve_plugins(*main_, *device_, if_missing);
  std::vector<std::pair<CompiledStep*, const Routine*>> steps;
  for_each_routine(*main_, [&](Routine& routine) {
    for (Segment& segment : routine.segments)
      for (CompiledStep& step : segment.steps) steps.emplace_back(&step, &routine);
  });

  StoredCode code(plan_->code, if_missing);
  const TacticContext context{plan_->typical, plan_->allow_tf32, engine.shared_weights};
  const bool is_host = device_->location().is_host();
  WeightBlock* const block = is_host ? engine.weights : nullptr;
  // The plans of other profiles would read the same weights.
  const bool may_lend = block != nullptr && engine.shared_weights == nullptr;
  const std::set<const void*> lendable = may_lend ? find_unshared_constants(*main_) : std::set<const void*>();
  const MemoryAccount account(device_->location().kind);
  // A CPU kernel packs its weights on the device's own threads.
  run_jobs(count_of(steps), is_host ? 1 : available_cores(), [&](int i) {
    const MemoryAccount::Scope scope(&account);
    CompiledStep& step = *steps[i].first;
    const Routine& routine = *steps[i].second;
    std::optional<WeightLoans> loans;
    if (block != nullptr) {
      std::vector<Tensor> offered;
      for_each_constant(routine, step, [&](int /*input*/, const Tensor& each) {
        block->restore(each);
        if (lendable.contains(each.data())) offered.push_back(each);
      });
      loans.emplace(*block, std::move(offered));
    }
    at_place([&] { return place_of(*step.node); },
             [&] { compile_step(step, *routine.graph, *device_, context, code, if_missing); });
    if (block != nullptr) release_packed_weights(routine, step, *block);
  });
  code.warn_of_misses();

  const std::vector<Storage*> constants = needed_constants(*main_);
  if (is_host) {
    for (Storage* storage : constants) {
      if (block != nullptr) block->keep(*storage->constant);
      storage->constant_address = storage->constant->data();
    }
  } else if (!constants.empty()) {
    const MemoryAccount::Scope scope(&account);
    weights_ = at_place([] { return "the weights"; },
                        [&] { return upload_constants(constants, *device_, engine.shared_weights); });
  }
  allocated_bytes_ = account.held_bytes();
  // Importing and planning leave many freed blocks in the heap, which would stay resident.
  os::trim_heap();
}

Executable::~Executable() = default;

void Executable::release_uploaded_weights(WeightBlock& block) const {
  std::map<const void*, Memory> by_address;
  for (const Memory& memory : weights_ | std::views::drop(1)) by_address[memory.get()] = memory;
  for_each_routine(*main_, [&](const Routine& routine) {
    for (const Storage& storage : routine.storages) {
      const auto upload = by_address.extract(storage.constant_address);
      if (upload.empty()) continue;
      block.release(*storage.constant,
                    [device = device_, memory = upload.mapped(), size_bytes = storage.constant->size_bytes()](
                        void* to) { device->create_stream()->download(to, memory.get(), size_bytes); });
    }
  });
}

}  // namespace temper
