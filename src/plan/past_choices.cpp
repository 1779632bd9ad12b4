#include "plan/past_choices.h"

#include "ir/ops/partial_concat.h"
#include "ir/rebuild.h"
#include "loop/domain.h"
#include "loop/fusion.h"
#include "loop/prologue.h"
#include "loop/region.h"
#include "passes/paged_caches.h"
#include "passes/precision/lower_quantization.h"
#include "plan/choices.h"
#include "plan/device_graph.h"
#include "plan/regions.h"
#include "support/hash.h"

namespace temper {
namespace {

std::uint64_t core_key(const Op& op, const Types& inputs) { return hash_text(join(inputs, ";"), op.hash()); }

/// Of the GEMM or attention that the step is built around.
std::optional<std::uint64_t> core_key(const Step& step) {
  for (const Node& node : step.body->nodes) {
    if (!loop::is_gemm(node.op) && !node.op.is<Attention>()) continue;
    Types inputs;
    for (const ValueId input : node.inputs) inputs.push_back(step.body->type(input));
    return core_key(node.op, inputs);
  }
  return std::nullopt;
}

}  // namespace

PastChoices::PastChoices(const Plan& plan) : plan_(&plan) { collect(plan.graph); }

void PastChoices::note_convs(const Graph& body) {
  for (const Node& node : body.nodes) {
    if (const auto* part = node.op.as<Step>()) note_convs(*part->body);
    const bool is_transposed = node.op.is<ConvTranspose>();
    has_transposed_conv_ |= is_transposed;
    has_channel_slices_ |= (is_transposed || node.op.is<Conv>()) && body.producer(node.inputs[0]) != nullptr;
  }
}

void PastChoices::collect(const Graph& graph) {
  for (const Node& node : graph.nodes) {
    if (const auto* step = node.op.as<Step>()) {
      note_convs(*step->body);
      has_regions_ |= is_region(*step);
      by_problem_.emplace(problem_key(graph, node), step);
      if (const std::optional<std::uint64_t> key = core_key(*step)) by_core_.emplace(*key, step);
      continue;
    }
    has_channel_slices_ |= node.op.is<PartialConcat>();
    node.op.read_fields([&](std::string_view, FieldRef field) {
      if (auto* const* subgraph = std::get_if<GraphRef*>(&field)) collect(***subgraph);
    });
  }
}

const Step* PastChoices::closest(std::uint64_t key, const Step& step) const {
  if (by_problem_.contains(key)) return by_problem_.at(key);
  const std::optional<std::uint64_t> core = core_key(step);
  return core && by_core_.contains(*core) ? by_core_.at(*core) : nullptr;
}

Graph PastChoices::with_choices(Graph graph, bool& is_whole) const {
  if (has_regions_) {
    const std::vector<RegionSite> sites = find_region_sites(graph, [](const auto& /*steps*/) { return true; });
    std::vector<double> gains;
    for (const RegionSite& site : sites)
      gains.push_back(by_problem_.contains(problem_key(graph, site.region)) ? count_of(site.parts) - 1 : 0);
    graph = with_regions(graph, sites, gains);
  }
  for (Node& node : graph.nodes) {
    const auto* step = node.op.as<Step>();
    if (step == nullptr) {
      node.op = with_subgraphs(node.op, [&](const Graph& subgraph) { return with_choices(subgraph, is_whole); });
    } else if (const auto past = by_problem_.find(problem_key(graph, node)); past != by_problem_.end()) {
      node.op = Step{step->body, step->output_strides, past->second->tactic, past->second->config};
    } else {
      is_whole = false;
    }
  }
  return graph;
}

std::optional<Plan> PastChoices::carry_over(const Graph& portable,
                                            const std::optional<OverflowPolicy>& overflow) const {
  const auto was_kept = [&](const Attention& op, const Types& inputs) {
    return by_core_.contains(core_key(op, inputs));
  };
  const bool is_for_gpu = plan_->device_fingerprint.starts_with("cuda");
  const FusionOptions options{
      was_kept, overflow, has_transposed_conv_, has_channel_slices_, has_transposed_conv_ && is_for_gpu, !is_for_gpu};
  const Graph lowered = lower_paged_attention(is_for_gpu ? expand_dfts(portable) : portable,
                                              is_for_gpu ? Location{Location::Kind::kCuda} : Location());
  // The plan's device need not be here to say which kernels it has, but only the right ones give the plan's steps.
  for (const ByteKernels kernels : kAllByteKernels) {
    const auto was_joint = [&](const Graph& graph, const Node& step) {
      return by_problem_.contains(problem_key(graph, step));
    };
    const Graph whole = lower_quantization(lowered, kernels);
    const Graph skipping = with_padding_skipped(whole, plan_->device_fingerprint, plan_->typical);
    for (const Graph* graph : {&skipping, &whole}) {
      bool is_whole = true;
      Plan plan = *plan_;
      plan.graph = with_choices(loop::with_prologues(fuse(*graph, options), was_joint), is_whole);
      if (is_whole) return plan;
      if (skipping.nodes.size() == whole.nodes.size()) break;
    }
    if (!has_quantization_to_lower(portable)) break;
  }
  return std::nullopt;
}

}  // namespace temper
