// Convolution through cuDNN's graph interface, with the residual, bias and ReLU that its precompiled kernels fuse.
#include <algorithm>
#include <utility>

#include "backends/cuda/libraries/cudnn_api.h"
#include "backends/cuda/libraries/library_tactic.h"
#include "backends/cuda/libraries/library_tactics.h"
#include "support/tensors.h"

namespace temper::cuda {
namespace {

using namespace cudnn;  // NOLINT(google-build-using-namespace)

// Some FFT and Winograd kernels ask for gigabytes, for little gain.
constexpr int64_t kMaxWorkspaceBytes = int64_t{256} << 20;
constexpr int kSuggestionsRead = 24;

DataType data_type(DType dtype) { return dtype == DType::kF32 ? kF32 : dtype == DType::kF16 ? kF16 : kBF16; }

/// The library has no convolution over one axis, so that gets a second of size 1 in front.
Ints two_axes_or_more(Ints spatial, int64_t fill) {
  if (spatial.size() == 1) spatial.insert(spatial.begin(), fill);
  return spatial;
}

/// Builds the library's graph. Its real tensors are numbered from 0, in the order of `operands`.
class ConvGraph {
 public:
  static constexpr int kOutput = -1;

  ConvGraph(const ConvProblem& problem, const LibraryJob& job, const Bindings& bindings)
      : dtype_(problem.x.dtype), output_(evaluate(problem.output, bindings)) {
    const SimpleEpilogue epilogue = job.epilogue.value_or(SimpleEpilogue{});
    output_row_stride_ = job.epilogue ? epilogue.output_row_stride.evaluate(bindings) : output_.back();
    const bool has_relu = epilogue.activation == SimpleEpilogue::Activation::kRelu;
    stages_left_ = 1 + static_cast<int>(epilogue.residual.has_value()) + static_cast<int>(epilogue.bias.has_value()) +
                   static_cast<int>(has_relu);

    Descriptor value = convolve(problem, bindings);
    if (epilogue.residual) value = pointwise(kAdd, value, operand(*epilogue.residual, output_));
    if (epilogue.bias) {
      Ints shape(output_.size(), 1);
      shape.back() = output_.back();
      value = pointwise(kAdd, value, operand(*epilogue.bias, shape));
    }
    if (has_relu) pointwise(kRelu, value, std::nullopt);
  }

  std::vector<Descriptor> operations;
  std::vector<int> operands;  ///< An input of the step, or `kOutput`.

 private:
  /// `shape` is channels-last. The library lists channels second, whatever the strides.
  static Descriptor tensor(int64_t id, DType dtype, const Ints& shape, int64_t row_stride, bool is_virtual) {
    if (checked_product(shape) == 0) fail(Code::kUnsupported, "a tensor is empty");
    Ints sizes = two_axes_or_more({shape.begin() + 1, shape.end() - 1}, 1);
    sizes.insert(sizes.begin(), shape[0]);
    sizes.push_back(row_stride);
    Ints strides = dense_strides(sizes);
    sizes.back() = shape.back();
    for (Ints* list : {&sizes, &strides}) std::rotate(list->begin() + 1, list->end() - 1, list->end());
    return Descriptor(Kind::kTensor)
        .set(kTensorType, Type::kDataType, data_type(dtype))
        .set(kTensorSizes, sizes)
        .set(kTensorStrides, strides)
        .set(kTensorId, {id})
        .set(kTensorAlignment, {kOperandAlignment})
        .set(kTensorIsVirtual, Type::kBool, is_virtual)
        .finalise();
  }

  Descriptor operand(int source, const Ints& shape) {
    operands.push_back(source);
    return tensor(std::ssize(operands) - 1, dtype_, shape, source == kOutput ? output_row_stride_ : shape.back(),
                  false);
  }

  Descriptor next_result() {
    constexpr int64_t kFirstVirtualId = 100;
    if (--stages_left_ == 0) return operand(kOutput, output_);
    return tensor(kFirstVirtualId + stages_left_, DType::kF32, output_, output_.back(), true);
  }

