// `CaptureProbe` on a GPU.
//
// Capturing is no way to find out whether code can be captured: CUDA answers a wait with an error, on which most
// plugins abort, and runs work for the default stream at once, outside the graph. So the first run is an ordinary one
// behind a gate, which shows both. The next two are captured, inspected, compared and launched.
#include <algorithm>
#include <atomic>
#include <bit>
#include <chrono>
#include <optional>
#include <thread>
#include <tuple>

#include "backends/cuda/stream/cuda_stream.h"
#include "support/fail.h"

namespace temper::cuda {
namespace {

using Enqueue = std::function<void(void*)>;

/// Holds a stream back until it is opened, or else for a limited time, so that whatever waits for it goes on.
class Gate {
 public:
  Gate(const Gpu& gpu, CUstream stream) {
    auto share = std::make_unique<Share>(is_closed_);
    gpu.driver().check(gpu.driver().cuLaunchHostFunc(stream, hold, share.get()), "hold a stream back");
    std::ignore = share.release();
  }
  Gate(const Gate&) = delete;
  Gate& operator=(const Gate&) = delete;
  ~Gate() { open(); }

  /// False if its time had run out.
  bool open() { return is_closed_->exchange(false); }

 private:
  using Share = std::shared_ptr<std::atomic<bool>>;

  static void CUDA_CB hold(void* given) {
    // Ample for enqueuing, even from Python. Running out by chance costs only speed.
    constexpr std::chrono::milliseconds kPatience(50);
    const std::unique_ptr<Share> share(static_cast<Share*>(given));
    const auto deadline = std::chrono::steady_clock::now() + kPatience;
    while (**share && std::chrono::steady_clock::now() < deadline) std::this_thread::yield();
    **share = false;
  }

  Share is_closed_ = std::make_shared<std::atomic<bool>>(true);
};

/// Runs the code to the end of its work. Says whether it neither waited for the device nor used the default stream.
bool keeps_to_its_stream(CudaStream& stream, const Enqueue& enqueue) {
  const Gpu& gpu = stream.gpu();
  const auto finish = [&](CUstream which) {
    gpu.driver().check(gpu.driver().cuStreamSynchronize(which), "finish its work");
  };
  finish(stream.native());
  // Work on the default stream waits for the gate, and holds up what the bystander is given later. Nothing else does.
  const Owned<CUstream> gated = make_blocking_stream(gpu);
  const Owned<CUstream> bystander = make_blocking_stream(gpu);
  Event passed(gpu, Event::Timing::kOff);
  Gate gate(gpu, gated.get());
  try {
    enqueue(gated.get());
    passed.record(bystander.get());
    passed.wait();
  } catch (...) {
    gate.open();
    gpu.driver().cuStreamSynchronize(gated.get());
    throw;
  }
  const bool was_closed = gate.open();
  finish(gated.get());
  return was_closed;
}

/// What a graph does, in a form that can be compared.
class GraphContents {
 public:
  GraphContents(const Gpu& gpu, CUgraph graph) : driver_(&gpu.driver()) {
    std::size_t count = 0;
    check(driver_->cuGraphGetNodes(graph, nullptr, &count));
    if (count == 0) {
      objection = "it enqueues nothing on its stream";
      return;
    }
    GraphNodes nodes(count);
    check(driver_->cuGraphGetNodes(graph, nodes.data(), &count));
    for (CUgraphNode node : nodes) add_node(node);
  }

  std::string fingerprint;
  std::string objection;
  /// A copy is made when the graph runs, by when memory that is not pinned, such as a stack, may hold anything.
  bool is_safe_to_launch = true;

 private:
  void check(CUresult result) const { driver_->check(result, "inspect a graph"); }

  template <class... Values>
  void add(const Values&... values) {
    ((fingerprint += text("{},", values)), ...);
  }

  void add_node(CUgraphNode node) {
    CUgraphNodeType type = CU_GRAPH_NODE_TYPE_EMPTY;
    check(driver_->cuGraphNodeGetType(node, &type));
    add(static_cast<int>(type));
    if (type == CU_GRAPH_NODE_TYPE_KERNEL) return add_kernel(node);
    if (type == CU_GRAPH_NODE_TYPE_MEMCPY) return add_copy(node);
    if (type == CU_GRAPH_NODE_TYPE_MEMSET) return add_fill(node);
    if (type == CU_GRAPH_NODE_TYPE_MEM_ALLOC || type == CU_GRAPH_NODE_TYPE_MEM_FREE) {
      objection = "it allocates memory";
    } else if (type != CU_GRAPH_NODE_TYPE_EMPTY) {
      objection = "it enqueues more than kernels, copies and fills";
    }
  }

