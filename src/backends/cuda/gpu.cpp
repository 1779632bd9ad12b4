#include "backends/cuda/gpu.h"

#include <algorithm>
#include <array>
#include <utility>

#include "backends/cuda/handles.h"
#include "support/fail.h"
#include "support/memory_account.h"
#include "support/os/process.h"
#include "support/user_allocator.h"

namespace temper::cuda {
namespace {

CUdevice device_at(const Driver& driver, int ordinal) {
  const int count = count_gpus(driver);
  if (ordinal < 0 || ordinal >= count) {
    fail(Code::kDevice, "there is no GPU cuda:{}; the driver lists {}", ordinal, count);
  }
  CUdevice device = 0;
  driver.check(driver.cuDeviceGet(&device, ordinal), "find the GPU");
  return device;
}

}  // namespace

int count_gpus(const Driver& driver) {
  int count = 0;
  driver.check(driver.cuDeviceGetCount(&count), "count the GPUs");
  return count;
}

int requested_run_as() {
  const std::string name = os::text_in_environment("TEMPER_RUN_AS");
  return name.empty() ? 0 : parse_architecture(name, "TEMPER_RUN_AS");
}

GpuInfo query_gpu(const Driver& driver, int ordinal, int run_as) {
  const CUdevice device = device_at(driver, ordinal);
  const auto attribute = [&](CUdevice_attribute which) {
    int value = 0;
    driver.check(driver.cuDeviceGetAttribute(&value, which, device), "describe the GPU");
    return value;
  };
  std::array<char, 256> name{};
  driver.check(driver.cuDeviceGetName(name.data(), name.size() - 1, device), "describe the GPU");
  std::size_t memory_bytes = 0;
  driver.check(driver.cuDeviceTotalMem(&memory_bytes, device), "describe the GPU");
  // The clock is in kHz, with two transfers a cycle. Some integrated GPUs report none.
  const double bytes_per_us = 2e-3 * attribute(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE) *
                              attribute(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH) / 8;
  const int architecture = 10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                           attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  const GpuInfo card{
      .name = name.data(),
      .architecture = architecture,
      .sm_count = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
      .threads_per_sm = attribute(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR),
      // Pascal has nothing to opt in to.
      .shared_bytes_per_block = std::max(attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN),
                                         attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK)),
      .shared_bytes_per_sm = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR),
      .l2_bytes = attribute(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE),
      .memory_bytes = static_cast<int64_t>(memory_bytes),
      .memory_bytes_per_us = std::max(bytes_per_us, 5e4),
      .peak_cycles_per_us = std::max(1e-3 * attribute(CU_DEVICE_ATTRIBUTE_CLOCK_RATE), 500.0),
      .rates = GpuRates::of(architecture),
      .is_integrated = attribute(CU_DEVICE_ATTRIBUTE_INTEGRATED) != 0,
      .reads_pageable_memory = attribute(CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS) != 0};
  return run_as != 0 ? card.running_as(run_as) : card;
}

Gpu::Gpu(const Driver& driver, int ordinal, Compiler compiler, int run_as)
    : info_(query_gpu(driver, ordinal, run_as)), compiler_(std::move(compiler)), driver_(&driver), ordinal_(ordinal) {
  if (info_.architecture < kOldestArchitecture) {
    fail(Code::kDevice, "cuda:{} ({}) is sm_{}, and the oldest that Temper supports is sm_{}", ordinal, info_.name,
         info_.architecture, kOldestArchitecture);
  }
  // Never released: starting a context takes a large part of a second, and the next engine would pay that again.
  driver.check(driver.cuDevicePrimaryCtxRetain(&context_, device_at(driver, ordinal)), "open the GPU");
}

Gpu::Gpu(GpuInfo info, Compiler compiler) : info_(std::move(info)), compiler_(std::move(compiler)) {}

const Driver& Gpu::driver() const {
  if (!is_present()) fail(Code::kDevice, "{} is a target to compile for, not a GPU of this machine", info_.name);
  return *driver_;
}

