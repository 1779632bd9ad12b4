// `Stream` on a GPU.
#pragma once

#include <memory>
#include <optional>
#include <string_view>

#include "backends/capture_probe.h"
#include "backends/cuda/stream/capture.h"
#include "backends/cuda/stream/staging.h"
#include "backends/pollable.h"

namespace temper::cuda {

class CudaStream final : public Stream, public CaptureProbeSource, public Pollable {
 public:
  /// Needs a `Gpu::Scope`. The other methods make their own.
  explicit CudaStream(const Gpu& gpu);
  ~CudaStream() override;
  CudaStream(const CudaStream&) = delete;
  CudaStream& operator=(const CudaStream&) = delete;

  void redirect(std::optional<std::uintptr_t> native_stream) override;
  void upload(void* to, const void* from_host, int64_t size_bytes) override;
  void download(void* to_host, const void* from, int64_t size_bytes) override;
  void copy(void* to, const void* from, int64_t size_bytes) override;
  void copy_rows(void* to, const void* from, int64_t rows, int64_t row_bytes, int64_t pitch_bytes) override;
  void synchronize() override;
  bool is_ready(std::uintptr_t native_stream) override;
  bool is_captured() override;
  Memory allocate_mapped(int64_t size_bytes) override;
  void* address_in_place(void* host, int64_t size_bytes) override;
  void lend(const std::function<void(void*)>& enqueue) override;
  void run(std::span<const Call> calls) override;
  std::unique_ptr<Recording> record(std::span<const Call> calls) override;
  double time_us(std::span<const Call> calls) override;
  std::vector<double> time_each_ms(int count, const std::function<void()>& enqueue) override;
  std::unique_ptr<CaptureProbe> create_probe() override;  // In `probe.cpp`.

  const Gpu& gpu() const { return *gpu_; }
  CUstream native() const { return current_; }
  /// The graph of what `enqueue` sends to this stream. Needs a `Gpu::Scope`.
  CapturedGraph capture(const std::function<void()>& enqueue);
  /// To be called after work was sent to `native()`. Needs a `Gpu::Scope`.
  void note_work();

 private:
  bool is_redirected() const { return current_ != own_.get(); }
  bool is_being_captured() const { return is_redirected() && is_capturing(*gpu_, current_); }
  void refuse_capture(std::string_view action) const;
  Staging& staging();
  double time_repeats_us(std::span<const Call> calls, int repeats);

  std::shared_ptr<const Gpu> gpu_;
  Owned<CUstream> own_;
  CUstream current_;
  bool has_lent_own_ = false;
  // The end of our work on a stream of the caller's. The caller may destroy that stream at any time between runs, so
  // this event is all that later work can be ordered by.
  Event done_;
  std::optional<Staging> staging_;
};

}  // namespace temper::cuda
