#include "plan/planner.h"

#include <algorithm>
#include <limits>
#include <unordered_map>

#include "backends/region_tactic.h"
#include "ir/rebuild.h"
#include "loop/fusion.h"
#include "loop/prologue.h"
#include "plan/in_place_weights.h"
#include "plan/past_choices.h"
#include "plan/regions.h"
#include "plan/separate_steps.h"
#include "plan/tuner.h"
#include "plan/typical_sizes.h"
#include "support/interruption.h"
#include "support/log.h"
#include "support/parallel.h"

namespace temper {
namespace {

// How far a region's estimate may be off, beside that of its steps. Unless it is timed, it must promise more than that.
constexpr double kEstimateError = 1.2;

/// cuBLASLt chooses its algorithm, and so the order of its sums, for each shape.
void drop_shape_dependent(std::vector<Choice>& choices) {
  const auto is_library = [](const Choice& choice) { return choice.tactic->name() == "cublaslt"; };
  const auto is_own_gemm = [&](const Choice& choice) {
    return !is_library(choice) && choice.tactic->name() != kLoopTactic;
  };
  if (std::ranges::any_of(choices, is_own_gemm)) std::erase_if(choices, is_library);
}

class Planner {
 public:
  Planner(Device& device, const PlanOptions& options) : device_(device), options_(options) {
    if (options.past != nullptr) past_.emplace(*options.past);
    for (const Tactic* tactic : device.tactics())
      if (const auto* for_regions = dynamic_cast<const RegionTactic*>(tactic)) region_tactics_.push_back(for_regions);
  }

  Plan run(const Graph& graph) {
    plan_.device_fingerprint = device_.fingerprint();
    plan_.allow_tf32 = options_.allow_tf32;
    report("fusing", 0, 1);
    Graph fused = fuse(
        graph, {[&](const Attention& op, const Types& inputs) { return device_.has_attention_kernel(op, inputs); },
                options_.overflow, device_.has_transposed_conv_kernel(), device_.reads_channel_slices(),
                device_.has_transposed_conv_kernel() && !device_.location().is_host(), device_.location().is_host()});
    plan_.typical = complete_typical_sizes(fused, options_.typical);
    if (!device_.location().is_host())
      fused = loop::with_prologues(std::move(fused), std::bind_front(&Planner::has_tactic_for, this));
    if (options_.shares_weights) fused = with_weights_in_place(fused, device_, context_);

    // A limit that no choice of tactics can meet is reported before anything is timed.
    if (options_.memory_limit) fitter_for(fused);
    collect_tasks(fused, input_sizes(fused, plan_.typical));
    survey();
    if (past_) {
      prefer_past_choices();
    } else {
      tune(tasks_, device_, context_, options_);
    }
    judge_regions();
    plan_.graph = with_gainful_regions(fused);
    try {
      adopt(plan_.graph);
    } catch (const Error& error) {
      // A region has no leaner tactic to give way to, but its parts have.
      if (error.code() != Code::kOutOfMemory || regions_.empty()) throw;
      adopt(plan_.graph = std::move(fused));
    }
    warn_of_cliffs(tasks_, device_);
    choose();
    plan_.graph = with_choices(std::move(plan_.graph));
    return std::move(plan_);
  }

 private:
  /// A task that is a region.
  struct Contender {
    SeparateSteps separate;
    std::set<int> within = {};  ///< The tasks of the regions that have all its parts.
    bool is_outdone = false;
    double gain_us = 0;
  };

  void report(std::string_view stage, int done, int total) const {
    if (options_.progress) options_.progress(stage, done, total);
  }

  bool has_tactic_for(const Graph& graph, const Node& step) const {
    const Problem problem = describe_step(graph, step);
    return std::ranges::any_of(device_.tactics(), [&](const Tactic* tactic) {
      const bool is_allowed = options_.tactics.empty() || std::ranges::count(options_.tactics, tactic->name()) > 0;
      return is_allowed && !tactic->propose(problem, context_).candidates.empty();
    });
  }