  Descriptor convolve(const ConvProblem& problem, const Bindings& bindings) {
    const Window& window = problem.window;
    const Ints strides = two_axes_or_more(window.strides, 1);
    const Ints before = two_axes_or_more(evaluate(window.pads_before, bindings), 0);
    const Ints after = two_axes_or_more(evaluate(window.pads_after, bindings), 0);
    const Descriptor settings = Descriptor(Kind::kConvolution)
                                    .set(kConvolutionPrecision, Type::kDataType, kF32)
                                    .set(kConvolutionMode, Type::kConvolutionMode, kCrossCorrelation)
                                    .set(kSpatialRank, {std::ssize(strides)})
                                    .set(kPadsBefore, before)
                                    .set(kPadsAfter, after)
                                    .set(kDilations, two_axes_or_more(window.dilations, 1))
                                    .set(kStrides, strides)
                                    .finalise();
    const Descriptor x = operand(problem.x.input, evaluate(problem.x.shape, bindings));
    const Descriptor w = operand(problem.w.input, evaluate(problem.w.shape, bindings));
    Descriptor y = next_result();
    operations.push_back(Descriptor(Kind::kConvolutionOperation)
                             .set_parts(kConvolutionX, {x})
                             .set_parts(kConvolutionW, {w})
                             .set_parts(kConvolutionY, {y})
                             .set_parts(kConvolutionSettings, {settings})
                             .set(kConvolutionAlpha, Type::kFloat, 1.0F)
                             .set(kConvolutionBeta, Type::kFloat, 0.0F)
                             .finalise());
    return y;
  }

  Descriptor pointwise(PointwiseMode mode, const Descriptor& x, const std::optional<Descriptor>& other) {
    const Descriptor settings = Descriptor(Kind::kPointwise)
                                    .set(kPointwiseMode, Type::kPointwiseMode, mode)
                                    .set(kPointwisePrecision, Type::kDataType, kF32)
                                    .finalise();
    Descriptor y = next_result();
    Descriptor operation(Kind::kPointwiseOperation);
    operation.set_parts(kPointwiseSettings, {settings}).set_parts(kPointwiseX, {x}).set_parts(kPointwiseY, {y});
    if (other) operation.set_parts(kPointwiseB, {*other});
    operations.push_back(operation.finalise());
    return y;
  }

  DType dtype_;
  Ints output_;
  int64_t output_row_stride_ = 0;
  int stages_left_ = 0;
};

/// Results must be deterministic, f32 must not use TF32 unless that is allowed, and binding a shape must compile
/// nothing.
bool is_acceptable(const Descriptor& config, bool must_keep_f32) {
  const Descriptor engine = config.get_parts(kConfigEngine, Kind::kEngine, 1).at(0);
  for (const int note : engine.get_notes(kEngineNumericalNotes, Type::kNumericalNote))
    if (note == kNondeterministic || note == kDownConvertsInputs || note == kReducedPrecisionSums ||
        (must_keep_f32 && note == kTensorCore))
      return false;
  const std::vector<int> behaviour = engine.get_notes(kEngineBehaviourNotes, Type::kBehaviourNote);
  return std::find(behaviour.begin(), behaviour.end(), kCompilesAtRunTime) == behaviour.end();
}

Descriptor choose_plan(Handle& handle, const std::vector<Descriptor>& operations, const LibraryJob& job) {
  const std::lock_guard lock(handle.mutex);
  const Descriptor graph = Descriptor(Kind::kGraph)
                               .set_parts(kGraphOperations, operations)
                               .set(kGraphHandle, Type::kHandle, handle.raw)
                               .finalise();
  int usable = 0;
  for (const HeuristicsMode mode : {kModeA, kFallback}) {
    const Descriptor heuristics = Descriptor(Kind::kHeuristics)
                                      .set_parts(kHeuristicsGraph, {graph})
                                      .set(kHeuristicsMode, Type::kHeuristicsMode, mode)
                                      .finalise();
    for (const Descriptor& config : heuristics.get_parts(kHeuristicsResults, Kind::kEngineConfig, kSuggestionsRead)) {
      try {
        if (!is_acceptable(config, job.output_type == DType::kF32 && !job.allow_tf32)) continue;
        Descriptor plan = Descriptor(Kind::kPlan)
                              .set_parts(kPlanConfig, {config})
                              .set(kPlanHandle, Type::kHandle, handle.raw)
                              .finalise();
        if (plan.get_int(kPlanWorkspaceBytes) <= kMaxWorkspaceBytes && usable++ == job.rank) return plan;
      } catch (const Error& error) {
        if (error.code() != Code::kUnsupported) throw;
      }
    }
  }
  fail(Code::kUnsupported, "cuDNN suggests only {} usable kernels", usable);
}

class CudnnLaunch final : public Launch {
 public:
  CudnnLaunch(Handle& handle, const ConvGraph& graph, const LibraryJob& job)
      : handle_(handle),
        operands_(graph.operands),
        plan_(choose_plan(handle, graph.operations, job)),
        workspace_bytes_(plan_.get_int(kPlanWorkspaceBytes)),
        addresses_(operands_.size() + 1) {}

