#include "fake_gpu/fake_gpu.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <chrono>
#include <cstring>
#include <optional>
#include <utility>

#include "backends/cuda/driver/nvrtc.h"
#include "fake_gpu/host_kernel.h"
#include "fake_gpu/platform.h"
#include "support/hash.h"
#include "support/integers.h"

// The driver's headers leave these types for the driver to define.
struct CUctx_st {};
struct CUevent_st {
  std::chrono::steady_clock::time_point time;
};
struct CUmod_st {
  const temper::testing::HostKernel* kernel;
};
struct CUgraphNode_st {
  CUgraphNodeType type;
  std::function<void()> work;
  std::vector<CUgraphNode> after;
  CUDA_MEMCPY3D copy{};
  CUDA_MEMSET_NODE_PARAMS fill{};
};
struct CUgraph_st {
  std::vector<std::shared_ptr<CUgraphNode_st>> nodes;
};
struct CUgraphExec_st : CUgraph_st {};
struct CUstream_st {
  CUgraph capture = nullptr;
  std::vector<CUgraphNode> frontier;
  bool is_blocking = false;
};

namespace temper::testing {
namespace {

CUctx_st primary_context;
std::atomic<int> object_count;
std::atomic<int64_t> transferred_bytes;
thread_local int contexts_pushed = 0;

// Work that needs the context to be current.
template <class Work>
CUresult in_context(Work work) {
  if (contexts_pushed == 0) return CUDA_ERROR_INVALID_CONTEXT;
  work();
  return CUDA_SUCCESS;
}

template <class T, class Value>
CUresult answer(T* place, Value value) {
  *place = static_cast<T>(value);
  return CUDA_SUCCESS;
}

template <class T>
CUresult create(T** handle, T value = {}) {
  return in_context([&] {
    *handle = new T(std::move(value));
    ++object_count;
  });
}

template <class T>
CUresult destroy(T* handle) {
  if (contexts_pushed == 0) {
    // It stays the driver's, so it is counted as alive, and is no leak of the host's.
    static auto* const refused = new std::vector<const void*>;
    refused->push_back(handle);
  }
  return in_context([&] {
    delete handle;
    --object_count;
  });
}

CUstream_st& stream_of(CUstream handle) {
  static CUstream_st default_stream;
  return handle != nullptr ? *handle : default_stream;
}

// All other work is done at once, but a host function only runs when something would have to wait for it.
struct HostFunction {
  CUstream stream;
  CUhostFn function;
  void* data;
};
thread_local std::optional<HostFunction> pending_function;

void wait_for_host_function(CUstream stream) {
  if (!pending_function ||
      (stream != pending_function->stream && (stream != nullptr || !pending_function->stream->is_blocking)))
    return;
  const HostFunction call = *std::exchange(pending_function, std::nullopt);
  call.function(call.data);
}

CUresult unless_capturing(CUstream stream) {
  return stream_of(stream).capture != nullptr ? CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED : in_context([] {});
}

CUgraphNode add_node(CUgraph graph, CUgraphNode_st node) {
  return graph->nodes.emplace_back(std::make_shared<CUgraphNode_st>(std::move(node))).get();
}

CUresult enqueue(CUstream handle, CUgraphNodeType type, std::function<void()> work) {
  if (handle == nullptr) wait_for_host_function(handle);
  CUstream_st& stream = stream_of(handle);
  if (stream.capture == nullptr) return in_context(work);
  return in_context(
      [&] { stream.frontier.assign(1, add_node(stream.capture, {type, std::move(work), stream.frontier})); });
}

// Always the latest node that is ready.
void run_graph(const CUgraph_st& graph) {
  std::vector<CUgraphNode> waiting;
  for (const auto& node : graph.nodes) waiting.push_back(node.get());
  while (!waiting.empty()) {
    CUgraphNode next = *std::find_if(waiting.rbegin(), waiting.rend(), [&](CUgraphNode node) {
      return std::find_first_of(node->after.begin(), node->after.end(), waiting.begin(), waiting.end()) ==
             node->after.end();
    });
    next->work();
    std::erase(waiting, next);
  }
}

// ---- Memory. A block ends just before a page that cannot be touched, and starts out as NaNs.

struct Mapping {
  std::byte* start;
  int64_t size_bytes;
};
constexpr int64_t kHeaderBytes = 256;

CUresult allocate(void** result, std::size_t size_bytes) {
  if (size_bytes > kFakeMemoryBytes) return CUDA_ERROR_OUT_OF_MEMORY;
  return in_context([&] {
    const int64_t used_bytes = round_up(static_cast<int64_t>(size_bytes), 256);
    const int64_t open_bytes = round_up(used_bytes + kHeaderBytes, page_size_bytes());
    std::byte* start = map_with_guard_page(open_bytes);
    std::byte* block = start + open_bytes - used_bytes;
    new (block - kHeaderBytes) Mapping{start, open_bytes};
    *result = std::memset(block, 0xff, used_bytes);
    ++object_count;
  });
}

CUresult release(void* block) {
  return in_context([&] {
    const Mapping mapping = *reinterpret_cast<Mapping*>(static_cast<std::byte*>(block) - kHeaderBytes);
    unmap_with_guard_page(mapping.start, mapping.size_bytes);
    --object_count;
  });
}

std::mutex pinned_mutex;
std::map<CUdeviceptr, std::size_t> pinned_sizes;

CUresult allocate_pinned(void** block, std::size_t size_bytes, unsigned /*flags*/) {
  const CUresult result = allocate(block, size_bytes);
  const std::scoped_lock lock(pinned_mutex);
  if (result == CUDA_SUCCESS) pinned_sizes[cuda::device_address(*block)] = size_bytes;
  return result;
}

CUresult release_pinned(void* block) {
  const std::scoped_lock lock(pinned_mutex);
  pinned_sizes.erase(cuda::device_address(block));
  return release(block);
}

// It knows only pinned memory. As for any address that the real driver does not know, the values are left at zero.
CUresult describe_pointer(unsigned count, CUpointer_attribute* which, void** values, CUdeviceptr address) {
  const std::scoped_lock lock(pinned_mutex);
  auto block = pinned_sizes.upper_bound(address);
  if (block == pinned_sizes.begin()) return CUDA_SUCCESS;
  --block;
  for (unsigned i = 0; i < count && address < block->first + block->second; ++i) {
    if (which[i] == CU_POINTER_ATTRIBUTE_MEMORY_TYPE) answer(static_cast<unsigned*>(values[i]), CU_MEMORYTYPE_HOST);
    if (which[i] == CU_POINTER_ATTRIBUTE_BUFFER_ID) answer(static_cast<CUdeviceptr*>(values[i]), block->first);
    if (which[i] == CU_POINTER_ATTRIBUTE_DEVICE_POINTER) answer(static_cast<CUdeviceptr*>(values[i]), address);
  }
  return CUDA_SUCCESS;
}

void* host(CUdeviceptr address) { return reinterpret_cast<void*>(address); }  // NOLINT(performance-no-int-to-ptr)

template <class To, class From>
CUresult copy(To to, From from, std::size_t size_bytes, CUstream stream) {
  if (!std::is_same_v<To, From>) transferred_bytes += static_cast<int64_t>(size_bytes);
  void* const target = std::bit_cast<void*>(to);
  const void* const source = std::bit_cast<const void*>(from);
  const CUresult result = enqueue(stream, CU_GRAPH_NODE_TYPE_MEMCPY, [=] { std::memcpy(target, source, size_bytes); });
  for (CUgraphNode node : stream_of(stream).frontier) {
    node->copy.srcMemoryType = std::is_pointer_v<From> ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
    node->copy.dstMemoryType = std::is_pointer_v<To> ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
    node->copy.srcDevice = cuda::device_address(node->copy.srcHost = source);
    node->copy.dstDevice = cuda::device_address(node->copy.dstHost = target);
    node->copy.WidthInBytes = size_bytes;
  }
  return result;
}

CUresult fill(CUdeviceptr to, unsigned char value, std::size_t size_bytes, CUstream stream) {
  const CUresult result = enqueue(stream, CU_GRAPH_NODE_TYPE_MEMSET, [=] { std::memset(host(to), value, size_bytes); });
  for (CUgraphNode node : stream_of(stream).frontier) node->fill = {to, 0, value, 1, size_bytes, 1};
  return result;
}

// ---- Kernels. The image of one is the number under which it is kept here.

std::mutex kernels_mutex;
std::map<std::uint64_t, HostKernel> kernels;

CUresult load_module(CUmodule* module, const void* image) {
  const std::scoped_lock lock(kernels_mutex);
  return create(module, {&kernels.at(std::stoull(static_cast<const char*>(image)))});
}

CUresult launch(const CUlaunchConfig* config, CUfunction function, void** parameters, void** /*extra*/) {
  if (config->gridDimX * config->gridDimY == 0 || config->blockDimX > 1024) return CUDA_ERROR_INVALID_VALUE;
  const auto& frontier = stream_of(config->hStream).frontier;
  for (const CUlaunchAttribute& attribute : std::span(config->attrs, config->numAttrs)) {
    if (attribute.id != CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION) continue;
    const auto is_kernel = [](CUgraphNode node) { return node->type == CU_GRAPH_NODE_TYPE_KERNEL; };
    if (!std::all_of(frontier.begin(), frontier.end(), is_kernel)) return CUDA_ERROR_INVALID_VALUE;
  }
  const HostKernel* kernel = reinterpret_cast<CUmodule>(function)->kernel;
  std::vector<std::vector<std::byte>> values;
  for (const std::size_t size_bytes : kernel->parameter_bytes()) {
    const auto* value = static_cast<const std::byte*>(parameters[values.size()]);
    values.emplace_back(value, value + size_bytes);
  }
  return enqueue(config->hStream, CU_GRAPH_NODE_TYPE_KERNEL, [kernel, values, config = *config]() mutable {
    std::vector<void*> addresses;
    for (auto& value : values) addresses.push_back(value.data());
    kernel->run({config.gridDimX, config.gridDimY, 1}, config.blockDimX, addresses.data());
  });
}

int attribute_value(CUdevice_attribute attribute) {
  // clang-format off
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return 9;
    case CU_DEVICE_ATTRIBUTE_CLOCK_RATE: return 1'980'000;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return 16;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR: return 2048;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: return 48 << 10;
    default: return 0;
  }
  // clang-format on
}

void add_device_functions(cuda::Driver& d) {
  d.cuGetErrorName = [](CUresult, const char** name) { return answer(name, "CUDA_ERROR_FAKE"); };
  d.cuGetErrorString = [](CUresult, const char** meaning) { return answer(meaning, "the fake driver refused"); };
  d.cuDeviceGetCount = [](int* count) { return answer(count, 1); };
  d.cuDeviceGet = [](CUdevice* device, int) { return answer(device, 0); };
  d.cuDeviceGetName = [](char* name, int size, CUdevice) {
    return answer(name + std::string("Fake GPU").copy(name, size), 0);
  };
  d.cuDeviceGetAttribute = [](int* value, CUdevice_attribute which, CUdevice) {
    return answer(value, attribute_value(which));
  };
  d.cuDeviceTotalMem = [](std::size_t* size_bytes, CUdevice) { return answer(size_bytes, kFakeMemoryBytes); };
  d.cuDevicePrimaryCtxRetain = [](CUcontext* context, CUdevice) { return answer(context, &primary_context); };
  d.cuCtxGetCurrent = [](CUcontext* context) {
    return answer(context, contexts_pushed == 0 ? nullptr : &primary_context);
  };
  d.cuCtxPushCurrent = [](CUcontext context) {
    return context == &primary_context ? answer(&contexts_pushed, contexts_pushed + 1) : CUDA_ERROR_INVALID_CONTEXT;
  };
  d.cuCtxPopCurrent = [](CUcontext*) { return in_context([] { --contexts_pushed; }); };

  d.cuMemAlloc = [](CUdeviceptr* address, std::size_t size_bytes) {
    return allocate(reinterpret_cast<void**>(address), size_bytes);
  };
  d.cuMemFree = [](CUdeviceptr address) { return release(host(address)); };
  d.cuMemGetInfo = [](std::size_t* free, std::size_t* total) { return answer(free, *total = kFakeMemoryBytes); };
  d.cuMemHostAlloc = allocate_pinned;
  d.cuMemFreeHost = release_pinned;
  d.cuPointerGetAttributes = describe_pointer;
  d.cuMemcpyHtoDAsync = copy;
  d.cuMemcpyDtoHAsync = copy;
  d.cuMemcpyDtoDAsync = copy;
  d.cuMemsetD8Async = fill;
  d.cuMemcpy2DAsync = [](const CUDA_MEMCPY2D* plane, CUstream stream) {
    if (plane->WidthInBytes > std::min(plane->srcPitch, plane->dstPitch)) return CUDA_ERROR_INVALID_VALUE;
    return enqueue(stream, CU_GRAPH_NODE_TYPE_MEMCPY, [p = *plane] {
      for (std::size_t row = 0; row < p.Height; ++row)
        std::memcpy(host(p.dstDevice + row * p.dstPitch), host(p.srcDevice + row * p.srcPitch), p.WidthInBytes);
    });
  };

  d.cuModuleLoadData = load_module;
  d.cuModuleUnload = destroy;
  d.cuModuleGetFunction = [](CUfunction* function, CUmodule module, const char*) {
    return answer(function, reinterpret_cast<CUfunction>(module));
  };
  d.cuFuncGetAttribute = [](int* value, CUfunction_attribute, CUfunction) { return answer(value, 0); };
  d.cuFuncSetAttribute = [](CUfunction, CUfunction_attribute, int) { return CUDA_SUCCESS; };
  d.cuLaunchKernelEx = launch;
}

void add_stream_functions(cuda::Driver& d) {
  d.cuStreamCreate = [](CUstream* stream, unsigned flags) {
    return create(stream, {.is_blocking = flags == CU_STREAM_DEFAULT});
  };
  d.cuStreamDestroy = destroy;
  d.cuStreamSynchronize = [](CUstream stream) {
    wait_for_host_function(stream);
    return unless_capturing(stream);
  };
  d.cuLaunchHostFunc = [](CUstream stream, CUhostFn function, void* data) {
    return in_context([&] { pending_function = {stream, function, data}; });
  };
  d.cuStreamWaitEvent = [](CUstream stream, CUevent, unsigned) { return unless_capturing(stream); };
  d.cuEventCreate = [](CUevent* event, unsigned) { return create(event); };
  d.cuEventDestroy = destroy;
  d.cuEventQuery = d.cuEventSynchronize = [](CUevent) { return in_context([] {}); };
  d.cuEventRecord = [](CUevent event, CUstream stream) {
    event->time = std::chrono::steady_clock::now();
    return unless_capturing(stream);
  };
  d.cuEventElapsedTime = [](float* milliseconds, CUevent start, CUevent end) {
    return answer(milliseconds, std::chrono::duration<double, std::milli>(end->time - start->time).count());
  };
}

void add_graph_functions(cuda::Driver& d) {
  d.cuThreadExchangeStreamCaptureMode = [](CUstreamCaptureMode*) { return CUDA_SUCCESS; };
  d.cuStreamIsCapturing = [](CUstream stream, CUstreamCaptureStatus* status) {
    return answer(status, stream_of(stream).capture != nullptr);
  };
  d.cuStreamBeginCapture = [](CUstream stream, CUstreamCaptureMode) { return create(&stream->capture); };
  d.cuStreamEndCapture = [](CUstream stream, CUgraph* graph) {
    return answer(graph, std::exchange(*stream, {}).capture);
  };
  d.cuStreamGetCaptureInfo = [](CUstream handle, CUstreamCaptureStatus* status, cuuint64_t*, CUgraph* graph,
                                const CUgraphNode** nodes, const CUgraphEdgeData**, std::size_t* count) {
    const CUstream_st& stream = stream_of(handle);
    *graph = stream.capture;
    *nodes = stream.frontier.data();
    *count = stream.frontier.size();
    return answer(status, stream.capture != nullptr);
  };
  d.cuStreamUpdateCaptureDependencies = [](CUstream stream, CUgraphNode* nodes, const CUgraphEdgeData*,
                                           std::size_t count, unsigned) {
    return answer(&stream->frontier, std::vector(nodes, nodes + count));
  };
  d.cuGraphDestroy = destroy;
  d.cuGraphExecDestroy = destroy;
  d.cuGraphNodeGetType = [](CUgraphNode node, CUgraphNodeType* type) { return answer(type, node->type); };
  d.cuGraphGetNodes = [](CUgraph graph, CUgraphNode* nodes, std::size_t* count) {
    if (nodes != nullptr) std::ranges::transform(graph->nodes, nodes, [](const auto& node) { return node.get(); });
    return answer(count, graph->nodes.size());
  };
  d.cuGraphMemcpyNodeGetParams = [](CUgraphNode node, CUDA_MEMCPY3D* copy) { return answer(copy, node->copy); };
  d.cuGraphMemsetNodeGetParams = [](CUgraphNode node, CUDA_MEMSET_NODE_PARAMS* fill) {
    return answer(fill, node->fill);
  };
  d.cuGraphKernelNodeGetParams = [](CUgraphNode, CUDA_KERNEL_NODE_PARAMS*) { return CUDA_ERROR_NOT_SUPPORTED; };
  d.cuFuncGetParamInfo = [](CUfunction, std::size_t, std::size_t*, std::size_t*) { return CUDA_ERROR_NOT_SUPPORTED; };
  d.cuGraphInstantiateWithFlags = [](CUgraphExec* result, CUgraph graph, unsigned long long) {
    return create(result, {*graph});
  };
  d.cuGraphAddChildGraphNode = [](CUgraphNode* node, CUgraph outer, const CUgraphNode* after, std::size_t count,
                                  CUgraph inner) {
    const auto work = [graph = *inner] { run_graph(graph); };
    return answer(node, add_node(outer, {CU_GRAPH_NODE_TYPE_GRAPH, work, {after, after + count}}));
  };
  d.cuGraphLaunch = [](CUgraphExec graph, CUstream stream) {
    const CUresult refusal = unless_capturing(stream);
    return refusal != CUDA_SUCCESS ? refusal : in_context([&] { run_graph(*graph); });
  };
}

template <bool kReadsPageableMemory>
const cuda::Driver& integrated_driver() {
  static const cuda::Driver driver = [] {
    cuda::Driver table = fake_driver();
    table.cuDeviceGetAttribute = [](int* value, CUdevice_attribute which, CUdevice) {
      if (which == CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS) return answer(value, kReadsPageableMemory);
      return answer(value, which == CU_DEVICE_ATTRIBUTE_INTEGRATED ? 1 : attribute_value(which));
    };
    return table;
  }();
  return driver;
}

}  // namespace

