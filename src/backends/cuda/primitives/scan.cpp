#include <algorithm>

#include "backends/cuda/codegen/scalar_code.h"
#include "backends/cuda/primitives/parameters.cuh"
#include "backends/cuda/primitives/primitives.h"

namespace temper::cuda {
namespace {

class ScanKernel final : public Kernel {
 public:
  ScanKernel(const PrimitiveRequest& request, const Scan& op)
      : type_(request.problem.inputs.at(0)),
        axis_(op.axis),
        sm_count_(request.gpu.info().sm_count),
        function_(request.compile("scan.cuh", combine_definitions(op.combine, type_.dtype) +
                                                  text("DEVICE Value identity() {{ return {}; }}\n",
                                                       identity_literal(op.combine, wide_dtype(type_.dtype))))) {}

  std::unique_ptr<Launch> bind(const Bindings& bindings) const override {
    const Ints sizes = evaluate(type_.shape, bindings);
    const int64_t length = sizes[axis_];
    const int64_t lines = checked_product(sizes) / length;
    const int64_t inner = checked_product(Ints(sizes.begin() + axis_ + 1, sizes.end()));
    // A thread for each line wins if lines are short, or if they lie side by side and are enough to fill the GPU.
    const bool is_thread_per_line = length <= 16 || (inner >= kWarpThreads && lines >= 16 * length);
    // A block for each line would waste most of every sector of such lines.
    const bool is_by_columns = !is_thread_per_line && inner >= kScanColumns / 2 && 8 * lines >= length;
    const int64_t most_segments = std::clamp<int64_t>(int64_t{4} * sm_count_ / lines, 1, kScanThreads);
    const int64_t segment = round_up(ceil_div(length, most_segments), int64_t{2} * kScanTile);
    const int64_t segments = is_thread_per_line || is_by_columns ? 1 : ceil_div(length, segment);

    const ScanShape shape{.lines = lines, .length = length, .inner = inner, .segment = segment};
    const int block_lines = is_thread_per_line ? kScanThreads : is_by_columns ? kScanColumns : 1;
    const LaunchShape launch{.grid = {ceil_div(lines, block_lines), segments}, .block = {kScanThreads}};
    const auto run = [=, this](const Arguments& arguments, Stream& stream) {
      const auto start = [&](ScanPhase phase) {
        function_.launch(stream, launch,
                         KernelArguments(arguments.inputs[0], arguments.outputs[0], arguments.workspace, shape, phase));
      };
      if (segments > 1) start(ScanPhase::kTotals);
      start(is_thread_per_line ? ScanPhase::kThreadPerLine : is_by_columns ? ScanPhase::kColumns : ScanPhase::kResults);
    };
    return std::make_unique<SimpleLaunch>(segments > 1 ? 2 : 1, segments > 1 ? 8 * lines * segments : 0, run);
  }

 private:
  TensorType type_;
  int axis_;
  int sm_count_;
  Function function_;
};

}  // namespace

std::unique_ptr<Kernel> compile_primitive(const PrimitiveRequest& request, const Scan& op) {
  return std::make_unique<ScanKernel>(request, op);
}

}  // namespace temper::cuda