  void for_each_task(std::string_view stage, const std::function<void(int)>& job) {
    const auto placed_job = [&](int i) { at_place([&] { return tasks_[i].place; }, [&] { job(i); }); };
    const int threads = device_.location().is_host() ? 1 : available_cores();
    run_jobs(count_of(tasks_), threads, placed_job, [&](int done) { report(stage, done, count_of(tasks_)); });
  }

  /// `sizes` is nothing where the typical sizes are no valid input.
  void collect_tasks(const Graph& graph, std::optional<Bindings> sizes) {
    if (sizes && !satisfies_checks(graph, *sizes)) sizes.reset();
    for (const Node& node : graph.nodes) {
      poll_interruption();
      if (const auto* step = node.op.as<Step>()) {
        task_of_body_[step->body.get()] = count_task(graph, node, sizes);
        continue;
      }
      node.op.read_fields([&](std::string_view, FieldRef field) {
        if (auto* const* subgraph = std::get_if<GraphRef*>(&field)) collect_tasks(***subgraph, sizes);
      });
    }
    std::map<std::vector<const Node*>, int> task_of_parts;
    for (const RegionSite& site : sites_in(graph)) {
      std::vector<TuningTask*> parts;
      for (const Node* part : site.parts) parts.push_back(&tasks_[task_of(*part)]);
      task_of_parts[site.parts] = count_task(graph, site.region, sizes);
      regions_.try_emplace(task_of_parts[site.parts], Contender{SeparateSteps(std::move(parts))});
    }
    for (const auto& [parts, task] : task_of_parts) {
      for (auto first = parts.begin(); first != parts.end(); ++first) {
        for (auto end = parts.end(); end != first; --end) {
          const auto shorter = task_of_parts.find({first, end});
          if (shorter != task_of_parts.end()) regions_.at(shorter->second).within.insert(task);
        }
      }
    }
  }

  int count_task(const Graph& graph, const Node& step, const std::optional<Bindings>& sizes) {
    const auto [entry, is_new] = task_of_key_.emplace(problem_key(graph, step), count_of(tasks_));
    if (is_new) add_task(graph, step, entry->first, sizes);
    ++tasks_[entry->second].step_count;
    return entry->second;
  }

  int task_of(const Node& step) const { return task_of_body_.at(step.op.as<Step>()->body.get()); }

  std::vector<RegionSite> sites_in(const Graph& graph) const {
    if (region_tactics_.empty()) return {};
    return find_region_sites(graph, [&](std::span<const Node* const> steps) {
      std::vector<const Problem*> problems;
      for (const Node* step : steps) problems.push_back(&tasks_[task_of(*step)].problem);
      const auto would_pack = [](const Problem* problem) { return has_large_weights(*problem); };
      if (options_.shares_weights && std::ranges::any_of(problems, would_pack)) return false;
      return std::ranges::any_of(region_tactics_,
                                 [&](const RegionTactic* tactic) { return tactic->may_take(problems); });
    });
  }

  void survey() {
    for (const bool of_regions : {false, true}) {
      for_each_task("surveying", [&](int i) {
        if (regions_.contains(i) != of_regions) return;
        tasks_[i].choices = gather_choices(device_, tasks_[i].problem, context_, options_.tactics,
                                           of_regions ? &regions_.at(i).separate : nullptr);
        if (options_.is_batch_invariant) drop_shape_dependent(tasks_[i].choices.by_estimate);
      });
      if (regions_.empty()) return;
    }
    // Compiling takes most of a build, so a region is not tried if it is estimated to be clearly slower than its steps,
    // or lies within a longer one that promises more.
    for (auto& [task, region] : regions_) {
      const double own = std::max(estimated_gain_us(task), 0.0);
      const auto promises_more = [&](int other) { return estimated_gain_us(other) > own; };
      region.is_outdone = !past_ && (estimated_gain_us(task, 1 / kEstimateError) < 0 ||
                                     std::ranges::any_of(region.within, promises_more));
      if (region.is_outdone) tasks_[task].sizes.reset();
    }
  }

