#include "onnxruntime/fused_node.h"

#include <algorithm>

#include "onnxruntime/definition.h"
#include "onnxruntime/engine_cache.h"
#include "onnxruntime/gpu_tensors.h"

namespace temper::ort {
namespace {

// Each holds the weights. More than two are needed only where ranks vary, or sizes cannot be open.
constexpr std::size_t kMostVariants = 4;

bool has_fixed_rank(const Network& network, const std::string& tensor) {
  try {
    network.info(tensor);
    return true;
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kUnsupported) throw;
    return false;
  }
}

}  // namespace

FusedNode::FusedNode(Graph graph, const std::set<std::string>& model_inputs, const Settings& settings,
                     const OrtLogger& logger)
    : OrtNodeComputeInfo{.ort_version_supported = kApiVersion},
      settings_(settings),
      logger_(logger),
      input_count_(graph.inputs.size()),
      graph_(std::move(graph)) {
  CreateState = [](OrtNodeComputeInfo*, OrtNodeComputeContext*, void** state) -> OrtStatus* {
    *state = nullptr;
    return nullptr;
  };
  Compute = [](OrtNodeComputeInfo* self, void*, OrtKernelContext* call) {
    return status_of([&] { static_cast<FusedNode*>(self)->run(call); });
  };
  ReleaseState = [](OrtNodeComputeInfo*, void*) {};

  bool knows_ranks = true;
  bool is_enforced = true;
  for (const std::string& input : graph_->inputs) {
    const std::optional<Shape>& shape = graph_->types.at(input).shape;
    widest_.push_back(shape.value_or(Shape()));
    knows_ranks &= shape.has_value();
    is_enforced &= model_inputs.contains(input);
  }
  if (knows_ranks && try_add_variant(widest_) && is_enforced && !ties_sizes(variants_.front().signature)) {
    graph_.reset();
  } else {
    own_weights(*graph_);
  }
}

void FusedNode::add_variant(const Signature& signature) {
  Definition definition(*graph_);
  for (std::size_t index = 0; index < input_count_; ++index) {
    const std::string& input = graph_->inputs[index];
    definition.add_input(input, graph_->types.at(input).dtype.value(), signature[index]);
  }
  for (const Node& node : graph_->nodes)
    if (std::optional<Error> error = definition.try_add(node)) throw Error(std::move(*error));
  std::vector<Runner::Output> outputs;
  for (const std::string& output : graph_->outputs) {
    const std::string& tensor = definition.tensor(output);
    definition.network().mark_output(tensor);
    outputs.push_back({tensor, has_fixed_rank(definition.network(), tensor)});
  }

  const Engine engine = load_or_build(definition.network(), *graph_, signature, settings_, logger_);
  variants_.push_back({named_as_in(engine, signature), std::make_shared<Runner>(engine, std::move(outputs))});
  if (variants_.size() > kMostVariants) variants_.erase(variants_.begin());
}

bool FusedNode::try_add_variant(const Signature& signature) {
  try {
    add_variant(signature);
    return true;
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kUnsupported && error.code() != ErrorCode::kInvalidModel) throw;
    log(logger_, ORT_LOGGING_LEVEL_INFO, std::string("building for the exact shapes of a run: ") + error.what());
    return false;
  }
}

std::shared_ptr<Runner> FusedNode::runner_for(std::span<const Tensor> inputs) {
  const std::scoped_lock lock(mutex_);
  for (const Variant& variant : variants_)
    if (admits(variant.signature, inputs)) return variant.runner;
  if (!graph_) throw Error(ErrorCode::kInvalidArgument, "the inputs do not have the shapes that the model declares");

  const Signature wider = widened(widest_, inputs);
  const Signature exact = exact_signature(inputs);
  if (wider == exact || !try_add_variant(wider)) add_variant(exact);
  widest_ = wider;
  return variants_.back().runner;
}

void FusedNode::run(OrtKernelContext* call) {
  std::vector<Tensor> inputs;
  inputs.reserve(input_count_);
  for (std::size_t index = 0; index < input_count_; ++index) {
    const OrtValue* value = nullptr;
    check(api().KernelContext_GetInput(call, index, &value));
    inputs.push_back(view_of(value));
  }
  // There is one if another provider of the session uses the same GPU.
  void* stream = nullptr;
  check(api().KernelContext_GetGPUComputeStream(call, &stream));
  if (stream == nullptr) stream = settings_.user_compute_stream;
  runner_for(inputs)->run(inputs, call, stream == nullptr ? per_thread_stream() : stream);
}

}  // namespace temper::ort
