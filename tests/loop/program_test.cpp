#include "loop/program.h"

#include <gtest/gtest.h>

#include "ir/text.h"
#include "loop/check_fusion.h"
#include "support/tensors.h"

namespace temper::testing {
namespace {

const std::vector<Bindings> kProgramSizes = {{{"n", 2}, {"s", 3}}, {{"n", 1}, {"s", 1}}, {{"n", 3}, {"s", 0}}};

bool mentions(const loop::Program& program, std::string_view word) {
  return program.str().find(word) != std::string::npos;
}

int count_kind(const loop::Program& program, loop::Instruction::Kind kind) {
  return std::count_if(program.code.begin(), program.code.end(), [&](const auto& each) { return each.kind == kind; });
}

TEST(Program, MergesAxesAndSharesEqualWork) {
  EXPECT_EQ(fuse_and_check("x: f32[n,1,s,4]; return add(exp(x), exp(x))", kProgramSizes).program().str(),
            "parallel @p0<4*n*s\n"
            "  %0: f32 = in0[@p0]\n"
            "  %1: f32 = exp(%0)\n"
            "  %2: f32 = add(%1, %1)\n"
            "  out0[@p0] = %2\n");
}

TEST(Program, SplitsAnAxisInsteadOfDividing) {
  const Fused fused = fuse_and_check(
      "x: f32[n,3,s,16]; return reshape(neg(transpose(x, order=[0,2,1,3])), shape=[n*s,48]), x", kProgramSizes);
  EXPECT_FALSE(mentions(*fused.steps[0].program, "floordiv"));
  const Fused flat = fuse_and_check(
      "x: f32[n,3,s,16]; return neg(reshape(transpose(x, order=[0,2,1,3]), shape=[n*s,48]))", kProgramSizes);
  EXPECT_FALSE(mentions(flat.program(), "floordiv") || mentions(flat.program(), "mod")) << flat.program().str();
}

TEST(Program, ReducesAlongContiguousMemory) {
  const Fused fused =
      fuse_and_check("x: f32[2,5,7]; return reduce(transpose(x, order=[0,2,1]), combine=sum, axes=[1,2])");
  ASSERT_EQ(fused.program().reduced.size(), 1);
  EXPECT_EQ(fused.program().reduced[0].extent, 35);
}

TEST(Program, KeepsOnlyTheGuardsThatCanFail) {
  EXPECT_FALSE(
      mentions(fuse_and_check("x: f32[n,s+2,6,4]; return pool(x, kind=max, kernel=[2,2], strides=[2,2])", {}).program(),
               " if "));
  const Fused padded = fuse_and_check(
      "x: f32[n,8,4]; return pool(x, kind=max, kernel=[3], strides=[2], pads_before=[1], pads_after=[1])",
      kProgramSizes);
  for (const loop::Instruction& instruction : padded.program().code) EXPECT_LE(instruction.guards.size(), 1);
}

TEST(Program, PadsAfterAFusedProducer) {
  fuse_and_check("x: f32[n,s]; return reindex(exp(x), 0, shape=[n,s+2], index=[@0,@1-1])", kProgramSizes);
}

TEST(Program, PadsALoadWithZerosWithoutASelect) {
  EXPECT_EQ(fuse_and_check("x: f32[n,s]; return reindex(x, 0, shape=[n,s+2], index=[@0,@1-1])", kProgramSizes)
                .program()
                .code.size(),
            1);
}

TEST(Program, DoesNotLoadAheadOfAnEmptyReduction) {
  fuse_and_check("x: f32[n,s]; return reduce(reindex(x, shape=[n,s], index=[@0,s-1]), combine=sum, axes=[1])",
                 kProgramSizes);
  fuse_and_check(
      "x: f32[2,0]; w: f32[3,0]; b: f32[1,3]; return add(matmul(x, w), b), reduce(x, combine=max, axes=[1])");
}

TEST(Program, ClampsGatheredIndicesThroughFusedProducers) {
  const Graph graph = parse_graph(R"(x: f32[3,4]; i: i64[6]
      data = reindex(reshape(transpose(x, order=[1,0]), shape=[12]), 7, shape=[14], index=[12-@0])
      return gather(data, i, shape=[6], from=[-1]))");
  const Ints indices = {Interval::kLowest, -1, 1, 12, 14, Interval::kHighest};
  expect_faithful(graph, fuse_all(graph),
                  {random_tensor(DType::kF32, {3, 4}, 1), tensor_of_ints(DType::kI64, {6}, indices)});
}

TEST(Program, GathersZerosFromEmptyData) {
  fuse_and_check("x: f32[s,2]; i: i32[n,1]; return gather(exp(x), i, shape=[n,2], from=[-1,1])", kProgramSizes);
}

TEST(Program, RoundsAtAnExplicitCastUnlessTheStoreDoes) {
  const auto narrowings = [](std::string_view graph) {
    return count_kind(fuse_and_check(graph).program(), loop::Instruction::Kind::kNarrow);
  };
  EXPECT_EQ(narrowings("x: f32[9]; return sub(cast(cast(x, to=bf16), to=f32), x)"), 1);
  EXPECT_EQ(narrowings("x: f32[9]; return cast(x, to=bf16)"), 0);
  EXPECT_EQ(narrowings("x: i4[9]; return cast(mul(x, x), to=i32)"), 1);
}

TEST(Program, BitcastsNarrowFloatsInMemory) {
  fuse_and_check("x: f16[n,s]; y: f32[n]; return bitcast(xor(bitcast(neg(x), to=u16), 1), to=f16), bitcast(y, to=i32)",
                 kProgramSizes);
}

TEST(Program, RunsEveryKindOfConvolution) {
  fuse_and_check(R"(x: f32[n,s,4]; w: f32[6,2,2]; q: u8[1,3,3,2]; v: i8[2,2,2,2]
      return conv(x, w, groups=2, strides=[2], dilations=[2], pads_before=[2], pads_after=[-1]),
             conv_transpose(x, w, groups=2, strides=[3], dilations=[2], pads_before=[1], pads_after=[-2]), conv(q, v))",
                 {{{"n", 2}, {"s", 3}}, {{"n", 1}, {"s", 6}}});
}

}  // namespace
}  // namespace temper::testing
