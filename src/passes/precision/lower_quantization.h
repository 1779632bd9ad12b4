// From the quantised GEMMs of a portable graph, which are float GEMMs between `Quantize` and `Dequantize`, to the GEMMs
// of bytes that a kind of device has. This is the first stage of making a plan.
#pragma once

#include <array>
#include <cstdint>

#include "passes/rewrite.h"

namespace temper {

enum class ByteKernels : std::uint8_t {
  kTensorCores,  ///< Either sign, with an even number of channels.
  kCpu,          ///< Unsigned activations by signed weights.
  kNone,
};
inline constexpr std::array kAllByteKernels = {ByteKernels::kTensorCores, ByteKernels::kCpu, ByteKernels::kNone};

/// Whether lowering may change the graph or one of its subgraphs.
bool has_quantization_to_lower(const Graph& graph);

/// Those of all kinds of device.
Rules lowering_rules();

/// GEMMs of bytes share the graph's weights. A GEMM that these kernels do not take stays in the float type that it has.
Graph lower_quantization(Graph graph, ByteKernels kernels, RewriteGate gate = {});

}  // namespace temper
