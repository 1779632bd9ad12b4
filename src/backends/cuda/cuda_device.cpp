#include "backends/cuda/cuda_device.h"

#include <algorithm>
#include <filesystem>

#include "backends/cuda/driver/nvrtc.h"
#include "backends/cuda/stream/cuda_stream.h"
#include "backends/cuda/tactics.h"
#include "support/os/paths.h"

namespace temper {
namespace {

class CudaDevice final : public Device {
 public:
  explicit CudaDevice(std::shared_ptr<const cuda::Gpu> gpu) : gpu_(std::move(gpu)), owned_(cuda::make_tactics(*gpu_)) {
    for (const auto& tactic : owned_) tactics_.push_back(tactic.get());
  }

  Location location() const override { return {Location::Kind::kCuda, gpu_->ordinal()}; }
  std::string name() const override { return gpu_->info().name; }

  // Machine code depends on the architecture, and on the major version of CUDA. Opening the libraries to learn their
  // versions would cost every load a second, so their tactics check those themselves.
  std::string fingerprint() const override {
    const std::string version = gpu_->info().architecture < cuda::kOldestForCuda13 ? "12"
                                : gpu_->is_present() ? std::to_string(gpu_->driver().version / 1000)
                                                     : cuda::open_library(cuda::LibraryId::kNvrtc).version;
    return text("cuda {} {}", version.substr(0, version.find('.')), gpu_->info().target());
  }

  Memory allocate(int64_t size_bytes) override { return gpu_->allocate(size_bytes); }

  std::unique_ptr<Stream> create_stream() override {
    const cuda::Gpu::Scope scope(*gpu_);
    return std::make_unique<cuda::CudaStream>(*gpu_);
  }

  std::span<const Tactic* const> tactics() const override { return tactics_; }

  bool has_attention_kernel(const Attention& op, const Types& inputs) const override {
    return cuda::has_attention_tactic(*gpu_, op, inputs);
  }
  bool has_byte_kernels() const override { return gpu_->info().architecture >= 75; }
  std::optional<double> floor_us(const Problem& problem, const Bindings& sizes) const override {
    return cuda::floor_us(gpu_->info(), problem, sizes);
  }
  bool has_transposed_conv_kernel() const override { return gpu_->info().architecture >= 80; }
  bool reads_channel_slices() const override { return gpu_->info().architecture >= 80; }
  bool has_fp8_units() const override { return gpu_->info().has_tensor_cores_for(DType::kF8E4M3FN); }

 private:
  std::shared_ptr<const cuda::Gpu> gpu_;
  cuda::Tactics owned_;
  std::vector<const Tactic*> tactics_;
};

/// Such a card may have a driver for CUDA 13, whose libraries cannot serve it.
bool needs_cuda_12(const cuda::GpuInfo& gpu) { return gpu.real_architecture() < cuda::kOldestForCuda13; }

std::shared_ptr<cuda::Gpu> open_system_gpu(int ordinal) {
  auto gpu = std::make_shared<cuda::Gpu>(cuda::system_driver(), ordinal, cuda::compile_with_nvrtc);
  if (needs_cuda_12(gpu->info())) cuda::hold_to_cuda_12();
  return gpu;
}

}  // namespace

std::shared_ptr<Device> make_cuda_device(std::shared_ptr<const cuda::Gpu> gpu) {
  return std::make_shared<CudaDevice>(std::move(gpu));
}

std::shared_ptr<Device> open_cuda_device(int ordinal) { return make_cuda_device(open_system_gpu(ordinal)); }

std::shared_ptr<Device> open_default_cuda_device() {
  std::shared_ptr<cuda::Gpu> gpu = open_system_gpu(0);
  if (needs_cuda_12(gpu->info())) cuda::require_nvrtc_for(gpu->info().real_architecture());
  return make_cuda_device(std::move(gpu));
}

std::shared_ptr<Device> open_cuda_target(int architecture, int cuda_version) {
  cuda::GpuInfo card = cuda::GpuInfo::typical(architecture);
  if (needs_cuda_12(card)) {
    if (cuda_version != 0 && cuda_version != 12)
      fail(Code::kInvalidArgument, "CUDA {} does not support sm_{}, which needs CUDA 12", cuda_version, architecture);
    cuda::require_nvrtc_for(architecture);
  } else if (cuda_version != 0) {
    if (cuda_version == 12) cuda::hold_to_cuda_12();
    const cuda::Library& nvrtc = cuda::open_library(cuda::LibraryId::kNvrtc);
    if (!nvrtc.version.starts_with(text("{}.", cuda_version)))
      fail(Code::kDevice, "a plan for CUDA {} needs its NVRTC, but {}", cuda_version,
           nvrtc.is_open() ? text("{} is version {}", nvrtc.path, nvrtc.version) : nvrtc.failure);
  }
  return make_cuda_device(std::make_shared<cuda::Gpu>(std::move(card), cuda::compile_with_nvrtc));
}

bool has_nvidia_hardware() {
  // The device files of a discrete card's driver, and of a Jetson's, show a GPU even if its driver does not work.
  if (os::exists("/dev/nvidiactl") || os::exists("/dev/nvgpu")) return true;
  if (!cuda::open_library(cuda::LibraryId::kDriver).is_open()) return false;
  // WSL2 has this file for a GPU of any make, and the driver's library only for NVIDIA's.
  if (os::exists("/dev/dxg")) return true;
  return count_cuda_devices() > 0;
}

int count_cuda_devices() {
  try {
    return cuda::count_gpus(cuda::system_driver());
  } catch (const Error&) {
    return 0;  // A toolkit's stub, or a driver that was installed without a card.
  }
}

std::optional<int> current_cuda_ordinal() {
  try {
    const cuda::Driver& driver = cuda::system_driver();
    CUdevice current = 0;
    if (driver.cuCtxGetDevice(&current) != CUDA_SUCCESS) return std::nullopt;
    for (int ordinal = 0; ordinal < cuda::count_gpus(driver); ++ordinal)
      if (CUdevice device = 0; driver.cuDeviceGet(&device, ordinal) == CUDA_SUCCESS && device == current)
        return ordinal;
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): without a driver that works, no context is current.
  }
  return std::nullopt;
}

CudaReport describe_cuda() {
  using cuda::LibraryId;
  CudaReport report;
  try {
    const cuda::Driver& driver = cuda::system_driver();
    for (int ordinal = 0; ordinal < cuda::count_gpus(driver); ++ordinal) {
      report.gpus.push_back(cuda::query_gpu(driver, ordinal));
    }
    if (report.gpus.empty()) report.failure = "the driver lists no GPU";
  } catch (const Error& error) {
    report.failure = error.what();
  }
  if (!report.gpus.empty() && std::ranges::all_of(report.gpus, needs_cuda_12)) cuda::hold_to_cuda_12();
  for (const LibraryId id : {LibraryId::kDriver, LibraryId::kNvrtc, LibraryId::kCublasLt, LibraryId::kCudnn}) {
    report.libraries.push_back(cuda::open_library(id));
  }
  return report;
}

}  // namespace temper
