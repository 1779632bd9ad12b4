#include "plan/memory_limit.h"

#include <algorithm>

#include "plan/tuner.h"
#include "plan/typical_sizes.h"
#include "support/log.h"
#include "support/memory_account.h"
#include "support/weight_block.h"

namespace temper {
namespace {

// Each one costs a compilation, and a tactic's configurations need much the same memory.
constexpr int kMostTriesOfATactic = 3;

/// On a CPU the original weight is already in memory, and is released only if the kernel can restore it.
bool replaces_input(const Kernel& kernel, const Problem& problem, int input, Location location) {
  if (kernel.reads_input(input)) return false;
  return !location.is_host() ||
         (kernel.unpacker(input) && problem.constants[input]->size_bytes() >= WeightBlock::kLeastReleasedBytes);
}

}  // namespace

int64_t workspace_of(const Kernel& kernel, const Problem& problem, const Bindings& sizes) {
  const auto has_elements = [&](const TensorType& type) { return element_count(type.shape).evaluate(sizes) > 0; };
  try {
    if (!has_negative_size(problem, sizes) && std::any_of(problem.outputs.begin(), problem.outputs.end(), has_elements))
      return kernel.bind(sizes)->workspace_bytes();
  } catch (const Error& error) {
    // The guess at a size that depends on data may describe no run that can happen.
    if (error.code() != Code::kInvalidArgument) throw;
  }
  return 0;
}

int64_t Footprint::weight_bytes() const {
  int64_t total = 0;
  for (const auto& [key, size_bytes] : weights) total = checked_add(total, size_bytes);
  return total;
}

void Footprint::add(const Footprint& other) {
  for (const auto& [key, size_bytes] : other.weights) weights[key] = std::max(weights[key], size_bytes);
  session_bytes = checked_add(session_bytes, other.session_bytes);
  state_bytes = std::max(state_bytes, other.state_bytes);
}

struct MemoryFitter::Option {
  int rank = 0;
  KernelMemory memory;
  int64_t extra_bytes = 0;  ///< What it adds, in all the steps of its task.
};

MemoryFitter::MemoryFitter(const MemoryLimit& limit, const Graph& fused, const TacticContext& context,
                           Location location)
    : limit_(limit), fused_(fused), context_(context), location_(location), sizes_(limit.largest) {
  sizes_.insert(context.typical.begin(), context.typical.end());
  for (const auto& [name, size] : input_sizes(fused, sizes_))
    if (!limit.largest.contains(name))
      log(LogLevel::kWarning, "the dimension {} has no largest size, so the memory limit holds only up to {}",
          quote(name), size);
  const KernelMemory none;
  require_fit(limit.footprint(fused, sizes_, [&](const Node&) -> const KernelMemory& { return none; }));
}

void MemoryFitter::require_fit(const Footprint& footprint) const {
  if (footprint.total_bytes() <= limit_.size_bytes) return;
  throw Error(Code::kOutOfMemory,
              text("the engine needs {} bytes, {} for weights and {} for activations, but the memory limit is {}",
                   footprint.total_bytes(), byte_count_text(footprint.weight_bytes()),
                   byte_count_text(footprint.activation_bytes()), byte_count_text(limit_.size_bytes)))
      .add_note("try smaller largest shapes, or a lower precision");
}

MemoryFitter::Option MemoryFitter::measure(TuningTask& task, int rank) const {
  const Choice choice = task.ranking()[rank];
  const MemoryAccount account(location_.kind);
  const MemoryAccount::Scope scope(&account);
  const auto kernel = choice.tactic->compile(task.problem, choice.candidate.config, context_, task.code);
  Option option{rank, {account.held_bytes(), workspace_of(*kernel, task.problem, sizes_), {}, choice.tactic}};
  int64_t added_bytes = option.memory.packed_bytes;
  for (int input = 0; input < count_of(task.problem.inputs); ++input) {
    if (!replaces_input(*kernel, task.problem, input, location_)) continue;
    option.memory.replaced_inputs.push_back(input);
    added_bytes -= task.problem.constants[input]->size_bytes();
  }
  option.extra_bytes = checked_add(added_bytes * task.step_count, option.memory.workspace_bytes);
  return option;
}

std::optional<MemoryFitter::Option> MemoryFitter::next_leaner(TuningTask& task, const Option& current,
                                                              const std::function<void()>& poll) const {
  const std::vector<Choice> ranking = task.ranking();
  std::map<const Tactic*, int> tries;
  for (int rank = current.rank + 1; rank < count_of(ranking); ++rank) {
    if (++tries[ranking[rank].tactic] > kMostTriesOfATactic) continue;
    poll();
    try {
      if (Option option = measure(task, rank); option.extra_bytes < current.extra_bytes) return option;
    } catch (const Error& error) {
      if (is_fatal(error)) throw;
      log(LogLevel::kDebug, "{}: the tactic {} is dropped: {}", task.problem.name, ranking[rank], error.what());
    }
  }
  return std::nullopt;
}

Footprint MemoryFitter::fit(std::deque<TuningTask>& tasks, const std::function<int(const Node&)>& task_of,
                            const std::function<void()>& poll) const {
  const Option unmeasured{.rank = -1, .extra_bytes = Interval::kHighest};
  std::vector<Option> options;
  for (TuningTask& task : tasks)
    options.push_back(task.step_count > 0 ? next_leaner(task, unmeasured, poll).value_or(Option{}) : Option{});
  const auto footprint = [&] {
    poll();
    return limit_.footprint(fused_, sizes_,
                            [&](const Node& step) -> const KernelMemory& { return options[task_of(step)].memory; });
  };
  const auto fits = [&] { return footprint().total_bytes() <= limit_.size_bytes; };

  std::set<std::pair<int64_t, int>> by_extra;
  for (int i = 0; i < count_of(tasks); ++i) by_extra.emplace(options[i].extra_bytes, i);
  std::vector<std::pair<int, Option>> given_up;
  while (!by_extra.empty() && by_extra.rbegin()->first > 0 && !fits()) {
    const int greediest = by_extra.extract(std::prev(by_extra.end())).value().second;
    const std::optional<Option> leaner = next_leaner(tasks[greediest], options[greediest], poll);
    if (!leaner) continue;
    given_up.emplace_back(greediest, std::exchange(options[greediest], *leaner));
    by_extra.emplace(leaner->extra_bytes, greediest);
  }
  require_fit(footprint());

  // A workspace that is not live at the memory peak costs nothing, so faster tactics that still fit are restored.
  for (auto& [task, faster] : given_up) {
    if (options[task].rank < faster.rank) continue;
    std::swap(options[task], faster);
    if (!fits()) std::swap(options[task], faster);
  }
  for (int i = 0; i < count_of(tasks); ++i) tasks[i].passed_over = options[i].rank;
  Footprint result = footprint();
  log(LogLevel::kInfo, "the engine needs {} for weights and {} for activations; {} problem(s) take a slower tactic",
      byte_count_text(result.weight_bytes()), byte_count_text(result.activation_bytes()),
      std::count_if(options.begin(), options.end(), [](const Option& option) { return option.rank > 0; }));
  return result;
}

}  // namespace temper
