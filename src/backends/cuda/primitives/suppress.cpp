#include <algorithm>

#include "backends/cuda/codegen/scalar_code.h"
#include "backends/cuda/primitives/parameters.cuh"
#include "backends/cuda/primitives/primitives.h"

namespace temper::cuda {
namespace {

std::string definitions_for(const Suppress& op) {
  return text("#define kSideOffset ({})\n#define kThresholdDecay ({})\nconstexpr bool kDropEqual = {};\n",
              float_literal(DType::kF32, op.side_offset), float_literal(DType::kF32, op.threshold_decay),
              op.drop_equal);
}

class SuppressKernel final : public Kernel {
 public:
  SuppressKernel(const PrimitiveRequest& request, const Suppress& op)
      : shape_(request.problem.outputs.at(0).shape),
        limit_(op.limit),
        function_(request.compile("suppress.cuh", definitions_for(op))) {}

  std::unique_ptr<Launch> bind(const Bindings& bindings) const override {
    const int64_t groups = shape_[0].evaluate(bindings);
    const int64_t length = shape_[1].evaluate(bindings);
    const int64_t limit = std::clamp<int64_t>(limit_.evaluate(bindings), 0, length);
    const auto run = [=, this](const Arguments& arguments, Stream& stream) {
      function_.launch(stream, {.grid = {groups}, .block = {kSuppressThreads}},
                       KernelArguments(arguments.inputs[0], arguments.inputs[1], arguments.inputs[2],
                                       arguments.outputs[0], arguments.workspace, length, limit));
    };
    return std::make_unique<SimpleLaunch>(1, checked_mul(groups * limit, kKeptBoxBytes), run);
  }

 private:
  Shape shape_;
  Dim limit_;
  Function function_;
};

class PairsKernel final : public Kernel {
 public:
  PairsKernel(const PrimitiveRequest& request, const Suppress& op)
      : shape_(request.problem.outputs.at(0).shape),
        limit_(op.limit),
        compare_(request.compile("suppress_pairs.cuh", definitions_for(op) + "constexpr bool kCompares = true;\n")),
        settle_(request.compile("suppress_pairs.cuh", definitions_for(op) + "constexpr bool kCompares = false;\n")) {}

  /// It compares pairs that the other kernel would skip, which pays while multiprocessors would be idle.
  static bool suits(const PrimitiveRequest& request, const Suppress& op) {
    constexpr int64_t kPairsForEachProcessor = 1 << 18;
    const Shape& shape = request.problem.outputs.at(0).shape;
    return op.threshold_decay == 1 && provably(less_equal(shape[1], kSuppressThreads)) &&
           (shape[0] * shape[1] * shape[1]).evaluate(request.typical) <=
               request.gpu.info().sm_count * kPairsForEachProcessor;
  }

  std::unique_ptr<Launch> bind(const Bindings& bindings) const override {
    const int64_t groups = shape_[0].evaluate(bindings);
    const auto length = static_cast<int>(shape_[1].evaluate(bindings));
    const auto limit = static_cast<int>(std::clamp<int64_t>(limit_.evaluate(bindings), 0, length));
    const int64_t tiles = ceil_div(length, 32);
    const int64_t tile_pairs = checked_mul(groups, tiles * tiles);
    const auto run = [=, this](const Arguments& arguments, Stream& stream) {
      const KernelArguments values(arguments.inputs[0], arguments.inputs[1], arguments.inputs[2], arguments.outputs[0],
                                   arguments.workspace, length, limit);
      compare_.launch(stream, {.grid = {tile_pairs}, .block = {kPairThreads}}, values);
      settle_.launch(stream, {.grid = {groups}, .block = {tiles * 32}}, values);
    };
    return std::make_unique<SimpleLaunch>(2, checked_mul(tile_pairs, 32 * sizeof(std::uint32_t)), run);
  }

 private:
  Shape shape_;
  Dim limit_;
  Function compare_;
  Function settle_;
};

}  // namespace

std::unique_ptr<Kernel> compile_primitive(const PrimitiveRequest& request, const Suppress& op) {
  if (PairsKernel::suits(request, op)) return std::make_unique<PairsKernel>(request, op);
  return std::make_unique<SuppressKernel>(request, op);
}

}  // namespace temper::cuda