  /// If the region's best tactic takes `factor` times as long as its estimate.
  double estimated_gain_us(int region, double factor = 1) const {
    double separate_us = 0;
    double own_us = std::numeric_limits<double>::infinity();
    for (const Choice& choice : tasks_[region].choices.by_estimate) {
      const bool is_separate = choice.tactic == &regions_.at(region).separate;
      if (is_separate) separate_us = choice.candidate.estimate_us;
      if (!is_separate) own_us = std::min(own_us, choice.candidate.estimate_us);
    }
    return separate_us - factor * own_us;
  }

  /// Finds what each region gains, and leaves it only the device's own tactics to choose from.
  void judge_regions() {
    if (regions_.empty()) return;
    for_each_task("compiling", [&](int i) {
      if (!regions_.contains(i)) return;
      TuningTask& task = tasks_[i];
      Contender& region = regions_.at(i);
      const Choice best = task.ranking()[0];
      if (best.tactic == &region.separate || region.is_outdone || (past_ && past_steps_[i] == nullptr)) return;
      try {
        best.tactic->compile(task.problem, best.candidate.config, context_, task.code);
      } catch (const Error& error) {
        if (is_fatal(error)) throw;
        return log(LogLevel::kWarning, "{}: the tactic {} is dropped: {}", task.problem.name, best, error.what());
      }
      const double separate_us = task.measured_us(kSeparateSteps);
      region.gain_us = past_             ? 1
                       : separate_us > 0 ? separate_us - task.measured_us()
                                         : estimated_gain_us(i, kEstimateError);
    });
  }

  Graph with_gainful_regions(const Graph& graph) {
    if (regions_.empty()) return graph;
    Graph inner = graph;
    for (Node& node : inner.nodes) {
      if (node.op.is<Step>()) continue;
      node.op = with_subgraphs(node.op, [&](const Graph& subgraph) { return with_gainful_regions(subgraph); });
    }
    const std::vector<RegionSite> sites = sites_in(inner);
    std::vector<double> gains;
    for (const RegionSite& site : sites) {
      const int task = task_of_key_.at(problem_key(inner, site.region));
      const GraphRef& body = region_bodies_.emplace_back(site.region.op.as<Step>()->body);
      task_of_body_[body.get()] = task;
      gains.push_back(regions_.at(task).gain_us);
    }
    return with_regions(inner, sites, gains);
  }

  MemoryFitter fitter_for(const Graph& graph) const {
    return {*options_.memory_limit, graph, context_, device_.location()};
  }

  /// Counts the steps of each task in that graph, and makes it fit the memory limit.
  void adopt(const Graph& graph) {
    for (TuningTask& task : tasks_) task.step_count = 0;
    count_steps(graph);
    if (!options_.memory_limit) return;
    plan_.footprint = std::make_shared<const Footprint>(fitter_for(graph).fit(
        tasks_, [&](const Node& step) { return task_of(step); }, [&] { report("fitting", 0, 1); }));
  }

  void count_steps(const Graph& graph) {
    for (const Node& node : graph.nodes) {
      if (node.op.is<Step>()) {
        ++tasks_[task_of(node)].step_count;
        continue;
      }
      node.op.read_fields([&](std::string_view, FieldRef field) {
        if (auto* const* subgraph = std::get_if<GraphRef*>(&field)) count_steps(***subgraph);
      });
    }
  }

  void add_task(const Graph& graph, const Node& node, std::uint64_t key, const std::optional<Bindings>& sizes) {
    report("fusing", 0, 1);
    TuningTask& task = tasks_.emplace_back(
        at_place([&] { return place_of(node); }, [&] { return describe_step(graph, node); }), code_);
    task.key = key;
    if (past_) past_steps_.push_back(past_->closest(key, *node.op.as<Step>()));
    task.place = place_of(node);
    const SymbolNames symbols = mentioned_symbols(graph, node);
    if (!sizes || !has_all(*sizes, symbols)) return;
    task.sizes.emplace();
    for (const std::string& name : symbols) (*task.sizes)[name] = sizes->at(name);
  }

