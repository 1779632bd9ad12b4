// Types, constants and scalar operations as CUDA, in terms of `device/elements.cuh` and `device/math.cuh`.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "ir/ops/primitives.h"

namespace temper::cuda {

/// How an element is held in memory.
std::string_view element_type(DType dtype);
/// What an element is widened to for arithmetic.
DType wide_dtype(DType dtype);
std::string_view wide_type(DType dtype);

std::string float_literal(DType dtype, double value);
std::string typed_integer_literal(DType dtype, int64_t value);
/// Of the wide type.
std::string identity_literal(Combine combine, DType dtype);

/// How closely a float operation has to follow its definition.
enum class Accuracy : std::uint8_t {
  kByte,     ///< As `kQuick`, for the sigmoid of a SiLU that only ends up in bytes: its absolute error is what counts.
  kQuick,    ///< The result only ends up rounded to 16 bits, so the GPU's approximations will do.
  kFull,     ///< To the last bit or two, and FMA contraction is allowed.
  kUnfused,  ///< It feeds a floor, a comparison or the like, so FMA contraction is off.
};

/// `operands` are C expressions that bind as tightly as a name. All but the condition of a select have type `from`.
std::string map_expression(ScalarOp op, DType from, DType to, const std::vector<std::string>& operands,
                           Accuracy accuracy = Accuracy::kFull);

/// For two values of the wide type.
std::string combine_expression(Combine combine, DType dtype, const std::string& a, const std::string& b);

}  // namespace temper::cuda
