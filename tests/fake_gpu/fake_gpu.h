// A GPU made of the host: a driver table whose memory is host memory and whose kernels are `HostKernel`s. It refuses
// what the real driver refuses, such as a call without a context, and runs the nodes of a graph in the least convenient
// order that their edges allow. Kernels with inline PTX do not run on it.
#pragma once

#include <cstdint>
#include <memory>

#include "backends/cuda/gpu.h"

namespace temper::testing {

inline constexpr int64_t kFakeMemoryBytes = int64_t{1} << 30;

/// How many blocks of memory, streams, events, graphs and modules exist.
int fake_gpu_object_count();

/// How many bytes have been copied between the host and the GPU.
int64_t fake_gpu_transferred_bytes();

const cuda::Driver& fake_driver();

/// Each kernel is also compiled with NVRTC: for one of the supported architectures in turn, or for the one that the
/// fake runs as.
std::string compile_for_fake_gpu(const std::string& source, const std::string& target);

/// As a kernel of a library's.
CUresult enqueue_on_fake_gpu(CUstream stream, const std::function<void()>& work);

/// What memory its kernels reach: as on a discrete card, on an Orin, or on a Thor.
enum class FakeMemory : std::uint8_t { kItsOwn, kTheHostsIfPinned, kAllOfTheHosts };

std::shared_ptr<const cuda::Gpu> make_fake_gpu(FakeMemory memory = FakeMemory::kItsOwn);

}  // namespace temper::testing