  void prefer_past_choices() {
    for (size_t i = 0; i < tasks_.size(); ++i) {
      const Step* past = past_steps_[i];
      if (past == nullptr) continue;
      std::vector<Choice>& choices = tasks_[i].choices.by_estimate;
      std::stable_partition(choices.begin(), choices.end(), [&](const Choice& choice) {
        return choice.tactic->name() == past->tactic && choice.candidate.config == past->config;
      });
    }
  }

  bool is_past_code(std::uint64_t key) const { return past_ && options_.past->code.contains(key); }

  void choose() {
    for (TuningTask& task : tasks_) {
      chosen_.push_back(task.ranking()[0]);
      if (task.step_count == 0) continue;
      std::vector<Trial>& trials = plan_.trials[task.key] = task.trials;
      trials.insert(trials.end(), task.choices.declined.begin(), task.choices.declined.end());
      if (past_ && options_.past->trials.contains(task.key)) trials = options_.past->trials.at(task.key);
    }
    if (!device_.location().is_host()) collect_code();
  }

  // Problems can share code, which is named after whichever asked first. So that builds repeat, code that was not made
  // by the earliest problem to use it is made again by that one.
  void collect_code() {
    std::vector<CodeByKey> used(tasks_.size());
    std::vector<bool> is_stale(tasks_.size(), true);
    const auto compile = [&](int i) {
      if (!is_stale[i] || tasks_[i].step_count == 0) return;
      tasks_[i].code.take_used();
      chosen_[i] = compile_first(tasks_[i].ranking(), tasks_[i].problem, context_, tasks_[i].code).choice;
      used[i] = tasks_[i].code.take_used();
    };
    for_each_task("compiling", compile);

    std::set<std::uint64_t> seen;
    for (size_t i = 0; i < tasks_.size(); ++i) {
      is_stale[i] = false;
      for (const auto& [key, code] : used[i]) {
        if (!seen.insert(key).second || tasks_[i].code.has_made(key) || is_past_code(key)) continue;
        code_.forget(key);
        is_stale[i] = true;
      }
    }
    for_each_task("compiling", compile);
    for (const CodeByKey& code : used) plan_.code.insert(code.begin(), code.end());
  }

  Graph with_choices(Graph graph) const {
    for (Node& node : graph.nodes) {
      if (const auto* step = node.op.as<Step>()) {
        const Choice& choice = chosen_[task_of(node)];
        node.op = Step{step->body, step->output_strides, std::string(choice.tactic->name()), choice.candidate.config};
      } else {
        node.op = with_subgraphs(node.op, [&](const Graph& subgraph) { return with_choices(subgraph); });
      }
    }
    return graph;
  }

  Device& device_;
  const PlanOptions& options_;
  Plan plan_;
  TacticContext context_{plan_.typical, options_.allow_tf32};
  std::optional<PastChoices> past_;
  std::vector<const Step*> past_steps_;  // By task.
  CodeStore code_{options_.past != nullptr ? options_.past->code : CodeByKey(), options_.kept_code};
  std::deque<TuningTask> tasks_;
  std::vector<Choice> chosen_;
  std::map<std::uint64_t, int> task_of_key_;
  std::unordered_map<const Graph*, int> task_of_body_;
  std::vector<const RegionTactic*> region_tactics_;
  std::map<int, Contender> regions_;     // By task.
  std::vector<GraphRef> region_bodies_;  // So that their addresses are not used again.
};

}  // namespace

Plan make_plan(const Graph& graph, Device& device, const PlanOptions& options) {
  return Planner(device, options).run(graph);
}

}  // namespace temper
