// The tactics that use AMX. They run on the processor's own where there is one, and otherwise on a model of it.
#include "backends/cpu/simd/amx.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>

#include "backends/cpu/cpu_device.h"
#include "support/tensors.h"
#include "testing/run_graph.h"

namespace temper::cpu {
namespace {

thread_local TileShape configured_shape;

std::array<float, 2> halves_of(const float* pair) {
  uint32_t bits = 0;
  std::memcpy(&bits, pair, sizeof bits);
  return {std::bit_cast<float>(bits << 16), std::bit_cast<float>(bits & 0xFFFF0000)};
}

/// Like the instructions, it takes its sizes from the configuration.
void multiply_as_amx_would(const TileGemm& gemm) {
  const auto [upper_rows, lower_rows, depth] = configured_shape;
  ASSERT_TRUE(upper_rows >= 1 && lower_rows >= 1 && std::max({upper_rows, lower_rows, depth}) <= kTileSide);
  ASSERT_TRUE(!gemm.step_offsets.empty() && gemm.columns <= kTileBlockSide);
  for (int64_t row = 0; row < upper_rows + (gemm.row_count > kTileSide ? lower_rows : 0); ++row) {
    float* const sums = gemm.sums + row * gemm.sum_stride;
    if (!gemm.accumulates) std::fill_n(sums, gemm.columns, 0.F);
    const float* weights = gemm.panel;
    for (const int64_t offset : gemm.step_offsets) {
      for (int64_t k = 0; k < depth; ++k, weights += gemm.panel_stride) {
        const auto [x0, x1] = halves_of(gemm.rows + row * gemm.row_stride + offset + k);
        for (int64_t column = 0; column < gemm.columns; ++column) {
          const auto [w0, w1] = halves_of(weights + column);
          sums[column] += x0 * w0 + x1 * w1;
        }
      }
    }
  }
}

constexpr TileUnit kModelOfAmx{[](const TileShape& shape) { configured_shape = shape; }, multiply_as_amx_would,
                               [] { configured_shape = {}; }};

class Amx : public ::testing::Test {
 protected:
  void check(std::string_view tactic, std::string_view graph, const testing::GraphCase& options) const {
    SCOPED_TRACE(graph);
    testing::expect_tactic_matches_reference(device_, tactic, graph, options);
  }

  // Rounding the result to bf16 costs 2e-3, and a tap that is left out costs far more.
  void check_layer(std::string_view graph, std::vector<Bindings> sizes = {{}}) const {
    check("amx", graph, {.sizes = std::move(sizes), .weights = {"w"}, .tolerance = 3e-3});
  }

  static std::shared_ptr<Device> open() {
    if (find_amx() != nullptr) return open_cpu_device(3);
    return open_cpu_device(3, InstructionSet::kAvx2, &kModelOfAmx);
  }

