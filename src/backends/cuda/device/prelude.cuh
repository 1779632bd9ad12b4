// What every kernel starts with. Like all our device code it needs no header of the CUDA toolkit. Without
// `__CUDA_ARCH__` it is plain C++, which is how the tests run generated kernels on a machine that has no GPU.
#pragma once

#define DEVICE __device__ __forceinline__
#define UNROLL _Pragma("unroll")
#define FOR_EACH(name, count) UNROLL for (int name = 0; name < (count); ++name)

// 1204 for NVRTC 12.4. Sources that choose by it have one text, and so one key, whichever release compiles them.
#define COMPILER_VERSION (100 * __CUDACC_VER_MAJOR__ + __CUDACC_VER_MINOR__)

using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long long;
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
using f32 = float;
using f64 = double;

/// Lets the next kernel start, up to its own `grid_dependency_wait`.
DEVICE void release_dependents() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

/// Waits until the kernels before this one have finished and their writes are visible. Every kernel must call it, even
/// one that reads nothing: the next kernel takes the end of this one as proof that those have ended too.
DEVICE void grid_dependency_wait() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

template <class To, class From>
DEVICE To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From), "");
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

template <class T>
DEVICE T lesser(T a, T b) {
  return a < b ? a : b;
}

template <class T>
DEVICE T greater(T a, T b) {
  return a < b ? b : a;
}

/// Elements that move to or from memory in one instruction, or in several of 16 bytes.
template <class T, int kCount>
struct alignas(sizeof(T) * kCount < 16 ? sizeof(T) * kCount : 16) Pack {
  T lanes[kCount];

  DEVICE T& operator[](int lane) { return lanes[lane]; }
  DEVICE const T& operator[](int lane) const { return lanes[lane]; }
};

/// Tells the compiler of the alignment that every operand has, so that it can merge neighbouring accesses.
template <class T>
DEVICE T* aligned(T* operand) {
  return static_cast<T*>(__builtin_assume_aligned(operand, 16));
}