Memory Gpu::allocate(int64_t size_bytes) const {
  const Memory charge = MemoryAccount::charge(Location::Kind::kCuda, size_bytes);
  const Scope scope(*this);
  if (Memory block = allocate_from_user({Location::Kind::kCuda, ordinal_}, size_bytes)) {
    return {block.get(), [gpu = shared_from_this(), charge, block](void* /*pointer*/) mutable {
              const Scope freeing(*gpu);
              block.reset();
            }};
  }
  CUdeviceptr address = 0;
  const CUresult result = driver().cuMemAlloc(&address, std::max<int64_t>(size_bytes, 1));
  std::size_t free_bytes = 0;
  std::size_t total_bytes = 0;
  // A size beyond the address space counts as an invalid value.
  if ((result == CUDA_ERROR_OUT_OF_MEMORY || result == CUDA_ERROR_INVALID_VALUE) &&
      driver().cuMemGetInfo(&free_bytes, &total_bytes) == CUDA_SUCCESS) {
    throw Error(
        Code::kOutOfMemory,
        text("cuda:{} ({}) is out of memory: {} bytes ({}) are needed, and {} of {} are free", ordinal_, info_.name,
             size_bytes, byte_count_text(size_bytes), byte_count_text(static_cast<int64_t>(free_bytes)),
             byte_count_text(static_cast<int64_t>(total_bytes))))
        .add_note("try a smaller batch or a lower precision, or stop other users of the GPU");
  }
  driver().check(result, "allocate memory");
  return {reinterpret_cast<void*>(address),  // NOLINT(performance-no-int-to-ptr)
          [gpu = shared_from_this(), charge](void* pointer) {
            const Scope freeing(*gpu);
            gpu->driver().cuMemFree(device_address(pointer));  // It fails at exit, where nothing is left to free.
          }};
}

Memory Gpu::upload(const void* from_host, int64_t size_bytes) const {
  if (!is_present()) return MemoryAccount::charge(Location::Kind::kCuda, size_bytes);
  const std::shared_lock untimed = between_timings();
  Memory memory = allocate(size_bytes);
  if (size_bytes == 0) return memory;
  const Scope scope(*this);
  const Owned<CUstream> stream = make_stream(*this);
  driver().check(driver().cuMemcpyHtoDAsync(device_address(memory.get()), from_host, size_bytes, stream.get()),
                 "copy weights to the GPU");
  driver().check(driver().cuStreamSynchronize(stream.get()), "copy weights to the GPU");
  return memory;
}

std::shared_ptr<const Module> Gpu::module(std::uint64_t key,
                                          const std::function<std::shared_ptr<const Module>()>& load) const {
  const std::scoped_lock lock(modules_mutex_);
  std::shared_ptr<const Module> module = modules_[key].lock();
  if (!module) modules_[key] = module = load();
  return module;
}

std::shared_lock<std::shared_mutex> Gpu::between_timings() const {
  const std::scoped_lock turn(turnstile_);
  return std::shared_lock(timing_mutex_);
}

std::unique_lock<std::shared_mutex> Gpu::alone_for_timing() const {
  const std::scoped_lock turn(turnstile_);
  return std::unique_lock(timing_mutex_);
}

Gpu::Scope::Scope(const Gpu& gpu) noexcept : driver_(gpu.driver_) {
  if (driver_ == nullptr) return;
  // If these fail, so does the call that the scope is for, and that one reports it.
  CUcontext current = nullptr;
  if (driver_->cuCtxGetCurrent(&current) != CUDA_SUCCESS || current != gpu.context_) {
    pushed_ = driver_->cuCtxPushCurrent(gpu.context_) == CUDA_SUCCESS;
  }
  driver_->cuThreadExchangeStreamCaptureMode(&capture_mode_);
}

Gpu::Scope::~Scope() {
  if (driver_ == nullptr) return;
  driver_->cuThreadExchangeStreamCaptureMode(&capture_mode_);
  CUcontext popped = nullptr;
  if (pushed_) driver_->cuCtxPopCurrent(&popped);
}

}  // namespace temper::cuda
