#include "backends/cuda/checksums.h"

#include <algorithm>
#include <array>
#include <bit>
#include <map>
#include <mutex>

#include "backends/cuda/cuda_device.h"
#include "backends/cuda/function.h"
#include "backends/cuda/stream/cuda_stream.h"
#include "support/fail.h"

namespace temper::cuda {
namespace {

// Both are as in `device/checksum.cuh`.
constexpr unsigned kChecksumThreads = 256;
struct ChecksumChunk {
  const std::byte* address;
  int64_t size_bytes;
};

class UncachedCode final : public CodeCache {
 public:
  std::shared_ptr<const std::string> get(std::uint64_t /*key*/, const std::function<std::string()>& make) override {
    return std::make_shared<const std::string>(make());
  }
};

struct ChecksumKernel {
  std::shared_ptr<const Gpu> gpu;
  Function function;
};

/// Compiled once for each GPU, and never destroyed, since other threads may still use it while the process exits.
const ChecksumKernel& checksum_kernel(int ordinal) {
  static auto* const kernels = new std::map<int, ChecksumKernel>;
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  if (const auto found = kernels->find(ordinal); found != kernels->end()) return found->second;
  const std::unique_ptr<Stream> stream = open_cuda_device(ordinal)->create_stream();
  const Gpu& gpu = dynamic_cast<CudaStream&>(*stream).gpu();
  UncachedCode code;
  const Function function(gpu, {"checksum", "#include \"backends/cuda/device/checksum.cuh\"\n"}, code);
  return kernels->emplace(ordinal, ChecksumKernel{gpu.shared_from_this(), function}).first->second;
}

class ChunkedChecksums final : public Checksums {
 public:
  /// Needs a `Gpu::Scope`.
  ChunkedChecksums(const ChecksumKernel& kernel, std::span<const Tensor> tensors)
      : kernel_(kernel), start_(*kernel.gpu, Event::Timing::kOff), stream_(*kernel.gpu) {
    constexpr int64_t kChunkBytes = 32 << 10;
    std::vector<ChecksumChunk> chunks;
    for (const Tensor& tensor : tensors) {
      for (int64_t offset = 0; offset < tensor.size_bytes(); offset += kChunkBytes)
        chunks.push_back({static_cast<const std::byte*>(tensor.data()) + offset,
                          std::min(kChunkBytes, tensor.size_bytes() - offset)});
      ends_.push_back(std::ssize(chunks));
    }
    count_ = std::ssize(chunks);
    chunks_ = kernel.gpu->upload(chunks.data(), count_ * int64_t{sizeof(ChecksumChunk)});
    sums_ = kernel.gpu->allocate((count_ + 1) * int64_t{sizeof(std::uint64_t)});
    has_changed_ = stream_.allocate_mapped(sizeof(std::uint32_t));
  }

  void follow(void* native_stream) override {
    const Gpu::Scope scope(*kernel_.gpu);
    start_.record(static_cast<CUstream>(native_stream));
  }

  std::vector<std::uint64_t> compute() override {
    run(nullptr);
    has_sums_ = true;
    const std::vector<std::uint64_t> sums = download_sums();

    std::vector<std::uint64_t> results;
    results.reserve(ends_.size());
    int64_t chunk = 0;
    for (const int64_t end : ends_) {
      std::uint64_t& result = results.emplace_back();
      for (; chunk < end; ++chunk) result = std::rotl((result ^ sums[chunk]) * 0x9E3779B97F4A7C15, 29);
    }
    return results;
  }

  bool have_changed() override {
    if (!has_sums_) return true;
    auto* const has_changed = static_cast<std::uint32_t*>(has_changed_.get());
    *has_changed = 0;
    run(has_changed);
    return *has_changed != 0;
  }

 private:
  // Not through the stream's staging, whose pinned memory would stay.
  std::vector<std::uint64_t> download_sums() {
    std::vector<std::uint64_t> sums(count_ + 1);
    const Gpu::Scope scope(*kernel_.gpu);
    const Driver& driver = kernel_.gpu->driver();
    driver.check(driver.cuMemcpyDtoHAsync(sums.data(), device_address(sums_.get()), std::span(sums).size_bytes(),
                                          stream_.native()),
                 "copy from the GPU");
    stream_.synchronize();
    return sums;
  }

  void run(void* has_changed) {
    const Gpu& gpu = *kernel_.gpu;
    const Gpu::Scope scope(gpu);
    gpu.driver().check(gpu.driver().cuStreamWaitEvent(stream_.native(), start_.native(), 0), "use the stream");
    if (count_ > 0) launch(has_changed);
    stream_.synchronize();
  }

  // At the highest priority, or a chain of kernels that start early would keep it waiting until their end.
  void launch(void* has_changed) {
    CUlaunchAttribute priority{.id = CU_LAUNCH_ATTRIBUTE_PRIORITY};
    priority.value.priority = -5;  // The driver clamps it to the card's range.
    const CUlaunchConfig config{.gridDimX = static_cast<unsigned>(count_),
                                .gridDimY = 1,
                                .gridDimZ = 1,
                                .blockDimX = kChecksumThreads,
                                .blockDimY = 1,
                                .blockDimZ = 1,
                                .hStream = stream_.native(),
                                .attrs = &priority,
                                .numAttrs = 1};
    void* chunks = chunks_.get();
    void* sums = sums_.get();
    std::array<void*, 3> parameters = {static_cast<void*>(&chunks), static_cast<void*>(&sums),
                                       static_cast<void*>(&has_changed)};
    const Driver& driver = kernel_.gpu->driver();
    driver.check(driver.cuLaunchKernelEx(&config, kernel_.function.native(), parameters.data(), nullptr),
                 "launch the checksum kernel");
  }

  const ChecksumKernel& kernel_;
  int64_t count_ = 0;
  std::vector<int64_t> ends_;  // Of each tensor's chunks.
  Memory chunks_;
  Memory sums_;
  Memory has_changed_;  // Mapped.
  bool has_sums_ = false;
  Event start_;
  CudaStream stream_;
};

}  // namespace

std::unique_ptr<Checksums> make_checksums(int ordinal, std::span<const Tensor> tensors) {
  for (const Tensor& tensor : tensors)
    if (!tensor.is_dense() || tensor.location() != Location{Location::Kind::kCuda, ordinal})
      fail(Code::kInvalidArgument, "a checksum needs a dense tensor on cuda:{}", ordinal);
  const ChecksumKernel& kernel = checksum_kernel(ordinal);
  const Gpu::Scope scope(*kernel.gpu);
  return std::make_unique<ChunkedChecksums>(kernel, tensors);
}

}  // namespace temper::cuda
