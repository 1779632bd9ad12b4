#include "plan/device_graph.h"

#include "passes/paged_caches.h"
#include "passes/precision/lower_quantization.h"

namespace temper {

Graph graph_for_device(Graph portable, const Device& device, RewriteGate gate) {
  ByteKernels kernels = device.location().is_host() ? ByteKernels::kCpu : ByteKernels::kTensorCores;
  if (!device.has_byte_kernels()) kernels = ByteKernels::kNone;
  return lower_quantization(lower_paged_attention(std::move(portable), device.location()), kernels, std::move(gate));
}

}  // namespace temper
