// The fake GPU behind the two functions through which a program reaches NVIDIA's driver.
#include <string_view>

#include "fake_gpu/fake_gpu.h"

namespace {

using temper::testing::fake_driver;

temper::cuda::Driver make_table() {
  temper::cuda::Driver table = fake_driver();
  table.cuInit = [](unsigned) { return CUDA_SUCCESS; };
  table.cuDriverGetVersion = cuDriverGetVersion;
  table.cuModuleLoadData = [](CUmodule* module, const void* source) {
    const std::string image = temper::testing::compile_for_fake_gpu(static_cast<const char*>(source), "sm_70");
    return fake_driver().cuModuleLoadData(module, image.c_str());
  };
  return table;
}

CUresult refuse() { return CUDA_ERROR_NOT_SUPPORTED; }

}  // namespace

extern "C" __declspec(dllexport) CUresult cuDriverGetVersion(int* version) {
  *version = fake_driver().version;
  return CUDA_SUCCESS;
}

extern "C" __declspec(dllexport) CUresult cuGetProcAddress_v2(const char* wanted, void** address, int, cuuint64_t,
                                                              CUdriverProcAddressQueryResult*) {
  static const temper::cuda::Driver table = make_table();
  *address = reinterpret_cast<void*>(refuse);
#define OFFER(name, version) \
  if (std::string_view(wanted) == #name && table.name != nullptr) *address = reinterpret_cast<void*>(table.name);
  TEMPER_CUDA_DRIVER_FUNCTIONS(OFFER)
  return CUDA_SUCCESS;
}
