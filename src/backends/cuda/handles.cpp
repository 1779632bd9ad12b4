#include "backends/cuda/handles.h"

namespace temper::cuda {
namespace {

Owned<CUstream> make_stream_with(const Gpu& gpu, CUstream_flags flags) {
  const Driver& driver = gpu.driver();
  CUstream stream = nullptr;
  driver.check(driver.cuStreamCreate(&stream, flags), "create a stream");
  return own(gpu, stream, driver.cuStreamDestroy);
}

}  // namespace

Owned<CUstream> make_stream(const Gpu& gpu) { return make_stream_with(gpu, CU_STREAM_NON_BLOCKING); }

Owned<CUstream> make_blocking_stream(const Gpu& gpu) { return make_stream_with(gpu, CU_STREAM_DEFAULT); }

Event::Event(const Gpu& gpu, Timing timing) {
  const Driver& driver = gpu.driver();
  CUevent event = nullptr;
  driver.check(driver.cuEventCreate(&event, timing == Timing::kOn ? CU_EVENT_DEFAULT : CU_EVENT_DISABLE_TIMING),
               "create an event");
  event_ = own(gpu, event, driver.cuEventDestroy);
}

void Event::record(CUstream stream) { driver().check(driver().cuEventRecord(native(), stream), "record an event"); }

bool Event::has_happened() const { return driver().cuEventQuery(native()) == CUDA_SUCCESS; }

void Event::wait() const { driver().check(driver().cuEventSynchronize(native()), "finish its work"); }

double Event::milliseconds_since(const Event& start) const {
  float milliseconds = 0;
  driver().check(driver().cuEventElapsedTime(&milliseconds, start.native(), native()), "read a time");
  return milliseconds;
}

}  // namespace temper::cuda
