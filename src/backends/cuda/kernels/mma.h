// What the tensor cores multiply, and the device code that has them do it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "support/dtype.h"

namespace temper::cuda {

/// Whatever its type, an MMA instruction takes this much of a row of A and of a column of B.
inline constexpr int kMmaBytes = 32;

/// The first architecture whose mma.sync we use. It takes f16 and bytes.
inline constexpr int kTuring = 75;
/// The first with bf16, TF32 and cp.async.
inline constexpr int kAmpere = 80;

/// The axis along which a matrix's elements are neighbours.
enum class Major : std::uint8_t { kK, kMN };

struct Mma {
  DType a = DType::kF16;
  DType b = DType::kF16;
  /// For f32: three TF32 products, as `device/gemm/tf32.cuh` explains. Otherwise f32 is rounded to TF32.
  bool is_split = false;
  /// For split products: all of B is under `kTiny`, and is packed times `kScale`.
  bool is_b_scaled = false;

  static constexpr float kTiny = 0x1p-60F;
  static constexpr float kScale = 0x1p24F;

  static std::optional<Mma> of(DType a, DType b, bool allow_tf32);

  int element_bytes() const { return static_cast<int>(dtype_size_bytes(a)); }
  bool is_tf32() const { return a == DType::kF32 && !is_split; }

  /// Why mma.sync cannot multiply these on that architecture, if it cannot.
  std::optional<std::string> object_to_warps(int architecture) const;
  /// Defines the type `Mma` as one of `device/gemm/warp_mma.cuh`.
  std::string define_for_warps(int architecture) const;
  /// The same from `device/gemm/warpgroup_mma.cuh`, for `n` columns. Only 16-bit operands may be MN-major.
  std::string define_for_warpgroups(int n, Major a_major, Major b_major) const;
  /// The same for an A of 16 bits that is in registers.
  std::string define_for_registers(int n) const;
};

}  // namespace temper::cuda
