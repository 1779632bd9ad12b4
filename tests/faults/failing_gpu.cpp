#include "faults/failing_gpu.h"

#include <atomic>
#include <mutex>

#include "backends/cuda/cuda_device.h"
#include "fake_gpu/fake_gpu.h"
#include "faults/libraries/hooks.h"

namespace temper::testing {
namespace {

struct {
  std::mutex mutex;
  bool is_watching = false;
  std::string function;
  int number = 0;
  CUresult result = CUDA_ERROR_UNKNOWN;
  CallCounts counts;
} plot;

std::atomic<int> library_objects = 0;

bool releases(std::string_view function) {
  const auto has = [&](std::string_view word) { return function.find(word) != std::string_view::npos; };
  return has("Destroy") || has("Free") || has("Unload") || has("Pop");
}

template <class... Arguments>
CUresult call(const char* name, CUresult (*function)(Arguments...), Arguments... arguments) {
  if (!is_to_fail(name)) return function(arguments...);
  if (releases(name)) function(arguments...);
  return plot.result;
}

// A capture that fails is over, and gives no graph.
CUresult end_capture(CUstream stream, CUgraph* graph) {
  const CUresult result = fake_driver().cuStreamEndCapture(stream, graph);
  if (!is_to_fail("cuStreamEndCapture")) return result;
  fake_driver().cuGraphDestroy(std::exchange(*graph, nullptr));
  return plot.result;
}

const cuda::Driver& failing_driver() {
  static const cuda::Driver driver = [] {
    cuda::Driver table = fake_driver();
#define TEMPER_INTERCEPT(name, version) \
  if (table.name != nullptr)            \
    table.name = [](auto... arguments) { return call(#name, fake_driver().name, arguments...); };
    TEMPER_CUDA_DRIVER_FUNCTIONS(TEMPER_INTERCEPT)
#undef TEMPER_INTERCEPT
    table.cuStreamEndCapture = end_capture;
    // With real times, the number of calls would differ from run to run.
    table.cuEventElapsedTime = [](float* milliseconds, CUevent, CUevent) {
      *milliseconds = 0.2F;
      return is_to_fail("cuEventElapsedTime") ? plot.result : CUDA_SUCCESS;
    };
    return table;
  }();
  return driver;
}

std::string compile(const std::string& source, const std::string& target) {
  if (is_to_fail("nvrtcCompileProgram")) fail(Code::kDevice, "the fake compiler refused");
  return compile_for_fake_gpu(source, target);
}

}  // namespace

bool is_to_fail(const char* function) {
  const std::scoped_lock lock(plot.mutex);
  return plot.is_watching && plot.counts[function]++ == plot.number && function == plot.function;
}

void count_library_objects(int change) { library_objects += change; }

bool enqueue_library_work(CUstream stream, const std::function<void()>& work) {
  return enqueue_on_fake_gpu(stream, work) == CUDA_SUCCESS;
}

std::shared_ptr<Device> open_failing_gpu() {
  return make_cuda_device(std::make_shared<cuda::Gpu>(failing_driver(), 0, compile));
}

int live_gpu_objects() { return fake_gpu_object_count() + library_objects; }

FailingCall::FailingCall(std::string function, int number) {
  plot.is_watching = true;
  plot.result = function.find("Alloc") != std::string::npos ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_ERROR_UNKNOWN;
  plot.function = std::move(function);
  plot.number = number;
  plot.counts.clear();
}

FailingCall::~FailingCall() { plot.is_watching = false; }

CallCounts FailingCall::counts() const { return plot.counts; }

}  // namespace temper::testing
