// The CUDA driver as a table of functions. It is opened when first needed, so nothing links against it, and tests can
// put a table of their own in its place.
#pragma once

#include <cuda.h>

#include <string_view>

namespace temper::cuda {

// Each function, with the CUDA version whose signature we call. Those newer than the driver are null.
// clang-format off
#define TEMPER_CUDA_DRIVER_FUNCTIONS(X)                   \
  X(cuInit, 12000)                                        \
  X(cuDriverGetVersion, 12000)                            \
  X(cuGetErrorName, 12000)                                \
  X(cuGetErrorString, 12000)                              \
  X(cuDeviceGetCount, 12000)                              \
  X(cuDeviceGet, 12000)                                   \
  X(cuDeviceGetName, 12000)                               \
  X(cuDeviceGetAttribute, 12000)                          \
  X(cuDeviceTotalMem, 12000)                              \
  X(cuDevicePrimaryCtxRetain, 12000)                      \
  X(cuCtxGetCurrent, 12000)                               \
  X(cuCtxGetDevice, 12000)                                \
  X(cuCtxPushCurrent, 12000)                              \
  X(cuCtxPopCurrent, 12000)                               \
  X(cuMemAlloc, 12000)                                    \
  X(cuMemFree, 12000)                                     \
  X(cuMemGetInfo, 12000)                                  \
  X(cuMemHostAlloc, 12000)                                \
  X(cuMemFreeHost, 12000)                                 \
  X(cuPointerGetAttributes, 12000)                        \
  X(cuMemcpyHtoDAsync, 12000)                             \
  X(cuMemcpyDtoHAsync, 12000)                             \
  X(cuMemcpyDtoDAsync, 12000)                             \
  X(cuMemcpy2DAsync, 12000)                               \
  X(cuMemsetD8Async, 12000)                               \
  X(cuStreamCreate, 12000)                                \
  X(cuStreamDestroy, 12000)                               \
  X(cuStreamSynchronize, 12000)                           \
  X(cuStreamWaitEvent, 12000)                             \
  X(cuStreamIsCapturing, 12000)                           \
  X(cuStreamBeginCapture, 12000)                          \
  X(cuStreamEndCapture, 12000)                            \
  X(cuStreamGetCaptureInfo, 12030)                        \
  X(cuStreamUpdateCaptureDependencies, 12030)             \
  X(cuThreadExchangeStreamCaptureMode, 12000)             \
  X(cuEventCreate, 12000)                                 \
  X(cuEventDestroy, 12000)                                \
  X(cuEventRecord, 12000)                                 \
  X(cuEventSynchronize, 12000)                            \
  X(cuEventQuery, 12000)                                  \
  X(cuEventElapsedTime, 12000)                            \
  X(cuGraphDestroy, 12000)                                \
  X(cuGraphNodeGetType, 12000)                            \
  X(cuGraphAddChildGraphNode, 12000)                      \
  X(cuGraphInstantiateWithFlags, 12000)                   \
  X(cuGraphUpload, 12000)                                 \
  X(cuGraphLaunch, 12000)                                 \
  X(cuGraphExecDestroy, 12000)                            \
  X(cuModuleLoadData, 12000)                              \
  X(cuModuleUnload, 12000)                                \
  X(cuModuleGetFunction, 12000)                           \
  X(cuFuncGetAttribute, 12000)                            \
  X(cuFuncSetAttribute, 12000)                            \
  X(cuOccupancyMaxActiveBlocksPerMultiprocessor, 12000)   \
  X(cuOccupancyMaxActiveClusters, 12000)                  \
  X(cuLaunchKernelEx, 12000)                              \
  X(cuTensorMapEncodeTiled, 12000)                        \
  X(cuTensorMapEncodeIm2col, 12000)                       \
  X(cuLaunchHostFunc, 12000)                              \
  X(cuGraphGetNodes, 12000)                               \
  X(cuGraphKernelNodeGetParams, 12000)                    \
  X(cuGraphMemcpyNodeGetParams, 12000)                    \
  X(cuGraphMemsetNodeGetParams, 12000)                    \
  X(cuFuncGetParamInfo, 12040)
// clang-format on

struct Driver {
#define TEMPER_DECLARE(name, version) decltype(&::name) name = nullptr;  // NOLINT(bugprone-macro-parentheses)
  TEMPER_CUDA_DRIVER_FUNCTIONS(TEMPER_DECLARE)
#undef TEMPER_DECLARE

  int version = 0;  ///< 13000 for CUDA 13.0.

  /// Throws unless `result` is success. `action` completes "CUDA could not ...".
  void check(CUresult result, std::string_view action) const;
};

/// The installed driver, initialised. Throws `kDevice`, with the reason, if there is none that works.
const Driver& system_driver();

}  // namespace temper::cuda
