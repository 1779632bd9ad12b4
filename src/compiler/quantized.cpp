#include "compiler/quantized.h"

#include <algorithm>

#include "passes/grids.h"
#include "passes/patterns.h"
#include "support/log.h"
#include "temper/profiler.h"

namespace temper {

bool is_quantized(const Graph& graph) {
  return std::any_of(graph.nodes.begin(), graph.nodes.end(), [&](const Node& node) {
    if (!is_gemm(node.op)) return node.op.is<Quantize>();
    const DType operand = graph.type(node.inputs[0]).dtype;
    return is_byte_integer(operand) || is_fp8(operand) || is_quantized_gemm(graph, node);
  });
}

void warn_of_missing_instructions(const Graph& portable, Quantization format, const Device& device) {
  const bool is_fp8 = format == Quantization::kFP8;
  if (format == Quantization::kNone || (is_fp8 ? device.has_fp8_units() : device.has_byte_kernels()) ||
      !is_quantized(portable)) {
    return;
  }
  log(LogLevel::kWarning,
      "this device has no {0} instructions: the engine will be smaller, but slower than without {0}",
      is_fp8 ? "FP8" : "INT8");
}

void require_calibrated(const LoadedEngine& engine) {
  if (engine.interface().metadata.contains(kUncalibratedKey) && is_quantized(engine.outline()))
    fail(Code::kInvalidArgument,
         "this INT8 engine was made without calibration, so it can be timed, but its outputs would be wrong\n"
         "note: build it with `temper build --quantize int8 --calibration PATH`, or with trtexec's --calib=CACHE");
}

}  // namespace temper