int fake_gpu_object_count() { return object_count; }

int64_t fake_gpu_transferred_bytes() { return transferred_bytes; }

const cuda::Driver& fake_driver() {
  static const cuda::Driver driver = [] {
    cuda::Driver table{.version = 13000};
    add_device_functions(table);
    add_stream_functions(table);
    add_graph_functions(table);
    return table;
  }();
  return driver;
}

std::string compile_for_fake_gpu(const std::string& source, const std::string& target) {
  static constexpr std::array kTargets = {"sm_75", "sm_80", "sm_87", "sm_89", "sm_90", "sm_120"};
  const std::uint64_t key = hash_text(source, hash_text(target));
  const std::scoped_lock lock(kernels_mutex);
  if (!kernels.contains(key)) {
    const bool is_ptx = target.starts_with("compute_");
    const std::string machine =
        is_ptx ? "sm" + target.substr(target.find('_')) : kTargets[kernels.size() % kTargets.size()];
    cuda::compile_with_nvrtc(source, machine);
    kernels.emplace(key, source);
  }
  return std::to_string(key);
}

CUresult enqueue_on_fake_gpu(CUstream stream, const std::function<void()>& work) {
  return enqueue(stream, CU_GRAPH_NODE_TYPE_KERNEL, work);
}

std::shared_ptr<const cuda::Gpu> make_fake_gpu(FakeMemory memory) {
  const cuda::Driver& driver = memory == FakeMemory::kItsOwn          ? fake_driver()
                               : memory == FakeMemory::kAllOfTheHosts ? integrated_driver<true>()
                                                                      : integrated_driver<false>();
  return std::make_shared<cuda::Gpu>(driver, 0, compile_for_fake_gpu);
}

}  // namespace temper::testing
