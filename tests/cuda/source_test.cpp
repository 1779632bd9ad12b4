// What generated source looks like, and which schedules are chosen for it.
#include <gmock/gmock.h>

#include "backends/cuda/codegen/epilogue.h"
#include "backends/cuda/device_sources.h"
#include "backends/cuda/driver/nvrtc.h"
#include "backends/cuda/loop/candidates.h"
#include "backends/cuda/loop/loop_source.h"
#include "ir/text.h"
#include "loop/fusion.h"

namespace temper::cuda {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;

Problem only_step(std::string_view graph_text) {
  const Graph graph = fuse(parse_graph(graph_text), {.keeps_attention = [](auto&&...) { return false; }});
  std::vector<Problem> problems;
  for (const Node& node : graph.nodes) {
    if (node.op.is<Step>()) problems.push_back(describe_step(graph, node));
  }
  EXPECT_EQ(problems.size(), 1);
  return problems.at(0);
}

Schedule untuned(const Problem& problem, const Bindings& typical = {}) {
  return rank_schedules(problem, typical, GpuInfo::typical(90))[0].schedule;
}

std::string source_of(std::string_view graph_text, const Bindings& typical = {}) {
  const Problem problem = only_step(graph_text);
  return print_loop(problem, *problem.program, Operands(*problem.program), untuned(problem, typical)).stages[0].text;
}

TEST(Indices, Have32BitsOnlyOnProof) {
  EXPECT_THAT(source_of("x: f32[1000000]; return exp(x)"), HasSubstr("const int point"));
  EXPECT_THAT(source_of("symbol n in [1,64]; x: f32[n,8]; return exp(x)", {{"n", 8}}), HasSubstr("const int point"));
  EXPECT_THAT(source_of("x: f32[n,8]; return exp(x)", {{"n", 8}}), HasSubstr("const i64 point"));
  // The positions of these threads fit, but not the offsets that they reach.
  EXPECT_THAT(source_of("x: u8[70000,70000]; return reduce(x, combine=max, axes=[1])"),
              AllOf(HasSubstr("const int point"), HasSubstr("70000 * i64(i0)")));
}

TEST(Accuracy, IsOnlyRelaxedForResultsOf16Bits) {
  EXPECT_THAT(source_of("x: f16[64]; return sigmoid(x)"), HasSubstr("quick_sigmoid"));
  EXPECT_THAT(source_of("x: f32[64]; return sigmoid(x)"), Not(HasSubstr("quick")));
  EXPECT_THAT(source_of("x: f16[64]; return floor(add(mul(sigmoid(x), x), x))"),
              AllOf(Not(HasSubstr("quick")), HasSubstr("__fmul_rn")));
}

TEST(UntunedSchedules, SuitTheShapeOfTheWork) {
  EXPECT_EQ(untuned(only_step("x: f16[4096,768]; return exp(x)")).width, 8);
  const Schedule norm = untuned(only_step("x: f16[4096,768]; return layer_norm(x, axes=[1])"));
  EXPECT_TRUE(norm.along == Along::kReduced && norm.unroll && norm.width == 8) << norm.str();
  const Schedule pool = untuned(only_step("x: f16[1,3136,96]; return reduce(x, combine=sum, axes=[1])"));
  EXPECT_TRUE(pool.along == Along::kParallel && pool.group_size > 1) << pool.str();
  EXPECT_GT(untuned(only_step("x: f32[16000000]; return reduce(x, combine=sum, axes=[0])")).splits, 100);
  EXPECT_EQ(untuned(only_step("x: f16[4096,4096]; return reindex(x, shape=[4096,4096], index=[@1,@0])")).transpose_axis,
            0);
}

TEST(UntunedSchedules, TurnTheWeightsOfADepthwiseConvolution) {
  Problem problem = only_step("x: f32[8,56,56,96]; w: f32[96,3,3,1]; return conv(x, w, groups=96)");
  EXPECT_FALSE(untuned(problem).transpose_constants);
  problem.constants[1] = Tensor::zeros(DType::kF32, {96, 3, 3, 1});
  EXPECT_TRUE(untuned(problem).transpose_constants && untuned(problem).width == 4) << untuned(problem).str();
}

TEST(Schedules, ThatDoNotSuitTheProgramAreRefused) {
  const Problem problem = only_step("x: f32[5,6]; return softmax(x, axis=1)");
  const std::string good = untuned(problem).str();
  EXPECT_EQ(Schedule::parse(good, *problem.program).str(), good);
  for (const std::string& bad :
       {std::string(), good + "!", Schedule{.along = Along::kReduced, .width = 4, .groups = 32}.str(),
        Schedule{.group_size = 3, .groups = 32}.str(), Schedule{.groups = 32, .transpose_axis = 4}.str()}) {
    EXPECT_THROW(Schedule::parse(bad, *problem.program), Error) << bad;
  }
}

TEST(Epilogue, UsesVectorsWhereItCanAndCompiles) {
  const Problem problem = only_step(R"(x: f16[n,32]; w: f16[44,32]; b: f16[1,44]; r: f16[44,n]
    return gelu(add(add(matmul(x, w), b), reindex(r, shape=[n,44], index=[@1,@0]))))");
  const loop::Program& program = problem.as<MatMulProblem>()->epilogue.program;
  ASSERT_EQ(EpilogueCode::widest(program), 4);
  const std::string definition = EpilogueCode(problem, program, 4).definition();
  EXPECT_THAT(definition, AllOf(HasSubstr("Packed<f16, 4>"), HasSubstr("Pack<f16, 4>"), HasSubstr("store_pack")));
  const std::string kernel = R"(extern "C" __global__ void product(const Epilogue epilogue) {
    const Epilogue::Accumulator sums[Epilogue::kWidth] = {};
    epilogue(0, blockIdx.x, threadIdx.x * Epilogue::kWidth, sums);
  })";
  EXPECT_FALSE(compile_with_nvrtc(expand_includes(definition + kernel), "sm_90a").empty());
}

}  // namespace
}  // namespace temper::cuda
