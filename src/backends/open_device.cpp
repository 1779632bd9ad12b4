#include "backends/open_device.h"

#include <charconv>

#include "backends/cpu/cpu_device.h"
#include "backends/cuda/cuda_device.h"
#include "support/log.h"

namespace temper {
namespace {

std::shared_ptr<Device> open_best_device(int threads) {
  if (has_nvidia_hardware()) {
    try {
      return open_default_cuda_device();
    } catch (const Error& error) {
      log(LogLevel::kWarning, "this machine has a GPU, but it cannot be used: {}", error.what());
    }
  }
  return open_cpu_device(threads);
}

std::optional<int> cuda_ordinal(std::string_view request) {
  if (request == "cuda") return 0;
  constexpr std::string_view kPrefix = "cuda:";
  if (!request.starts_with(kPrefix)) return std::nullopt;
  int ordinal = -1;
  const char* const end = request.data() + request.size();
  const bool is_number = std::from_chars(request.data() + kPrefix.size(), end, ordinal).ptr == end;
  return is_number && ordinal >= 0 ? std::optional(ordinal) : std::nullopt;
}

}  // namespace

std::shared_ptr<Device> open_device(std::string_view request, int threads) {
  if (threads < 0) fail(Code::kInvalidArgument, "the number of threads is {}, but cannot be negative", threads);
  if (request == "cpu") return open_cpu_device(threads);
  if (const std::optional<int> ordinal = cuda_ordinal(request)) return open_cuda_device(*ordinal);
  if (request != "auto")
    fail(Code::kInvalidArgument, "the device {} is not one of auto, cpu, cuda and cuda:N", quote(request));
  std::shared_ptr<Device> device = open_best_device(threads);
  log(LogLevel::kInfo, "using {}: {}", device->location().is_host() ? "the CPU" : "the GPU", device->name());
  return device;
}

}  // namespace temper
