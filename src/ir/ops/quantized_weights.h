// Weight-only quantisation. A row of K weights is cut into groups, and each weight is `(code - zero_point) * scale`,
// computed in f32, with the scale and the zero point of its group. Three operands hold them:
//
//   codes        [..., groups * group_size], as u8 or f8e4m3fn; or for 4 bits half as many u8, low nibble first.
//                What pads the last group is ignored.
//   scales       [..., groups], as f16 or f32.
//   zero points  [..., groups], as u8 or f32, and only for integer codes. Without them, they are 8 or 128.
//
// Codes, scales and zero points are finite.
#pragma once

#include "ir/op.h"

namespace temper {

struct WeightFormat {
  /// What a group's size is a multiple of: the K of an MMA instruction.
  static constexpr int64_t kGroupMultiple = 16;

  DType code_type = DType::kU4;  ///< u4, u8, f4e2m1 or f8e4m3fn.
  int64_t group_size = 32;
  int64_t k = 0;
  /// Whether a CPU may round the activations that these weights multiply to bytes, with a scale for every 32.
  bool may_quantize_activations = false;

  int64_t groups() const { return ceil_div(k, group_size); }
  int64_t row_bytes() const { return groups() * group_size * bit_width(code_type) / 8; }
  DType storage_type() const { return code_type == DType::kF8E4M3FN ? code_type : DType::kU8; }
  int default_zero_point() const { return is_float(code_type) ? 0 : 1 << (bit_width(code_type) - 1); }

  static void fields(auto& self, auto&& visit) {
    visit("code_type", self.code_type);
    visit("group_size", self.group_size);
    visit("k", self.k);
    visit("may_quantize_activations", self.may_quantize_activations);
  }
};

/// The weights themselves, as `to[..., k]`. Constant folding stops here, and fusion joins it with a matmul or a gather
/// of its rows, so that they are never all in memory.
struct DequantizeWeights {
  static constexpr std::string_view kName = "dequantize_weights";
  WeightFormat format;
  DType to = DType::kF32;

  static void fields(auto& self, auto&& visit) {
    WeightFormat::fields(self.format, visit);
    visit("to", self.to);
  }
  Types infer(Inference& in) const;
  Value expand(Builder& b, const std::vector<Value>& inputs) const;
};

/// A `MatMul` of its first input with the matrix that the others hold. Fusion makes these; a portable graph has none.
struct QuantizedMatMul {
  static constexpr std::string_view kName = "quantized_matmul";
  WeightFormat format;

  static void fields(auto& self, auto&& visit) { WeightFormat::fields(self.format, visit); }
  Types infer(Inference& in) const;
  Value expand(Builder& b, const std::vector<Value>& inputs) const;
};

/// f32, f16 or bf16: what quantised weights can be widened to.
bool is_weight_float(DType dtype);

}  // namespace temper
