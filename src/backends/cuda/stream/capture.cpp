#include "backends/cuda/stream/capture.h"

#include <algorithm>

#include "support/fail.h"

namespace temper::cuda {
namespace {

struct CaptureState {
  CUgraph graph = nullptr;
  std::span<const CUgraphNode> frontier;  // Valid until the next call on the stream.
};

CaptureState capture_state(const Gpu& gpu, CUstream stream) {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  CUgraph graph = nullptr;
  const CUgraphNode* nodes = nullptr;
  const CUgraphEdgeData* edges = nullptr;
  std::size_t count = 0;
  gpu.driver().check(gpu.driver().cuStreamGetCaptureInfo(stream, &status, nullptr, &graph, &nodes, &edges, &count),
                     "inspect a stream");
  if (status != CU_STREAM_CAPTURE_STATUS_ACTIVE) return {};
  return {graph, {nodes, count}};
}

}  // namespace

bool is_capturing(const Gpu& gpu, CUstream stream) {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  gpu.driver().check(gpu.driver().cuStreamIsCapturing(stream, &status), "use the stream");
  return status != CU_STREAM_CAPTURE_STATUS_NONE;
}

bool can_shape_captures(const Gpu& gpu) { return gpu.driver().cuStreamGetCaptureInfo != nullptr; }

GraphNodes capture_frontier(const Gpu& gpu, CUstream stream) {
  const auto frontier = capture_state(gpu, stream).frontier;
  return {frontier.begin(), frontier.end()};
}

void set_capture_frontier(const Gpu& gpu, CUstream stream, GraphNodes nodes) {
  gpu.driver().check(gpu.driver().cuStreamUpdateCaptureDependencies(stream, nodes.data(), nullptr, nodes.size(),
                                                                    CU_STREAM_SET_CAPTURE_DEPENDENCIES),
                     "order the nodes of a graph");
}

bool may_launch_early(const Gpu& gpu, CUstream stream) {
  if (gpu.info().architecture < 90 || !can_shape_captures(gpu)) return false;
  // In a graph, such an edge can only come from a kernel.
  const auto frontier = capture_state(gpu, stream).frontier;
  return std::all_of(frontier.begin(), frontier.end(), [&](CUgraphNode node) {
    CUgraphNodeType type = CU_GRAPH_NODE_TYPE_EMPTY;
    return gpu.driver().cuGraphNodeGetType(node, &type) == CUDA_SUCCESS && type == CU_GRAPH_NODE_TYPE_KERNEL;
  });
}

CapturedGraph::CapturedGraph(const Gpu& gpu, CUstream stream, const std::function<void()>& enqueue) {
  const Driver& driver = gpu.driver();
  const auto end_capture = [&] {
    CUgraph graph = nullptr;
    const CUresult result = driver.cuStreamEndCapture(stream, &graph);
    graph_ = own(gpu, graph, driver.cuGraphDestroy);
    return result;
  };
  // Relaxed, so that other threads of the process may use CUDA as they please meanwhile.
  driver.check(driver.cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED), "start to capture a graph");
  try {
    enqueue();
  } catch (...) {
    end_capture();
    throw;
  }
  driver.check(end_capture(), "capture a graph");
  CUgraphExec executable = nullptr;
  driver.check(driver.cuGraphInstantiateWithFlags(&executable, graph_.get(), 0), "instantiate a graph");
  executable_ = own(gpu, executable, driver.cuGraphExecDestroy);
}

void CapturedGraph::launch(CUstream stream) const {
  gpu().driver().check(gpu().driver().cuGraphLaunch(executable_.get(), stream), "launch a graph");
}

void CapturedGraph::embed_in(CUstream stream) const {
  if (!can_shape_captures(gpu())) {
    fail(Code::kUnsupported, "capturing a context that has run before needs a driver for CUDA 12.3 or later");
  }
  const Driver& driver = gpu().driver();
  const auto [outer, frontier] = capture_state(gpu(), stream);
  CUgraphNode node = nullptr;
  driver.check(driver.cuGraphAddChildGraphNode(&node, outer, frontier.data(), frontier.size(), graph_.get()),
               "add a run to the graph that is being captured");
  set_capture_frontier(gpu(), stream, {node});
}

}  // namespace temper::cuda
