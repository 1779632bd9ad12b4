// The part of cuBLASLt's binary interface that we call. It is the same in CUDA 12 and 13. The vendor's headers come
// only with a gigabyte of libraries, so building does not need them; a test compares these numbers where they are
// installed.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "backends/cuda/driver/driver.h"

namespace temper::cuda::cublas {

using Status = int;
using Object = void*;

inline constexpr Status kNotSupported = 15;
inline constexpr Status kInvalidValue = 7;

// NOLINTBEGIN(performance-enum-size): these are the library's ints.
enum DataType : int { kF32 = 0, kF64 = 1, kF16 = 2, kI8 = 3, kI32 = 10, kBF16 = 14 };
enum ComputeType : int { kCompute32F = 68, kCompute64F = 70, kCompute32I = 72, kComputeTf32 = 77 };
enum Operation : int { kAsIs = 0, kTransposed = 1 };
enum EpilogueFlag : std::uint32_t { kNoEpilogue = 1, kRelu = 2, kBias = 4, kGeluTanh = 32 };
enum MatmulAttribute : int { kOperationOfA = 3, kOperationOfB = 4, kEpilogue = 7, kBiasPointer = 8 };
enum LayoutAttribute : int { kBatchCount = 5, kBatchStride = 6 };
/// The alignments of B, C and D follow that of A.
enum PreferenceAttribute : int { kMaxWorkspaceBytes = 1, kReductionSchemes = 3, kAlignmentOfA = 5 };
// NOLINTEND(performance-enum-size)
inline constexpr std::uint32_t kReduceInComputeType = 2;

struct Suggestion {
  std::array<std::uint64_t, 8> algorithm;
  std::size_t workspace_bytes;
  Status status;
  float wave_count;
  std::array<int, 4> reserved;
};

struct Api {
  Status (*create)(Object* handle);
  const char* (*status_text)(Status);
  Status (*create_matmul)(Object*, ComputeType, DataType scale);
  Status (*destroy_matmul)(Object);
  Status (*set_matmul)(Object, MatmulAttribute, const void* value, std::size_t size_bytes);
  Status (*create_layout)(Object*, DataType, std::uint64_t rows, std::uint64_t columns, std::int64_t leading);
  Status (*destroy_layout)(Object);
  Status (*set_layout)(Object, LayoutAttribute, const void* value, std::size_t size_bytes);
  Status (*create_preference)(Object*);
  Status (*destroy_preference)(Object);
  Status (*set_preference)(Object, int attribute, const void* value, std::size_t size_bytes);
  Status (*suggest)(Object handle, Object matmul, Object a, Object b, Object c, Object d, Object preference, int most,
                    Suggestion* results, int* count);
  Status (*matmul)(Object handle, Object matmul, const void* alpha, const void* a, Object a_layout, const void* b,
                   Object b_layout, const void* beta, const void* c, Object c_layout, void* d, Object d_layout,
                   const void* algorithm, void* workspace, std::size_t workspace_bytes, CUstream stream);
};

}  // namespace temper::cuda::cublas
