#include "backends/cuda/function.h"

#include <algorithm>
#include <cctype>
#include <cstring>

#include "backends/cuda/device_sources.h"
#include "backends/cuda/handles.h"
#include "backends/cuda/stream/capture.h"
#include "support/hash.h"
#include "support/integers.h"
#include "support/log.h"
#include "support/parallel.h"

namespace temper::cuda {

/// A kernel in the driver. Its image is the kernel's name, a zero byte, and the cubin or the PTX.
class Module {
 public:
  Module(const Gpu& gpu, const std::string& image, bool prefers_l1)
      : gpu_(gpu.shared_from_this()), name_(image.c_str()) {
    if (name_.size() + 1 >= image.size()) fail(Code::kDamagedEngine, "the code of a kernel is cut short");
    if (!gpu.is_present()) return;
    const Driver& driver = gpu.driver();
    const Gpu::Scope scope(gpu);
    const std::string cubin = image.substr(name_.size() + 1);  // A copy, so that it is aligned.
    CUmodule module = nullptr;
    driver.check(driver.cuModuleLoadData(&module, cubin.data()), "load kernel " + name_);
    module_ = own(gpu, module, driver.cuModuleUnload);
    driver.check(driver.cuModuleGetFunction(&function_, module, name_.c_str()), "find kernel " + name_);
    allow_all_resources(prefers_l1);
  }

  const Gpu& gpu() const { return *gpu_; }
  const std::string& name() const { return name_; }
  CUfunction function() const { return function_; }

 private:
  void allow_all_resources(bool prefers_l1) const {
    if (gpu_->info().real_architecture() < 70) return;  // It has only the 48 KiB that need no asking.
    const Driver& driver = gpu_->driver();
    int static_bytes = 0;
    driver.check(driver.cuFuncGetAttribute(&static_bytes, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function_),
                 "inspect kernel " + name_);
    driver.check(driver.cuFuncSetAttribute(function_, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                           gpu_->info().shared_bytes_per_block - static_bytes),
                 "give shared memory to kernel " + name_);
    // Clusters of 16 blocks. Where this fails, so does a launch that needs them.
    if (gpu_->info().architecture >= 90) {
      driver.cuFuncSetAttribute(function_, CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1);
      // A multiprocessor must drain to change its split between shared memory and L1, which defeats programmatic
      // dependent launch. One split for all kernels takes 9% off MobileNetV2 and 11% off BERT at batch 1 on an H200.
      driver.cuFuncSetAttribute(function_, CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT,
                                prefers_l1 ? CU_SHAREDMEM_CARVEOUT_MAX_L1 : CU_SHAREDMEM_CARVEOUT_MAX_SHARED);
    }
  }

  std::shared_ptr<const Gpu> gpu_;
  std::string name_;
  Owned<CUmodule> module_;
  CUfunction function_ = nullptr;
};

namespace {

// The prefix keeps a layer called "exp" or "float" from meaning something else.
std::string entry_name(std::string_view name) {
  std::string entry = "temper_" + std::string(name.substr(0, 100));
  std::replace_if(entry.begin(), entry.end(), [](unsigned char c) { return c > 127 || std::isalnum(c) == 0; }, '_');
  return entry;
}

CUlaunchConfig launch_config(const LaunchShape& shape, const Module& module) {
  const auto [x, y, z] = shape.grid;
  if (x > INT32_MAX || y > UINT16_MAX || z > UINT16_MAX) {
    fail(Code::kUnsupported, "kernel {} would need {} x {} x {} blocks, which is more than CUDA allows", module.name(),
         x, y, z);
  }
  return {.gridDimX = static_cast<unsigned>(x),
          .gridDimY = static_cast<unsigned>(y),
          .gridDimZ = static_cast<unsigned>(z),
          .blockDimX = static_cast<unsigned>(shape.block.x),
          .blockDimY = static_cast<unsigned>(shape.block.y),
          .blockDimZ = static_cast<unsigned>(shape.block.z),
          .sharedMemBytes = static_cast<unsigned>(shape.shared_bytes)};
}

}  // namespace

void KernelArguments::add_bytes(const void* value, std::size_t size_bytes, std::size_t alignment) {
  const auto offset =
      static_cast<std::size_t>(round_up(static_cast<int64_t>(size_bytes_), static_cast<int64_t>(alignment)));
  TEMPER_CHECK(count_ < kMostParameters && offset + size_bytes <= kMostBytes);
  std::memcpy(&bytes_[offset], value, size_bytes);
  offsets_[count_++] = offset;
  size_bytes_ = offset + size_bytes;
}

void KernelArguments::add_member(std::uint64_t value) {
  TEMPER_CHECK(count_ > 0 && size_bytes_ + sizeof(value) <= kMostBytes);
  std::memcpy(&bytes_[size_bytes_], &value, sizeof(value));
  size_bytes_ += sizeof(value);
}

Function::Function(const Gpu& gpu, const KernelSource& source, CodeCache& code) {
  const std::string target = gpu.info().target() + (source.is_architecture_specific ? "a" : "");
  const std::string whole = expand_includes(source.text);
  const std::uint64_t key = hash_text(whole, hash_text(target));
  const auto image = code.get(key, [&] {
    const std::string name = entry_name(source.name);
    log(LogLevel::kDebug, "compiling {} for {}:\n{}", name, target, source.text);
    return name + '\0' + gpu.compiler()(text("#define KERNEL_NAME {}\n{}", name, whole), target);
  });
  // The driver never frees some 280 bytes for each thread that has loaded a module, and workers are new for each
  // engine. This also keeps the load, which stalls the GPU, out of that thread's timings.
  on_calling_thread([&] {
    module_ = gpu.module(key, [&] { return std::make_shared<const Module>(gpu, *image, source.prefers_l1); });
  });
}

CUfunction Function::native() const { return module_->function(); }

void Function::launch(Stream& stream, const LaunchShape& shape, const KernelArguments& arguments) const {
  if (shape.grid.x == 0 || shape.grid.y == 0 || shape.grid.z == 0) return;
  const Gpu& gpu = module_->gpu();
  CUlaunchConfig config = launch_config(shape, *module_);
  config.hStream = native_stream(stream);

  std::array<CUlaunchAttribute, 2> attributes{};
  config.attrs = attributes.data();
  if (const auto [x, y, z] = shape.cluster; x * y * z > 1) {
    CUlaunchAttribute& cluster = attributes[config.numAttrs++];
    cluster.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
    cluster.value.clusterDim = {static_cast<unsigned>(x), static_cast<unsigned>(y), static_cast<unsigned>(z)};
  }
  if (may_launch_early(gpu, config.hStream)) {
    CUlaunchAttribute& early = attributes[config.numAttrs++];
    early.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
    early.value.programmaticStreamSerializationAllowed = 1;
  }

  std::array<void*, KernelArguments::kMostParameters> parameters{};
  for (std::size_t i = 0; i < arguments.count_; ++i) {
    parameters[i] = const_cast<std::byte*>(&arguments.bytes_[arguments.offsets_[i]]);
  }
  const CUresult result = gpu.driver().cuLaunchKernelEx(&config, native(), parameters.data(), nullptr);
  if (result != CUDA_SUCCESS) gpu.driver().check(result, "launch kernel " + module_->name());
}

}  // namespace temper::cuda
