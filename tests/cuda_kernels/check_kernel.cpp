#include "cuda_kernels/check_kernel.h"

#include <gmock/gmock.h>

#include <algorithm>

#include "backends/cuda/cuda_device.h"
#include "backends/cuda/gpu.h"
#include "backends/region_tactic.h"
#include "ir/text.h"
#include "loop/fusion.h"
#include "plan/planner.h"
#include "plan/regions.h"
#include "runtime/session.h"
#include "support/tensors.h"

namespace temper::testing {
namespace {

constexpr int kHopper = 90;
const std::vector<std::string> kWeights = {"w", "bias", "w2", "bias2", "w3", "bias3"};

/// Proposes the given configurations wherever another tactic proposes any.
class PinnedTactic final : public RegionTactic {
 public:
  PinnedTactic(const Tactic& inner, std::vector<std::string> configs) : inner_(inner), configs_(std::move(configs)) {}

  std::string_view name() const override { return inner_.name(); }
  bool may_take(std::span<const Problem* const> steps) const override {
    const auto* for_regions = dynamic_cast<const RegionTactic*>(&inner_);
    return for_regions != nullptr && for_regions->may_take(steps);
  }
  Proposal propose(const Problem& problem, const TacticContext& context) const override {
    Proposal proposal = inner_.propose(problem, context);
    if (!proposal.candidates.empty() && !configs_.empty()) {
      proposal.candidates.clear();
      for (const std::string& config : configs_) proposal.candidates.push_back({config});
    }
    for (Candidate& candidate : proposal.candidates) candidate.estimate_us /= 1000;
    return proposal;
  }
  std::unique_ptr<Kernel> compile(const Problem& problem, std::string_view config, const TacticContext& context,
                                  CodeCache& code) const override {
    return inner_.compile(problem, config, context, code);
  }

 private:
  const Tactic& inner_;
  std::vector<std::string> configs_;
};

/// A device that has only the loop tactic and the one under test, which it prefers.
class PinnedDevice final : public Device {
 public:
  PinnedDevice(std::shared_ptr<Device> inner, std::string_view tactic, const std::vector<std::string>& configs)
      : inner_(std::move(inner)) {
    for (const Tactic* known : inner_->tactics()) {
      if (known->name() == kLoopTactic) tactics_.push_back(known);
      if (known->name() == tactic) tactics_.push_back(&pinned_.emplace(*known, configs));
    }
  }

  Location location() const override { return inner_->location(); }
  std::string name() const override { return inner_->name(); }
  std::string fingerprint() const override { return inner_->fingerprint(); }
  Memory allocate(int64_t size_bytes) override { return inner_->allocate(size_bytes); }
  std::unique_ptr<Stream> create_stream() override { return inner_->create_stream(); }
  std::span<const Tactic* const> tactics() const override { return tactics_; }
  bool has_attention_kernel(const Attention& op, const Types& inputs) const override {
    return inner_->has_attention_kernel(op, inputs);
  }
  bool reads_channel_slices() const override { return inner_->reads_channel_slices(); }

