#include "plan/planner.h"

#include <algorithm>
#include <unordered_map>

#include "ir/rebuild.h"
#include "loop/fusion.h"
#include "loop/prologue.h"
#include "plan/past_choices.h"
#include "plan/tuner.h"
#include "plan/typical_sizes.h"
#include "support/interruption.h"
#include "support/parallel.h"

namespace temper {
namespace {

class Planner {
 public:
  Planner(Device& device, const PlanOptions& options) : device_(device), options_(options) {
    if (options.past != nullptr) past_.emplace(*options.past);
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

    std::optional<MemoryFitter> fitter;
    if (options_.memory_limit) fitter.emplace(*options_.memory_limit, fused, context_, device_.location());
    collect_tasks(fused, input_sizes(fused, plan_.typical));
    for_each_task("surveying", [&](int i) {
      tasks_[i].choices = gather_choices(device_, tasks_[i].problem, context_, options_.tactics);
    });
    if (past_) {
      prefer_past_choices();
    } else {
      tune(tasks_, device_, context_, options_);
    }
    if (fitter) {
      const auto task_of = [&](const Node& node) { return task_of_step_.at(node.op.as<Step>()); };
      plan_.footprint =
          std::make_shared<const Footprint>(fitter->fit(tasks_, task_of, [&] { report("fitting", 0, 1); }));
    }
    choose();
    plan_.graph = with_choices(std::move(fused));
    return std::move(plan_);
  }

 private:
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
        const auto [entry, is_new] = task_of_key_.emplace(problem_key(graph, node), count_of(tasks_));
        if (is_new) add_task(graph, node, entry->first, sizes);
        ++tasks_[entry->second].step_count;
        task_of_step_[step] = entry->second;
        continue;
      }
      node.op.read_fields([&](std::string_view, FieldRef field) {
        if (auto* const* subgraph = std::get_if<GraphRef*>(&field)) collect_tasks(***subgraph, sizes);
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
      if (!is_stale[i]) return;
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
        const Choice& choice = chosen_[task_of_step_.at(step)];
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
  std::unordered_map<const Step*, int> task_of_step_;
};

}  // namespace

Plan make_plan(const Graph& graph, Device& device, const PlanOptions& options) {
  return Planner(device, options).run(graph);
}

}  // namespace temper
