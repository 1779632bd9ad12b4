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

}  // namespace

std::unique_ptr<Kernel> compile_primitive(const PrimitiveRequest& request, const Suppress& op) {
  return std::make_unique<SuppressKernel>(request, op);
}

}  // namespace temper::cuda