 private:
  std::shared_ptr<Device> inner_;
  std::optional<PinnedTactic> pinned_;
  std::vector<const Tactic*> tactics_;
};

int oldest_architecture(std::string_view tactic, DType dtype) {
  if (tactic == "depthwise_conv") return 0;
  const bool has_turing_form = tactic == "warp_gemm" || tactic == "stem_conv" || tactic == "flash_attention";
  return has_turing_form && dtype != DType::kF32 && dtype != DType::kBF16 ? 75 : 80;
}

/// The GPU, if it can run the tactic on the type of the graph's first input.
std::shared_ptr<Device> gpu_for(std::string_view tactic, const Graph& graph, bool needs_clusters = false) {
  static const std::vector<cuda::GpuInfo> gpus = has_nvidia_hardware() ? describe_cuda().gpus : decltype(gpus){};
  if (gpus.empty()) return nullptr;
  const int architecture = gpus[0].architecture;
  const int oldest = needs_clusters ? kHopper : oldest_architecture(tactic, graph.input_types().at(0).dtype);
  if (tactic.starts_with("hopper_") ? architecture != kHopper : architecture < oldest) return nullptr;
  static const std::shared_ptr<Device> device = open_cuda_device(0);
  return device;
}

bool uses(const Plan& plan, std::string_view tactic) {
  return std::any_of(plan.graph.nodes.begin(), plan.graph.nodes.end(),
                     [&](const Node& node) { return node.op.is<Step>() && node.op.as<Step>()->tactic == tactic; });
}

void expect_planned(std::string_view tactic, const KernelCase& options, int architecture) {
  SCOPED_TRACE(text("sm_{} {}: {}", architecture, join(options.configs, " "), options.graph));
  PinnedDevice device(open_cuda_target(architecture), tactic, options.configs);
  const Plan plan =
      make_plan(with_weights(parse_graph(options.graph), kWeights), device,
                {.allow_tf32 = options.allow_tf32, .typical = options.sizes.at(0), .tuning_budget_seconds = 0});
  EXPECT_TRUE(uses(plan, tactic));
}

}  // namespace

void check_kernel(std::string_view tactic, const KernelCase& options) {
  if (const std::shared_ptr<Device> gpu = gpu_for(tactic, parse_graph(options.graph), options.needs_clusters)) {
    expect_tactic_matches_reference(std::make_shared<PinnedDevice>(gpu, tactic, options.configs), tactic, options.graph,
                                    {.sizes = options.sizes,
                                     .weights = kWeights,
                                     .inputs = options.inputs,
                                     .tolerance = options.tolerance,
                                     .allow_tf32 = options.allow_tf32},
                                    options.configs.empty() ? 3 : count_of(options.configs));
    return;
  }
  if (cuda::requested_run_as() != 0) GTEST_SKIP() << "that GPU does not get this kernel";
  if (options.configs.empty()) expect_planned(tactic, options, kHopper);
  for (const std::string& config : options.configs) {
    expect_planned(
        tactic, {.graph = options.graph, .configs = {config}, .sizes = options.sizes, .allow_tf32 = options.allow_tf32},
        kHopper);
  }
  GTEST_SKIP() << "compiled, but there is no GPU to run it on";
}

std::optional<Tensor> run_kernel(std::string_view tactic, const Graph& graph, const Tensors& inputs, bool allow_tf32,
                                 const std::optional<OverflowPolicy>& overflow) {
  const std::shared_ptr<Device> gpu = gpu_for(tactic, graph);
  if (!gpu) return std::nullopt;
  const auto device = std::make_shared<PinnedDevice>(gpu, tactic, std::vector<std::string>());
  const auto plan = std::make_shared<Plan>(
      make_plan(graph, *device, {.allow_tf32 = allow_tf32, .tuning_budget_seconds = 0, .overflow = overflow}));
  EXPECT_TRUE(uses(*plan, tactic));
  std::vector<std::optional<Tensor>> outputs(graph.outputs.size());
  Session(std::make_shared<Executable>(plan, device, MissingTactic::kFail)).run(inputs, outputs);
  return outputs[0];
}

void expect_overflow_reported(std::string_view tactic, std::string_view graph_text) {
  const Graph graph = with_weights(parse_graph(graph_text), kWeights);
  const auto run = [&](double magnitude) {
    const Tensor x = random_tensor(DType::kF16, evaluate(graph.input_types()[0].shape, {}), 1, -magnitude, magnitude);
    return run_kernel(tactic, graph, {x}, false, OverflowPolicy{});
  };
  if (!run(0.001)) GTEST_SKIP() << "there is no GPU to run it on";
  EXPECT_THAT([&] { run(60'000); }, ::testing::ThrowsMessage<Error>(::testing::HasSubstr("overflows fp16")));
}

void expect_compiles(std::string_view tactic, std::string_view graph, const std::vector<int>& architectures) {
  for (const int architecture : architectures) expect_planned(tactic, {std::string(graph)}, architecture);
}

std::string objection(std::string_view tactic, std::string_view graph, int architecture) {
  const Graph steps = fuse(with_weights(parse_graph(graph), kWeights), {[](const auto&, const auto&) { return true; }});
  const std::shared_ptr<Device> device = open_cuda_target(architecture);
  std::string reasons;
  std::vector<Node> nodes(steps.nodes.begin(), steps.nodes.end());
  for (const RegionSite& site : find_region_sites(steps, [](const auto& /*parts*/) { return true; }))
    nodes.push_back(site.region);
  for (const Node& node : nodes) {
    for (const Tactic* known : device->tactics()) {
      if (!node.op.is<Step>() || known->name() != tactic) continue;
      if (is_region(*node.op.as<Step>()) && dynamic_cast<const RegionTactic*>(known) == nullptr) continue;
      reasons += known->propose(describe_step(steps, node), {Bindings{}}).declined_because;
    }
  }
  return reasons;
}

std::string Convolution::graph() const {
  const std::vector<int> ones(std::ranges::count(kernel, ',') + 2, 1);
  return text(
      "x: {0}[{1},{2}]; w: {0}[{3},{4},{5}]; bias: {0}[{6},{3}]; return max(add({9}(x, w, {7}, groups={8}), bias), 0)",
      dtype, image, channels, columns, kernel, channels / groups, join(ones, ","), window, groups, op);
}

std::string linear_graph(std::string_view rows, int columns, int depth, std::string_view dtype) {
  return text(
      "x: {0}[{1},{3}]; w: {0}[{2},{3}]; bias: {0}[1,{2}]; r: {0}[{1},{2}]; return gelu(add(add(matmul(x, w), bias), "
      "r))",
      dtype, rows, columns, depth);
}

}  // namespace temper::testing
