// GEMMs of 16-bit floats: widened a band at a time, or multiplied in pairs.
#include <cmath>

#include "backends/cpu/gemm/bands.h"
#include "cpu/on_each_width.h"
#include "ir/text.h"
#include "loop/fusion.h"
#include "support/tensors.h"

namespace temper::cpu {
namespace {

TEST_ON_EACH_WIDTH(NarrowFloats);

/// `graph` has a `T` for the type.
std::string in_type(std::string graph, std::string_view dtype) {
  for (size_t place = graph.find('T'); place != std::string::npos; place = graph.find('T'))
    graph.replace(place, 1, dtype);
  return graph;
}

constexpr std::string_view kLinearLayer =
    "x: T[m,40]; w: T[83,40]; b: T[1,83]; r: T[m,83]; y = add(matmul(x, w), b); return ";
const testing::GraphCase kLinearCase{.sizes = {{{"m", 301}}, {{"m", 1}}}, .weights = {"w", "b"}};

TEST_P(NarrowFloats, HaveEveryKindOfEpilogue) {
  for (const char* dtype : {"f16", "bf16"}) {
    for (const char* result :
         {"y", "min(max(add(y, r), 0), 2)", "add(mul(y, sigmoid(y)), r)", "mul(sub(gelu(y), b), b)"})
      check_tactic("gemm", in_type(text("{}{}", kLinearLayer, result), dtype), kLinearCase);
  }
}

// The images are larger than a band, so bands slide, start again, and cross from one image to the next.
TEST_P(NarrowFloats, AreConvolvedInBands) {
  for (const char* window :
       {"pads_before=[1,1], pads_after=[1,1]", "strides=[2,2], dilations=[2,1], pads_before=[4,0]"}) {
    check_tactic("gemm", text("x: f16[3,41,50,8]; w: f16[4,3,1,4]; return conv(x, w, groups=2, {})", window),
                 {.weights = {"w"}});
    check_tactic("depthwise", text("x: bf16[3,31,20,20]; w: bf16[20,3,1,1]; return conv(x, w, groups=20, {})", window),
                 {.weights = {"w"}});
  }
}

TEST_P(NarrowFloats, ArePooledAndMovedWithoutWidening) {
  for (const DType dtype : {DType::kF16, DType::kBF16}) {
    std::vector<double> values = to_doubles(random_tensor(dtype, {1, 6, 7, 41}, 1, -3, 1));
    values[50] = NAN;
    values[400] = -NAN;
    values[900] = INFINITY;
    std::fill_n(values.begin() + 1000, 700, -INFINITY);
    for (const char* result : {"pool(x, kind=max, kernel=[3,2], strides=[2,1], pads_before=[1,1])",
                               "concat(x, slice(x, shape=[1,6,7,20], starts=[0,0,0,3], steps=[1,1,1,1]), axis=3)"}) {
      check(text("x: {}[1,6,7,41]; return {}", dtype, result),
            {.inputs = Tensors{tensor_of_doubles(dtype, {1, 6, 7, 41}, values)}, .tolerance = 0});
    }
  }
}

TEST(Bands, AreNeverLargerThanPromised) {
  for (const int64_t stride : {1, 2, 5}) {
    for (const int64_t pad : {0, 1, 2}) {
      const Graph graph = fuse(
          parse_graph(text("x: f16[4,7,2,1]; w: f16[1,3,1,1]; return conv(x, w, strides=[{},1], pads_before=[{},0])",
                           stride, pad)),
          {});
      const Problem problem = describe_step(graph, *graph.producer(graph.outputs[0].value));
      const ConvGeometry conv(*problem.as<ConvProblem>(), {});
      for (int64_t first = 0; first < conv.images * conv.height().output; ++first) {
        for (int64_t last = first; last < conv.images * conv.height().output; ++last) {
          const Band band = band_for(conv, first, last);
          ASSERT_LE(band.end - band.begin, band_size_for(conv, last - first + 1).most_elements) << stride << " " << pad;
        }
      }
    }
  }
}

TEST_P(NarrowFloats, AreMultipliedInPairsOfBf16) {
  if (GetParam() == InstructionSet::kAvx512 && !has_bf16_dot(GetParam())) GTEST_SKIP() << "it needs AVX-512 BF16";
  check_tactic("bf16_gemm", in_type(text("{}max(add(y, r), 0)", kLinearLayer), "bf16"), kLinearCase);
  check_tactic("bf16_gemm", "x: bf16[2,m,2100]; w: bf16[2,5,2100]; return matmul(x, w)",
               {.sizes = {{{"m", 7}}, {{"m", 2}}}});
  for (const char* layer :
       {"x: bf16[2,h,9,4]; w: bf16[20,3,3,4]; return conv(x, w, pads_before=[1,1], pads_after=[1,1])",
        "x: bf16[1,h,6,84]; w: bf16[70,2,3,42]; return conv(x, w, groups=2, strides=[2,1], pads_before=[1,2])",
        "x: bf16[1,h,4,6]; w: bf16[8,3,4,6]; return conv_transpose(x, w, strides=[2,2])"}) {
    check_tactic("bf16_gemm", layer, {.sizes = {{{"h", 5}}, {{"h", 2}}}, .weights = {"w"}});
  }
  // Small integers have exact sums, so a pair that is swapped or left out cannot hide in the tolerance.
  const auto small_integers = [](const Ints& shape, int seed) {
    return tensor_of_doubles(DType::kBF16, shape, to_doubles(random_tensor(DType::kI8, shape, seed, -3, 3)));
  };
  check_tactic("bf16_gemm", "x: bf16[13,26]; w: bf16[70,26]; return matmul(x, w)",
               {.inputs = Tensors{small_integers({13, 26}, 1), small_integers({70, 26}, 2)}, .tolerance = 0});
}

// Every configuration runs, so both the pairs and the widened operands do.
TEST_P(NarrowFloats, AttendInPairsOfBf16) {
  for (const char* causal : {"false", "true"}) {
    check_tactic(
        "attention",
        text("q: bf16[1,m,2,10]; k: bf16[1,n,1,10]; v: bf16[1,n,1,7]; return attention(q, k, v, scale=2, causal={})",
             causal),
        {.sizes = {{{"m", 71}, {"n", 211}}, {{"m", 5}, {"n", 1}}}, .tolerance = 6e-3});
  }
}

}  // namespace
}  // namespace temper::cpu
