// As much of CUDA as generated kernels use, in plain C++. It goes in front of a kernel, and `SHIM_EXPORT` after it.
#include "shim_hooks.h"

static ShimHooks* shim;

#define __device__
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static
#define threadIdx (shim->thread)
#define blockIdx (shim->block)
#define blockDim (shim->block_size)
#define gridDim (shim->grid_size)
#define memcpy __builtin_memcpy
#define __popc __builtin_popcount
#define __clz __builtin_clz
#define __ffs __builtin_ffs

// clang-format off
#define UNARY(name) extern "C" double name(double); extern "C" float name##f(float);
#define BINARY(name) extern "C" double name(double, double); extern "C" float name##f(float, float);
UNARY(fabs) UNARY(floor) UNARY(ceil) UNARY(rint) UNARY(sqrt) UNARY(exp) UNARY(exp2) UNARY(expm1) UNARY(log) UNARY(log1p)
UNARY(sin) UNARY(cos) UNARY(tan) UNARY(asin) UNARY(acos) UNARY(atan) UNARY(sinh) UNARY(cosh) UNARY(tanh)
UNARY(asinh) UNARY(acosh) UNARY(atanh) UNARY(erf) UNARY(erfc) BINARY(fmod) BINARY(pow) BINARY(fmin) BINARY(fmax)
extern "C" float fmaf(float, float, float);
static float rsqrtf(float x) { return 1 / sqrtf(x); }
// clang-format on
static double rsqrt(double x) { return 1 / sqrt(x); }
static float __fmul_rn(float a, float b) { return a * b; }
static double __dmul_rn(double a, double b) { return a * b; }

static void atomicMax(unsigned* place, unsigned value) { *place = *place < value ? value : *place; }
static unsigned atomicAdd(unsigned* place, unsigned value) { return (*place += value) - value; }
static void __syncthreads() { shim->wait_for_block(); }
static void __syncwarp() { shim->exchange_in_warp(0); }

static unsigned __ballot_sync(unsigned, bool vote) {
  const unsigned long long* votes = shim->exchange_in_warp(vote);
  unsigned result = 0;
  for (int lane = 0; lane < 32; ++lane) result |= unsigned(votes[lane]) << lane;
  return result;
}

template <class T>
static T __shfl_sync(unsigned, T value, int lane) {
  unsigned long long bits = 0;
  memcpy(&bits, &value, sizeof(T));
  memcpy(&value, shim->exchange_in_warp(bits) + lane % 32, sizeof(T));
  return value;
}

template <class T>
static T __shfl_xor_sync(unsigned mask, T value, int lane_mask) {
  return __shfl_sync(mask, value, threadIdx.x ^ lane_mask);
}

template <class T>
static T __shfl_up_sync(unsigned mask, T value, unsigned delta) {
  return __shfl_sync(mask, value, threadIdx.x % 32 < delta ? threadIdx.x : threadIdx.x - delta);
}

template <auto kKernel, class... Parameters>
static ShimKernel describe_kernel(void (*)(Parameters...)) {
  static const unsigned long bytes[] = {sizeof(Parameters)..., 0};
  struct Call {
    explicit Call(Parameters... parameters) { kKernel(parameters...); }
  };
  // Braces evaluate from left to right.
  return {&shim, [](void** parameters) { Call{*static_cast<Parameters*>(*parameters++)...}; }, bytes};
}

#define SHIM_EXPORT                                                            \
  extern "C" __attribute__((visibility("default"))) ShimKernel shim_kernel() { \
    return describe_kernel<KERNEL_NAME>(KERNEL_NAME);                          \
  }