  std::shared_ptr<Device> device_ = open();
};

TEST_F(Amx, MultipliesMatricesOfAnySize) {
  for (const int64_t depth : {1, 64, 72, 74, 131})
    check_layer(text("x: bf16[m,{}]; w: bf16[83,{}]; return matmul(x, w)", depth, depth),
                {{{"m", 113}}, {{"m", 1}}, {{"m", 16}}, {{"m", 33}}});
  check_layer("x: bf16[40,32]; w: bf16[330,32]; return matmul(x, w)");
  check_layer("x: bf16[m,3,32]; w: bf16[1,5,32]; return matmul(transpose(x, order=[1,0,2]), w)", {{{"m", 35}}});
}

TEST_F(Amx, ConvolvesWithAnyWindow) {
  for (const char* layer :
       {"x: bf16[2,h,9,32]; w: bf16[40,3,3,32]; return conv(x, w, pads_before=[1,1], pads_after=[1,1])",
        "x: bf16[1,h,37,3]; w: bf16[16,7,7,3]; return conv(x, w, strides=[2,2], pads_before=[3,3], pads_after=[3,2])",
        "x: bf16[7,h,5,1]; w: bf16[3,1,1,1]; return conv(x, w, strides=[3,2])",
        "x: bf16[1,h,50,6]; w: bf16[8,3,2,6]; return conv(x, w, dilations=[2,40], strides=[3,1], pads_before=[5,0])",
        "x: bf16[1,h,6,21]; w: bf16[51,2,3,7]; return conv(x, w, groups=3, strides=[2,1], pads_before=[1,4])",
        "x: bf16[2,4,h,5,4]; w: bf16[8,3,2,3,4]; return conv(x, w, strides=[2,1,1], pads_before=[1,0,1])",
        "x: bf16[h,150,16]; w: bf16[8,3,16]; return conv(x, w, strides=[2], pads_before=[1], pads_after=[1])"})
    check_layer(layer, {{{"h", 11}}, {{"h", 2}}});
}

TEST_F(Amx, CutsLinesThatOutgrowTheCache) {
  check_layer("x: bf16[1,10,66,512]; w: bf16[1,2,2,512]; return conv(x, w, pads_before=[1,1])");
}

TEST_F(Amx, KeepsNanInsideItsWindows) {
  std::vector<double> pixels(3 * 40, 1);
  pixels[3 * 20] = NAN;
  check("amx", "x: bf16[1,40,3]; w: bf16[2,3,3]; return conv(x, w)",
        {.weights = {"w"}, .inputs = Tensors{tensor_of_doubles(DType::kBF16, {1, 40, 3}, pixels)}});
}

TEST_F(Amx, HasEveryKindOfEpilogue) {
  for (const char* result : {"y", "min(max(add(y, r), 0), 2)", "add(mul(y, sigmoid(y)), r)", "gelu(y)", "gelu_tanh(y)",
                             "sigmoid(y)", "mul(sub(gelu(y), b), b)", "mul(y, r)", "cast(y, to=f32)"}) {
    check("amx",
          text("x: bf16[m,40]; w: bf16[83,40]; b: bf16[1,83]; r: bf16[m,83]; y = add(matmul(x, w), b); return {}",
               result),
          {.sizes = {{{"m", 37}}}, .weights = {"w", "b"}, .tolerance = 8e-3});
  }
}

TEST_F(Amx, AddsToAResidualOfF32) {
  check_layer(
      "x: bf16[37,40]; w: bf16[83,40]; b: f32[1,83]; r: f32[37,83];"
      "return add(add(cast(matmul(x, w), to=f32), b), r)");
}

TEST_F(Amx, ActivatesNumbersOfAnySize) {
  for (const char* result : {"mul(y, sigmoid(y))", "gelu(y)", "gelu_tanh(y)"}) {
    for (const std::vector<double>& values : {std::vector<double>{-3e38, -1e20, -1e4, -90, -9, -2, -0.5, 0, 0.25, 1},
                                              {NAN, INFINITY, 3e38, 1e20},
                                              {7, 90, 1e4}}) {
      const Ints shape = {std::ssize(values), 1};
      check("amx", text("x: bf16[{},1]; y = matmul(x, bf16[2,1]{{1,0.5}}); return {}", shape[0], result),
            {.inputs = Tensors{tensor_of_doubles(DType::kBF16, shape, values)}, .tolerance = 4e-3});
    }
  }
}

TEST_F(Amx, Attends) {
  for (const char* rest : {"scale=0.5", "scale=0.5, causal=true", "mask, scale=0.5", "scale=1e12", "scale=-1"}) {
    const bool has_mask = std::string_view(rest).starts_with("mask");
    check("attention",
          text("q: bf16[1,m,2,41]; k: bf16[1,n,1,41]; v: bf16[1,n,1,39]; {} return attention(q, k, v, {})",
               has_mask ? "mask: bf16[1,1,m,n];" : "", rest),
          {.sizes = {{{"m", 37}, {"n", 211}}, {{"m", 5}, {"n", 1}}}, .tolerance = 6e-3});
  }
}

}  // namespace
}  // namespace temper::cpu