  int64_t workspace_bytes() const override { return workspace_bytes_; }

  void run(const Arguments& arguments, Stream& stream) override {
    const auto update = [&](size_t i, void* address) {
      if (std::exchange(addresses_[i], address) != address) pack_.reset();
    };
    for (size_t i = 0; i < operands_.size(); ++i)
      update(i, operands_[i] == ConvGraph::kOutput ? arguments.outputs[0] : arguments.inputs[operands_[i]]);
    update(operands_.size(), arguments.workspace);
    if (!pack_) {
      const Axes ids = axis_range(0, count_of(operands_));
      pack_ = Descriptor(Kind::kVariantPack)
                  .set(kPackPointers, Type::kPointer, std::ssize(ids), static_cast<const void*>(addresses_.data()))
                  .set(kPackIds, Ints(ids.begin(), ids.end()))
                  .set(kPackWorkspace, Type::kPointer, arguments.workspace)
                  .finalise();
    }
    handle_.execute(plan_, *pack_, native_stream(stream));
  }

 private:
  Handle& handle_;
  std::vector<int> operands_;
  Descriptor plan_;
  int64_t workspace_bytes_;
  std::vector<void*> addresses_;  // Of the operands, then the workspace.
  std::optional<Descriptor> pack_;
};

class CudnnTactic final : public LibraryTactic {
 public:
  using LibraryTactic::LibraryTactic;
  std::string_view name() const override { return "cudnn"; }

 private:
  const Epilogue* epilogue_of(const Problem& problem) const override {
    const auto* conv = problem.as<ConvProblem>();
    return conv != nullptr ? &conv->epilogue : nullptr;
  }

  DType operand_type(const Problem& problem) const override { return problem.as<ConvProblem>()->x.dtype; }

  std::string objection(const Problem& problem) const override {
    const ConvProblem& conv = *problem.as<ConvProblem>();
    const DType dtype = conv.x.dtype;
    if (dtype != DType::kF32 && dtype != DType::kF16 && dtype != DType::kBF16)
      return text("it is not used for {}", dtype);
    if (conv.is_transposed) return "it is not used for transposed convolutions";
    if (!conv.x.is_dense()) return "the image is a slice of a wider one";
    if (conv.window.rank() < 1 || conv.window.rank() > 3) return "it takes one to three spatial axes";
    for (const std::vector<Dim>* pads : {&conv.window.pads_before, &conv.window.pads_after})
      for (const Dim& pad : *pads)
        if (!provably(less_equal(0, pad))) return "the padding may be negative";
    return conv.x.offset == 0 && conv.w.offset == 0 ? "" : "an operand starts inside another tensor";
  }

  bool can_store_f32() const override { return false; }

  bool can_fuse(const Problem& /*problem*/, const SimpleEpilogue& epilogue) const override {
    return epilogue.activation == SimpleEpilogue::Activation::kNone ||
           epilogue.activation == SimpleEpilogue::Activation::kRelu;
  }

  std::unique_ptr<Launch> bind(const Problem& problem, const LibraryJob& job, const Bindings& bindings) const override {
    Handle& handle = Handle::of(gpu());
    return std::make_unique<CudnnLaunch>(handle, ConvGraph(*problem.as<ConvProblem>(), job, bindings), job);
  }
};

}  // namespace

std::unique_ptr<Tactic> make_cudnn_tactic(const Gpu& gpu) {
  return std::make_unique<CudnnTactic>(gpu, LibraryId::kCudnn);
}

}  // namespace temper::cuda
