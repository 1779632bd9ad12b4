#include "compiler/quantized.h"

#include <algorithm>

#include "passes/patterns.h"
#include "temper/profiler.h"

namespace temper {

bool is_quantized(const Graph& graph) {
  return std::any_of(graph.nodes.begin(), graph.nodes.end(), [&](const Node& node) {
    if (!is_gemm(node.op)) return node.op.is<Quantize>();
    const DType operand = graph.type(node.inputs[0]).dtype;
    return is_byte_integer(operand) || is_fp8(operand);
  });
}

void require_calibrated(const LoadedEngine& engine) {
  if (engine.interface().metadata.contains(kUncalibratedKey) && is_quantized(engine.outline()))
    fail(Code::kInvalidArgument,
         "this INT8 engine was made without calibration, so it can be timed, but its outputs would be wrong\n"
         "note: build it with `temper build --quantize int8 --calibration PATH`, or with trtexec's --calib=CACHE");
}

}  // namespace temper
