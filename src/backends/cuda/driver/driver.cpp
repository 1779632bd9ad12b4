#include "backends/cuda/driver/driver.h"

#include <variant>

#include "backends/cuda/driver/library.h"
#include "support/fail.h"

namespace temper::cuda {
namespace {

constexpr int kOldestDriver = 12000;

Driver open_driver() {
  const Library& library = open_library(LibraryId::kDriver);
  Driver driver;
  library.load(driver.cuDriverGetVersion, "cuDriverGetVersion");
  if (driver.cuDriverGetVersion(&driver.version) != CUDA_SUCCESS || driver.version < kOldestDriver) {
    throw Error(Code::kDevice,
                text("the NVIDIA driver at {} supports CUDA {}, and 12.0 is needed", library.path, library.version))
        .add_note("install driver 525 or later");
  }

  decltype(&::cuGetProcAddress) get_address = nullptr;
  library.load(get_address, "cuGetProcAddress_v2");
  const auto find = [&](const char* name, int version) -> void* {
    if (version > driver.version) return nullptr;
    void* address = nullptr;
    if (get_address(name, &address, version, CU_GET_PROC_ADDRESS_LEGACY_STREAM, nullptr) != CUDA_SUCCESS ||
        address == nullptr) {
      fail(Code::kDevice, "the NVIDIA driver at {} has no function {}", library.path, name);
    }
    return address;
  };
#define TEMPER_FIND(name, version) driver.name = reinterpret_cast<decltype(driver.name)>(find(#name, version));
  TEMPER_CUDA_DRIVER_FUNCTIONS(TEMPER_FIND)
#undef TEMPER_FIND

  driver.check(driver.cuInit(0), "start");
  return driver;
}

std::string_view advice_for(CUresult result) {
  switch (result) {
    case CUDA_ERROR_NO_DEVICE:
      return "check that nvidia-smi lists a GPU, and that CUDA_VISIBLE_DEVICES does not hide it";
    case CUDA_ERROR_NOT_INITIALIZED:
      return "CUDA does not work in a process that was forked after its parent used it; spawn the process instead";
    case CUDA_ERROR_SYSTEM_DRIVER_MISMATCH:
      return "the driver's library and its kernel module differ in version; a restart usually mends that";
    case CUDA_ERROR_ILLEGAL_ADDRESS:
    case CUDA_ERROR_MISALIGNED_ADDRESS:
    case CUDA_ERROR_ILLEGAL_INSTRUCTION:
    case CUDA_ERROR_LAUNCH_FAILED:
      return "CUDA cannot recover from this until the process restarts; check the device pointers that were passed in";
    default:
      return "";
  }
}

}  // namespace

void Driver::check(CUresult result, std::string_view action) const {
  if (result == CUDA_SUCCESS) return;
  const char* name = nullptr;
  const char* meaning = nullptr;
  if (cuGetErrorName(result, &name) != CUDA_SUCCESS) name = "an unknown code";
  if (cuGetErrorString(result, &meaning) != CUDA_SUCCESS) meaning = "an unknown error";
  Error error(result == CUDA_ERROR_OUT_OF_MEMORY ? Code::kOutOfMemory : Code::kDevice,
              text("CUDA could not {}: {} ({})", action, meaning, name));
  if (const std::string_view advice = advice_for(result); !advice.empty()) error.add_note(advice);
  throw error;
}

const Driver& system_driver() {
  // Never destroyed, since a static object of the caller's may free device memory at exit.
  static const auto* const outcome = []() -> std::variant<Driver, Error>* {
    try {
      return new std::variant<Driver, Error>(open_driver());
    } catch (const Error& error) {
      return new std::variant<Driver, Error>(error);
    }
  }();
  if (const auto* error = std::get_if<Error>(outcome)) throw *error;
  return std::get<Driver>(*outcome);
}

}  // namespace temper::cuda