  void add_kernel(CUgraphNode node) {
    CUDA_KERNEL_NODE_PARAMS kernel{};
    check(driver_->cuGraphKernelNodeGetParams(node, &kernel));
    add(static_cast<const void*>(kernel.func), kernel.gridDimX, kernel.gridDimY, kernel.gridDimZ, kernel.blockDimX,
        kernel.blockDimY, kernel.blockDimZ, kernel.sharedMemBytes);
    // The arguments are a list of addresses, or else one buffer among the extra options.
    const char* buffer = nullptr;
    for (void** option = kernel.extra; option != nullptr && *option != CU_LAUNCH_PARAM_END; option += 2)
      if (*option == CU_LAUNCH_PARAM_BUFFER_POINTER) buffer = static_cast<const char*>(option[1]);
    if (kernel.kernelParams == nullptr && buffer == nullptr) return;
    std::size_t offset_bytes = 0;
    std::size_t size_bytes = 0;
    for (std::size_t i = 0; driver_->cuFuncGetParamInfo(kernel.func, i, &offset_bytes, &size_bytes) == CUDA_SUCCESS;
         ++i)
      fingerprint.append(buffer != nullptr ? buffer + offset_bytes : static_cast<const char*>(kernel.kernelParams[i]),
                         size_bytes);
  }

  void add_fill(CUgraphNode node) {
    CUDA_MEMSET_NODE_PARAMS fill{};
    check(driver_->cuGraphMemsetNodeGetParams(node, &fill));
    add(fill.dst, fill.pitch, fill.value, fill.elementSize, fill.width, fill.height);
  }

  void add_copy(CUgraphNode node) {
    CUDA_MEMCPY3D copy{};
    check(driver_->cuGraphMemcpyNodeGetParams(node, &copy));
    add(copy.WidthInBytes, copy.Height, copy.Depth, copy.srcXInBytes, copy.srcY, copy.dstXInBytes, copy.dstY);
    add_end_of_copy(copy.srcMemoryType, copy.srcHost, copy.srcDevice);
    add_end_of_copy(copy.dstMemoryType, copy.dstHost, copy.dstDevice);
  }

  void add_end_of_copy(CUmemorytype said, const void* on_host, CUdeviceptr on_device) {
    const CUdeviceptr address = said == CU_MEMORYTYPE_HOST ? device_address(on_host) : on_device;
    add(address);
    if (said == CU_MEMORYTYPE_DEVICE || said == CU_MEMORYTYPE_ARRAY) return;
    unsigned int type = 0;  // It stays so for memory that the driver does not know.
    CUpointer_attribute which = CU_POINTER_ATTRIBUTE_MEMORY_TYPE;
    void* value = &type;
    check(driver_->cuPointerGetAttributes(1, &which, &value, address));
    if (type == CU_MEMORYTYPE_DEVICE) return;
    objection = "it copies from or to host memory";
    is_safe_to_launch &= type == CU_MEMORYTYPE_HOST;
  }

  const Driver* driver_;
};

class GpuProbe final : public CaptureProbe {
 public:
  explicit GpuProbe(CudaStream& stream) : stream_(stream) {
    if (stream.gpu().driver().cuFuncGetParamInfo == nullptr) objection_ = "that needs a driver for CUDA 12.4 or later";
  }

  void run(const Enqueue& enqueue, std::span<void* const> operands) override {
    const Gpu::Scope scope(stream_.gpu());
    if (has_passed_ || !objection_.empty() || is_capturing(stream_.gpu(), stream_.native()))
      return stream_.lend(enqueue);
    if (!has_passed_gate_) {
      has_passed_gate_ = keeps_to_its_stream(stream_, enqueue);
      if (!has_passed_gate_) objection_ = "it waits for the GPU, or uses the default stream";
    } else if (!first_ || std::ranges::equal(operands, first_operands_)) {
      compare(enqueue, operands);
    } else {
      // The caller may take turns between buffers, or never use those of the first capture again.
      if (++misses_ >= kMostBuffers && std::has_single_bit(misses_)) first_.reset();
      stream_.lend(enqueue);
    }
  }

  bool has_passed() const override { return has_passed_; }
  const std::string& objection() const override { return objection_; }

 private:
  static constexpr std::uint64_t kMostBuffers = 16;

  void compare(const Enqueue& enqueue, std::span<void* const> operands) {
    std::optional<std::string> fingerprint = run_captured(enqueue);
    if (!fingerprint) return stream_.lend(enqueue);
    if (!objection_.empty()) return;
    if (!first_) {
      first_ = std::move(fingerprint);
      first_operands_.assign(operands.begin(), operands.end());
    } else if (fingerprint == first_) {
      has_passed_ = true;
    } else {
      objection_ = "what it enqueues changes from run to run";
    }
  }

  /// Nothing if the work has not been launched.
  std::optional<std::string> run_captured(const Enqueue& enqueue) {
    try {
      const CapturedGraph graph = stream_.capture([&] { enqueue(stream_.native()); });
      GraphContents contents(stream_.gpu(), graph.native());
      objection_ = contents.objection;
      if (!contents.is_safe_to_launch) return std::nullopt;
      graph.launch(stream_.native());
      stream_.note_work();
      return std::move(contents.fingerprint);
    } catch (const Error& error) {
      objection_ = error.what();
      return std::nullopt;
    }
  }

  CudaStream& stream_;
  bool has_passed_gate_ = false;
  bool has_passed_ = false;
  std::string objection_;
  std::optional<std::string> first_;
  std::vector<void*> first_operands_;
  std::uint64_t misses_ = 0;
};

}  // namespace

std::unique_ptr<CaptureProbe> CudaStream::create_probe() { return std::make_unique<GpuProbe>(*this); }

}  // namespace temper::cuda
