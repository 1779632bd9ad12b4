// GEMMs of bytes are exact, whichever kernel the processor and the weights lead to.
#include "backends/cpu/gemm/panels.h"
#include "backends/cpu/gemm/quads.h"
#include "cpu/on_each_width.h"
#include "support/tensors.h"

namespace temper::cpu {
namespace {

TEST_ON_EACH_WIDTH(Int8Gemms);

std::string literal(const Tensor& weights) {
  return text("i8{}{{{}}}", bracketed(weights.shape()), join(to_ints(weights), ","));
}

TEST_P(Int8Gemms, AreExactPastWhatAFloatCanSum) {
  check_tactic("gemm", "x: u8[7,1500]; w: u8[19,1500]; return matmul(x, w)",
               {.inputs = Tensors{random_tensor(DType::kU8, {7, 1500}, 1, 250, 255),
                                  random_tensor(DType::kU8, {19, 1500}, 2, 250, 255)},
                .tolerance = 0});
}

TEST_P(Int8Gemms, AreExactWithConstantWeightsOfSevenBitsOrEight) {
  struct Case {
    Ints x;
    Ints w;
    std::string_view product;
  };
  const std::vector<Case> cases = {{{13, 2052}, {37, 2052}, "matmul(x, w)"},
                                   {{2, 5, 6, 8}, {9, 3, 3, 8}, "conv(x, w, pads_before=[1,2])"},
                                   {{2, 5, 6, 8}, {6, 2, 3, 4}, "conv(x, w, groups=2)"},
                                   {{1, 5, 5, 100}, {70, 3, 3, 100}, "conv(x, w, pads_before=[1,1])"}};
  for (const double peak : {64, 128}) {
    for (const auto& [x, w, product] : cases) {
      const std::string weights = literal(random_tensor(DType::kI8, w, 2, -peak, peak));
      check_tactic("gemm", text("x: u8{}; w = {}; return {}", bracketed(x), weights, product),
                   {.inputs = {{random_tensor(DType::kU8, x, 1, 0, 255)}}, .tolerance = 0});
    }
  }
}

TEST_P(Int8Gemms, DoNotSaturateOnEitherSideOfTheBound) {
  const std::vector<std::tuple<int64_t, int64_t, bool>> last_pairs = {
      {127, 1, true},  {-128, 0, true},   {127, -128, true}, {-64, -64, true},
      {127, 2, false}, {-128, -1, false}, {127, 127, false}, {-128, -128, false}};
  for (const auto& [first, second, is_bounded] : last_pairs) {
    const Tensor weights = tensor_of_ints(DType::kI8, {2, 4}, {0, 127, 127, 0, 64, 64, first, second});
    EXPECT_EQ(has_bounded_pairs(weights), is_bounded) << literal(weights);
    for (const int64_t rows : {1, 11}) {
      check_tactic("gemm", text("x: u8[{},4]; return matmul(x, {})", rows, literal(weights)),
                   {.inputs = {{random_tensor(DType::kU8, {rows, 4}, 1, 255, 255)}}, .tolerance = 0});
    }
  }
}

TEST_P(Int8Gemms, WinogradIsExact) {
  struct Case {
    Ints x;
    int64_t outputs;
    std::string_view pads;
  };
  for (const auto& [x, outputs, pads] :
       std::vector<Case>{{{2, 9, 11, 36}, 70, "pads_before=[1,1], pads_after=[1,1]"},
                         {{1, 5, 130, 4}, 5, "pads_before=[0,2], pads_after=[3,-1]"}}) {
    const std::string weights = literal(random_tensor(DType::kI8, {outputs, 3, 3, x.back()}, 2, -128, 128));
    check_tactic("integer_winograd", text("x: u8{}; return conv(x, {}, {})", bracketed(x), weights, pads),
                 {.inputs = {{random_tensor(DType::kU8, x, 1, 0, 255)}}, .tolerance = 0});
  }
  check_tactic("integer_winograd",
               "x: u8[n,h,12,8]; w: i8[19,3,3,8]; s: f32[1,1,1,19]; r: u8[n,h,12,19];"
               "y = mul(cast(conv(x, w, pads_before=[1,1], pads_after=[1,1]), to=f32), s);"
               "return cast(min(max(round(add(y, cast(r, to=f32))), 0), 255), to=u8)",
               {.sizes = {{{"n", 3}, {"h", 7}}, {{"n", 1}, {"h", 1}}}, .weights = {"w"}, .tolerance = 0});
}

TEST_P(Int8Gemms, WinogradIsExactForTheLargestSumsThatItTakes) {
  constexpr int64_t kChannels = 1824;
  const std::string weights = literal(random_tensor(DType::kI8, {1, 3, 3, kChannels}, 2, -128, -128));
  check_tactic("integer_winograd", text("x: u8[1,3,50,{}]; return conv(x, {})", kChannels, weights),
               {.inputs = {{random_tensor(DType::kU8, {1, 3, 50, kChannels}, 1, 255, 255)}}, .tolerance = 0});
}

TEST_P(Int8Gemms, DepthwiseLayersAreExact) {
  const std::string layer = text("x: u8[2,9,11,21]; p = conv(x, {}, groups=21, strides=[2,1], pads_before=[1,1]);",
                                 literal(random_tensor(DType::kI8, {21, 3, 3, 1}, 2, -128, 128)));
  for (const char* result : {"p", "cast(min(max(round(add(mul(cast(p, to=f32), 0.003), 90)), 0), 255), to=u8)"}) {
    check_tactic("depthwise", text("{} return {}", layer, result),
                 {.inputs = {{random_tensor(DType::kU8, {2, 9, 11, 21}, 1, 0, 255)}}, .tolerance = 0});
  }
}

// The tactic never calls these on a processor with VNNI.
TEST_P(Int8Gemms, TheKernelsForProcessorsWithoutVnniCoverEveryShapeOfTile) {
  constexpr int64_t kQuads = 11;
  const GemmKernels& kernels = gemm_kernels(GetParam());
  for (const auto& [multiply, peak] :
       {std::pair(kernels.multiply_bounded_quads, 64), std::pair(paired_bytes_kernel(GetParam()), 128)}) {
    for (int64_t rows = 1; multiply != nullptr && rows <= 13; ++rows) {
      for (int64_t columns = kernels.panel_columns; columns > 0; columns -= 3) {
        const Tensor x = random_tensor(DType::kU8, {rows, 4 * kQuads}, 1, 0, 255);
        const Tensor w = random_tensor(DType::kI8, {columns, 4 * kQuads}, 2, -peak, peak);
        const Panels panels(kernels, columns, kQuads);
        const Tensor packed = Tensor::empty(DType::kF32, {panels.elements()});
        panels.pack(0, static_cast<const float*>(w.data()), kQuads, 1, static_cast<float*>(packed.data()));
        const Tensor sums = Tensor::empty(DType::kI32, {rows, columns});
        multiply({.rows = {rows, static_cast<const float*>(x.data()), kQuads},
                  .depth = kQuads,
                  .panel = static_cast<const float*>(packed.data()),
                  .columns = columns,
                  .to = {static_cast<float*>(sums.data()), columns}});

        const Ints left = to_ints(x);
        const Ints right = to_ints(w);
        Ints expected(rows * columns);
        for (int64_t i = 0; i < rows * columns; ++i)
          for (int64_t k = 0; k < 4 * kQuads; ++k)
            expected[i] += left[i / columns * 4 * kQuads + k] * right[i % columns * 4 * kQuads + k];
        ASSERT_EQ(to_ints(sums), expected) << rows << " by " << columns << ", weights up to " << peak;
      }
    }
  }
}

}  // namespace
}  // namespace temper::cpu
