#include "backends/cuda/stream/cuda_stream.h"

#include <algorithm>
#include <utility>

#include "backends/cuda/stream/recording.h"
#include "support/fail.h"
#include "support/log.h"

namespace temper::cuda {
namespace {

// Enough to hide the few microseconds between two graphs, and no more than about 0.3 ms of work.
int repeats_for(double time_us) {
  if (time_us < 20) return 16;
  return time_us < 100 ? 4 : 1;
}

}  // namespace

CUstream native_stream(Stream& stream) { return dynamic_cast<CudaStream&>(stream).native(); }

CudaStream::CudaStream(const Gpu& gpu)
    : gpu_(gpu.shared_from_this()), own_(make_stream(gpu)), current_(own_.get()), done_(gpu, Event::Timing::kOff) {}

CudaStream::~CudaStream() {
  const Gpu::Scope scope(*gpu_);
  gpu_->driver().cuEventSynchronize(done_.native());
  gpu_->driver().cuStreamSynchronize(own_.get());
}

void CudaStream::note_work() {
  if (is_redirected() && !is_being_captured()) done_.record(current_);
}

void CudaStream::refuse_capture(std::string_view action) const {
  if (!is_being_captured()) return;
  throw Error(Code::kInvalidArgument, text("the stream is being captured, and this run has to {}", action))
      .add_note("only a run with all tensors on the GPU, and no shape or branch that depends on data, can be captured");
}

void CudaStream::redirect(std::optional<std::uintptr_t> native_stream) {
  if (!native_stream && !is_redirected()) return;
  const Gpu::Scope scope(*gpu_);
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  CUstream next = native_stream ? reinterpret_cast<CUstream>(*native_stream) : own_.get();
  if (!is_redirected()) done_.record(current_);
  // Even an equal handle may be a new stream. A stream that is being captured cannot wait for work outside its graph.
  if (is_capturing(*gpu_, next)) {
    done_.wait();
  } else if (!done_.has_happened()) {
    gpu_->driver().check(gpu_->driver().cuStreamWaitEvent(next, done_.native(), 0), "use the stream");
  }
  current_ = next;
}

Staging& CudaStream::staging() {
  if (!staging_) staging_.emplace(*gpu_);
  return *staging_;
}

void CudaStream::upload(void* to, const void* from_host, int64_t size_bytes) {
  if (size_bytes == 0) return;
  const Gpu::Scope scope(*gpu_);
  refuse_capture("read host memory");
  staging().upload(to, from_host, size_bytes, current_);
  note_work();
}

void CudaStream::download(void* to_host, const void* from, int64_t size_bytes) {
  if (size_bytes == 0) return;
  const Gpu::Scope scope(*gpu_);
  refuse_capture("bring a result to the host");
  staging().download(to_host, from, size_bytes, current_);
}

void CudaStream::lend(const std::function<void(void*)>& enqueue) {
  const Gpu::Scope scope(*gpu_);
  // Many plugins for TensorRT launch on the default stream, and are right only beside a stream that waits for it.
  if (!is_redirected() && !has_lent_own_) {
    synchronize();
    own_ = make_blocking_stream(*gpu_);
    current_ = own_.get();
    has_lent_own_ = true;
  }
  enqueue(current_);
  note_work();
}

void CudaStream::copy(void* to, const void* from, int64_t size_bytes) {
  if (size_bytes == 0) return;
  const Gpu::Scope scope(*gpu_);
  gpu_->driver().check(gpu_->driver().cuMemcpyDtoDAsync(device_address(to), device_address(from), size_bytes, current_),
                       "copy within the GPU");
  note_work();
}

void CudaStream::copy_rows(void* to, const void* from, int64_t rows, int64_t row_bytes, int64_t pitch_bytes) {
  // The driver's 2-D copy does not accept a larger pitch.
  if (pitch_bytes > INT32_MAX) return Stream::copy_rows(to, from, rows, row_bytes, pitch_bytes);
  CUDA_MEMCPY2D plane{};
  plane.srcMemoryType = plane.dstMemoryType = CU_MEMORYTYPE_DEVICE;
  plane.srcDevice = device_address(from);
  plane.dstDevice = device_address(to);
  plane.srcPitch = pitch_bytes;
  plane.dstPitch = plane.WidthInBytes = row_bytes;
  plane.Height = rows;
  const Gpu::Scope scope(*gpu_);
  gpu_->driver().check(gpu_->driver().cuMemcpy2DAsync(&plane, current_), "copy rows within the GPU");
  note_work();
}

void CudaStream::synchronize() {
  const Gpu::Scope scope(*gpu_);
  if (is_redirected()) {
    done_.wait();
  } else {
    gpu_->driver().check(gpu_->driver().cuStreamSynchronize(current_), "finish its work");
  }
}

bool CudaStream::is_ready(std::uintptr_t native_stream) {
  const Gpu::Scope scope(*gpu_);
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return done_.has_happened() && !is_capturing(*gpu_, reinterpret_cast<CUstream>(native_stream));
}

bool CudaStream::is_captured() {
  const Gpu::Scope scope(*gpu_);
  return is_being_captured();
}

Memory CudaStream::allocate_mapped(int64_t size_bytes) {
  const Gpu::Scope scope(*gpu_);
  const Driver& driver = gpu_->driver();
  void* pinned = nullptr;
  driver.check(driver.cuMemHostAlloc(&pinned, size_bytes, CU_MEMHOSTALLOC_DEVICEMAP), "allocate pinned host memory");
  return own(*gpu_, pinned, driver.cuMemFreeHost);
}

void* CudaStream::address_in_place(void* host, int64_t size_bytes) {
  if (!gpu_->info().is_integrated) return nullptr;
  const Gpu::Scope scope(*gpu_);
  if (is_being_captured()) return nullptr;
  if (gpu_->info().reads_pageable_memory) return host;
  const std::optional<PinnedRange> pinned = find_pinned(*gpu_, host, size_bytes);
  return pinned ? pinned->on_device : nullptr;
}

void CudaStream::run(std::span<const Call> calls) {
  const Gpu::Scope scope(*gpu_);
  for (const Call& call : calls) call.launch->run(call.arguments, *this);
  note_work();
}

CapturedGraph CudaStream::capture(const std::function<void()>& enqueue) {
  // On a stream of its own: the caller's may be the default one, which cannot capture, or be in use by another thread.
  const Owned<CUstream> scratch = make_stream(*gpu_);
  const auto restore = [previous = current_](CUstream* stream) { *stream = previous; };
  const std::unique_ptr<CUstream, decltype(restore)> restorer(&current_, restore);
  current_ = scratch.get();
  return {*gpu_, current_, enqueue};
}

std::unique_ptr<Recording> CudaStream::record(std::span<const Call> calls) {
  const Gpu::Scope scope(*gpu_);
  if (calls.empty() || is_being_captured()) return nullptr;
  try {
    return make_recording(*this, calls);
  } catch (const Error& error) {
    // Another thread can spoil a capture by synchronising the device. A lasting fault shows when the calls are run.
    log(LogLevel::kWarning, "running without a CUDA graph: {}", error.what());
    return nullptr;
  }
}

double CudaStream::time_repeats_us(std::span<const Call> calls, int repeats) {
  const CapturedGraph graph = capture([&] {
    for (int i = 0; i < repeats; ++i) run(calls);
  });
  // The first launch warms the caches, and keeps the GPU busy while the others are sent.
  const std::vector<double> times_ms = time_each_ms(3, [&] { graph.launch(current_); });
  return 1e3 * std::min(times_ms[1], times_ms[2]) / repeats;
}

double CudaStream::time_us(std::span<const Call> calls) {
  const Gpu::Scope scope(*gpu_);
  const std::unique_lock alone = gpu_->alone_for_timing();
  const std::vector<double> direct_ms = time_each_ms(2, [&] { run(calls); });
  double time_us = 1e3 * std::min(direct_ms[0], direct_ms[1]);
  if (time_us > 2000) return time_us;
  // Direct launches include the host's delays, so the first guess may be too high.
  for (int repeats = 0; repeats < repeats_for(time_us);) {
    repeats = repeats_for(time_us);
    time_us = time_repeats_us(calls, repeats);
  }
  return time_us;
}

std::vector<double> CudaStream::time_each_ms(int count, const std::function<void()>& enqueue) {
  constexpr int kAhead = 16;  // Runs that the host may be ahead by. It bounds the number of events.
  const Gpu::Scope scope(*gpu_);
  refuse_capture("be timed");
  std::vector<Event> ring;
  for (int i = 0; i <= std::min(count, kAhead); ++i) ring.emplace_back(*gpu_, Event::Timing::kOn);
  const auto boundary = [&](std::size_t run) -> Event& { return ring[run % ring.size()]; };

  std::vector<double> times_ms;
  const auto collect_next = [&] {
    const std::size_t run = times_ms.size();
    boundary(run + 1).wait();
    times_ms.push_back(boundary(run + 1).milliseconds_since(boundary(run)));
  };
  boundary(0).record(current_);
  for (int run = 0; run < count; ++run) {
    if (run >= kAhead) collect_next();
    enqueue();
    boundary(run + 1).record(current_);
  }
  while (std::cmp_less(times_ms.size(), count)) collect_next();
  return times_ms;
}

}  // namespace temper::cuda
