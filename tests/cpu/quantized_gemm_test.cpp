// Matmuls with quantised weights, by each method and for each kind of code.
#include "cpu/on_each_width.h"
#include "ir/ops/quantized_weights.h"
#include "support/tensors.h"

namespace temper::cpu {
namespace {

TEST_ON_EACH_WIDTH(QuantizedGemms);

std::string random_literal(DType dtype, const Ints& shape, double low, double high) {
  return text("{}{}{{{}}}", dtype, bracketed(shape), join(to_doubles(random_tensor(dtype, shape, 7, low, high)), ","));
}

/// Its 35 columns end inside a vector.
std::string quantized_layer(const WeightFormat& format, DType scales, std::optional<DType> zero_points = {}) {
  constexpr int64_t kColumns = 35;
  const Ints by_group = {kColumns, format.groups()};
  const bool is_e4m3 = format.code_type == DType::kF8E4M3FN;
  return text(
      "x: f32[m,{0}]; w = dequantize_weights({1}, {2}{3}, code_type={4}, group_size={5}, k={0}, "
      "may_quantize_activations={6}); return matmul(x, w)",
      format.k,
      random_literal(format.storage_type(), {kColumns, format.row_bytes()}, is_e4m3 ? -0.1 : 0, is_e4m3 ? 0.1 : 255),
      random_literal(scales, by_group, -1, 1), zero_points ? ", " + random_literal(*zero_points, by_group, 0, 15) : "",
      format.code_type, format.group_size, format.may_quantize_activations);
}

TEST_P(QuantizedGemms, DecodeEachKindOfCodeForFewRowsAndForMany) {
  using enum DType;
  for (const std::string& graph :
       {quantized_layer({kU4, 48, 401}, kF16, kU8), quantized_layer({kU4, 32, 64}, kF32, kF32),
        quantized_layer({kU8, 16, 40}, kF32), quantized_layer({kU8, 32, 32}, kF16, kF32),
        quantized_layer({kF4E2M1, 16, 48}, kF16), quantized_layer({kF8E4M3FN, 64, 70}, kF32)}) {
    check_tactic("quantized_gemm", graph, {.sizes = {{{"m", 2}}, {{"m", 7}}}, .tolerance = 1e-5});
    check_tactic("loop", graph, {.sizes = {{{"m", 2}}}, .tolerance = 1e-5});
  }
}

// Where each block of activations is whole numbers up to 127, rounding them loses nothing.
TEST_P(QuantizedGemms, MultiplyBytesExactlyAndWithoutSaturating) {
  for (const int64_t rows : {1, 33}) {
    Ints x = to_ints(random_tensor(DType::kI8, {rows, 100}, 1, -127, 127));
    for (int64_t i = 0; i < std::ssize(x); ++i) x[i] = i < 32 ? 127 : i % 100 % 32 == 0 ? -127 : x[i];
    for (const DType codes : {DType::kU4, DType::kU8}) {
      check_tactic(
          "quantized_gemm", quantized_layer({codes, 64, 100, true}, DType::kF16, DType::kU8),
          {.sizes = {{{"m", rows}}}, .inputs = {{tensor_of_ints(DType::kF32, {rows, 100}, x)}}, .tolerance = 1e-5});
    }
  }
}

}  // namespace
}  // namespace temper::cpu
