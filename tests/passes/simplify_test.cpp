#include <gtest/gtest.h>

#include "ir/ops.h"
#include "passes/expect.h"

namespace temper::testing {
namespace {

TEST(FoldConstants, EvaluatesChains) {
  expect_rewrite("fold_constants",
                 "x: f32[2,2]; return add(x, transpose(mul(f32[2,2]{1,2,3,4}, f32[2,1]{2,3}), order=[1,0]))",
                 "x: f32[2,2]; return add(x, f32[2,2]{2,9,4,12})");
  expect_rewrite("fold_constants", "return concat(f32[2,1]{1,2}, f32[2,2]{3,4,5,6}, axis=1)",
                 "return f32[2,3]{1,3,4,2,5,6}");
}

TEST(FoldConstants, LeavesWhatWouldGrowOrIsQuantised) {
  expect_no_rewrite("fold_constants", "return broadcast(1, shape=[100,100]), iota(shape=[100,100], axis=1)");
  expect_no_rewrite("fold_constants", "w1: f32[2000,1]; w2: f32[1,2000]; return mul(w1, w2)");
  expect_no_rewrite("fold_constants", "return dequantize(i8[2]{1,2}, f32[]{0.5}, i8[]{0})");
  expect_no_rewrite("fold_constants",
                    "x: f32[n]; return slice(f32[4]{1,2,3,4}, shape=[1], starts=[min(n,3)], steps=[1])");
}

TEST(ShrinkMapOperands, ComputesBeforeRepeating) {
  expect_rewrite("shrink_map_operands", "x: f32[1,3]; return exp(broadcast(x, shape=[4,3]))",
                 "x: f32[1,3]; return broadcast(exp(x), shape=[4,3])");
  expect_rewrite("shrink_map_operands", "x: f32[2,2]; return add(x, f32[2,2]{1,2,1,2})",
                 "x: f32[2,2]; return add(x, f32[1,2]{1,2})");
  expect_no_rewrite("shrink_map_operands", "x: f32[2,2]; return add(x, f32[2,2]{1,2,1,3})");
  expect_no_rewrite("shrink_map_operands", "x: f32[n]; y: f32[m]; return add(broadcast(x, shape=[m]), y)");
}

TEST(ShrinkGather, LooksUpRepeatedIndicesOnce) {
  expect_rewrite(
      "shrink_gather", "x: f32[5,4]; return gather(x, i64[2,2,1]{3,1,3,1}, shape=[2,2,4], from=[-1,2])",
      "x: f32[5,4]; return broadcast(gather(x, i64[1,2,1]{3,1}, shape=[1,2,4], from=[-1,2]), shape=[2,2,4])");
  expect_no_rewrite("shrink_gather", "x: f32[5,4]; return gather(x, i64[2,1]{3,1}, shape=[2,4], from=[-1,1])");
}

TEST(ShrinkScatter, ReadsOneIndexForARow) {
  constexpr std::string_view kGraph =
      "x: f32[5,4]; u: f32[7,4]; i: i64[7,1]; return scatter(x, u, {}, from=[-1,1], combine=sum)";
  expect_rewrite("shrink_scatter", text(kGraph, "broadcast(i, shape=[7,4])"), text(kGraph, "i"));
  expect_no_rewrite("shrink_scatter", text(kGraph, "add(i, iota(shape=[1,4], axis=1))"));
}

TEST(MoveUniform, ForgetsHowEqualElementsMoved) {
  expect_rewrite("move_uniform", "x: f32[]; return transpose(broadcast(x, shape=[2,3]), order=[1,0])",
                 "x: f32[]; return broadcast(x, shape=[3,2])");
  expect_no_rewrite("move_uniform", "x: f32[]; return reindex(broadcast(x, shape=[2]), 0, shape=[3], index=[@0-1])");
}

TEST(Algebra, PutsConstantsLast) {
  expect_rewrite("put_constant_last", "x: f32[3]; return mul(2, x)", "x: f32[3]; return mul(x, 2)");
  expect_no_rewrite("put_constant_last", "x: f32[3]; return sub(2, x)");
}

TEST(Algebra, DropsNeutralOperands) {
  expect_rewrite("drop_neutral_operand", "x: f32[3]; return exp(min(div(add(x, 0), 1), inf))",
                 "x: f32[3]; return exp(x)");
  expect_no_rewrite("drop_neutral_operand", "x: f32[3]; y: i32[3]; return mul(x, 0), sub(0, x), and(y, 1)");
}

TEST(Algebra, DecidesLogic) {
  expect_rewrite("decide_logic", "x: bool[n]; return or(x, true)", "x: bool[n]; return broadcast(true, shape=[n])");
  expect_no_rewrite("decide_logic", "x: i32[3]; return or(x, 1)");
}

TEST(Algebra, CancelsInvolutionsAndRepeatedBounds) {
  expect_rewrite("cancel_involution", "x: f32[3]; return neg(neg(x))", "x: f32[3]; return x");
  expect_no_rewrite("cancel_involution", "x: i32[3]; return neg(not(x))");
  expect_rewrite("drop_repeated_bound", "x: f32[3]; return max(max(x, 0), 0)", "x: f32[3]; return max(x, 0)");
  expect_no_rewrite("drop_repeated_bound", "x: f32[3]; return max(max(x, 0), 0.5)");
}

TEST(Algebra, SimplifiesSelect) {
  expect_rewrite("simplify_select", "c: bool[3]; x: f32[3]; return select(false, x, select(not(c), x, 1))",
                 "c: bool[3]; x: f32[3]; return select(c, 1, x)");
  expect_no_rewrite("simplify_select", "x: f32[2]; return select(bool[2]{1,0}, x, 1)");
}

TEST(Algebra, MergesCastsThatLoseNothing) {
  expect_rewrite("merge_casts", "x: f16[3]; return cast(cast(x, to=f32), to=f16)", "x: f16[3]; return x");
  expect_no_rewrite("merge_casts",
                    "x: f32[3]; i: i64[3]; return cast(cast(x, to=f16), to=f32), cast(cast(i, to=f32), to=i64)");
}

TEST(Algebra, ExpandsSmallPowersAndRoots) {
  expect_rewrite("expand_small_power", "x: f32[3]; return pow(pow(x, 2), 0.5)", "x: f32[3]; return sqrt(mul(x, x))");
  expect_no_rewrite("expand_small_power", "x: f32[3]; return pow(x, 2.5), pow(2, x)");
  expect_rewrite("recognise_rsqrt", "x: f32[3]; return div(1, sqrt(x))", "x: f32[3]; return rsqrt(x)");
  expect_no_rewrite("recognise_rsqrt", "x: f32[3]; return div(2, sqrt(x))");
}

TEST(Algebra, DropsReductionsOfOneElement) {
  expect_rewrite("drop_trivial_reduction", "x: f32[3,1]; return reduce(x, axes=[1])", "x: f32[3,1]; return x");
  expect_no_rewrite("drop_trivial_reduction", "x: f32[n,1]; return reduce(x, axes=[0,1])");
}

TEST(Movement, MergesReshapesAndBroadcasts) {
  expect_rewrite("merge_reshapes", "x: f32[n,6]; return reshape(reshape(x, shape=[n,2,3]), shape=[6*n])",
                 "x: f32[n,6]; return reshape(x, shape=[6*n])");
  expect_no_rewrite("merge_reshapes", "x: f32[2,3]; return reshape(x, shape=[3,2])");
  expect_rewrite("merge_broadcasts", "x: f32[1,1]; return broadcast(broadcast(x, shape=[2,1]), shape=[2,3])",
                 "x: f32[1,1]; return broadcast(x, shape=[2,3])");
  expect_no_rewrite("merge_broadcasts", "x: f32[1,3]; return broadcast(x, shape=[2,3])");
}

TEST(Movement, AddsAxesBeforeBroadcasting) {
  expect_rewrite("reshape_before_broadcast", "x: f32[1,3]; return reshape(broadcast(x, shape=[2,3]), shape=[2,3,1])",
                 "x: f32[1,3]; return broadcast(reshape(x, shape=[1,3,1]), shape=[2,3,1])");
  expect_no_rewrite("reshape_before_broadcast", "x: f32[1,3]; return reshape(broadcast(x, shape=[2,3]), shape=[3,2])");
}

TEST(Indices, DecidesComparisonsOfRanges) {
  expect_rewrite("decide_index_comparison",
                 "x: f32[n]; return less(sub(reshape(iota(shape=[n]), shape=[1,n]), dims(shape=[], values=[n])), 0)",
                 "x: f32[n]; return broadcast(true, shape=[1,n])");
  expect_no_rewrite("decide_index_comparison", "x: i64[n]; return less(iota(shape=[n]), 2), less(x, 0)");
}

TEST(Movement, MergesSlices) {
  expect_rewrite(
      "merge_slices",
      "x: f32[20]; y = slice(x, shape=[6], starts=[17], steps=[-3]); return slice(y, shape=[2], starts=[1], steps=[2])",
      "x: f32[20]; return slice(x, shape=[2], starts=[14], steps=[-6])");
  expect_no_rewrite("merge_slices", "x: f32[4]; return slice(x, shape=[4], starts=[3], steps=[-1])");
}

TEST(Movement, SlicesBeforeBroadcasting) {
  expect_rewrite("slice_before_broadcast",
                 "x: f32[1,4]; return slice(broadcast(x, shape=[5,4]), shape=[2,2], starts=[3,1], steps=[1,1])",
                 "x: f32[1,4]; return broadcast(slice(x, shape=[1,2], starts=[0,1], steps=[1,1]), shape=[2,2])");
  expect_no_rewrite("slice_before_broadcast",
                    "x: f32[n]; return slice(broadcast(x, shape=[3]), shape=[1], starts=[2], steps=[1])");
}

TEST(Movement, SlicesThePartOfAConcat) {
  expect_rewrite("slice_one_part",
                 "x: f32[n]; y: f32[4]; return slice(concat(x, y), shape=[2], starts=[n+1], steps=[1])",
                 "x: f32[n]; y: f32[4]; return slice(y, shape=[2], starts=[1], steps=[1])");
  expect_no_rewrite("slice_one_part",
                    "x: f32[2]; y: f32[4]; return slice(concat(x, y), shape=[2], starts=[1], steps=[1])");
}

TEST(Movement, FlattensConcats) {
  expect_rewrite("merge_concats", "x: f32[2]; y: f32[0]; z: f32[3]; return concat(x, y, concat(z, x))",
                 "x: f32[2]; y: f32[0]; z: f32[3]; return concat(x, z, x)");
  expect_no_rewrite("merge_concats", "x: f32[2,2]; y: f32[2,4]; return concat(y, concat(x, x, axis=1))");
}

TEST(Movement, GathersOneIndexAsASlice) {
  expect_rewrite("gather_as_slice", "x: f32[n,5,4]; return gather(x, i64[]{2}, shape=[n,4], from=[0,-1,1])",
                 "x: f32[n,5,4]; return reshape(slice(x, shape=[n,1,4], starts=[0,2,0], steps=[1,1,1]), shape=[n,4])");
  expect_no_rewrite("gather_as_slice", "x: f32[5,4]; return gather(x, i64[]{7}, shape=[4], from=[-1,0])");
}

TEST(Movement, GathersEvenlySpacedWindowsAsAReindex) {
  expect_rewrite("gather_as_windows",
                 "x: f32[n,7]; return gather(x, i64[1,2,3]{1,3,5,2,4,6}, shape=[n,2,3], from=[0,-1])",
                 "x: f32[n,7]; return reindex(x, shape=[n,2,3], index=[@0,@1+2*@2+1])");
  for (const char* indices : {"1,3,5,2,4,5", "2,4,6,3,5,7", "-1,1,3,0,2,4"}) {
    expect_no_rewrite("gather_as_windows",
                      text("x: f32[7]; return gather(x, i64[2,3]{{{}}}, shape=[2,3], from=[-1])", indices));
  }
}

TEST(Movement, AppliesChannelConstantsBeforeAReshape) {
  expect_rewrite("map_before_reshape", "x: f32[6,2]; return add(reshape(exp(x), shape=[2,3,2]), f32[1,1,2]{1,2})",
                 "x: f32[6,2]; return reshape(add(exp(x), f32[1,2]{1,2}), shape=[2,3,2])");
  expect_no_rewrite("map_before_reshape", "x: f32[4,3]; return add(reshape(exp(x), shape=[6,2]), f32[1,2]{1,2})");
}

constexpr std::string_view kBranches =
    ", results=[f32[2]], then={ a: f32[2]; c: f32[2]; return add(a, exp(c)) }, else={ a: f32[2]; c: f32[2]; return "
    "neg(a) })";

TEST(Control, InlinesADecidedIf) {
  expect_rewrite("inline_decided_if", text("x: f32[2]; return if(false, x, x{}", kBranches),
                 "x: f32[2]; return neg(x)");
  expect_no_rewrite("inline_decided_if", text("p: bool[]; x: f32[2]; return if(p, x, x{}", kBranches));
}

TEST(Control, FoldsCapturedConstantsInsideSubgraphs) {
  const Graph graph = expect_optimised(text("p: bool[]; x: f32[2]; w: f32[2]; return if(p, x, w{}", kBranches), "if");
  EXPECT_EQ(outline(*graph.nodes.back().op.as<If>()->then_branch), "add");
  expect_no_rewrite("move_constants_into_subgraphs",
                    "return loop(i64[]{2}, true, f32[1]{1}, state_count=1, results=[f32[1]], "
                    "body={ i: i64[]; s: f32[1]; return true, exp(s) })");
}

}  // namespace
}  // namespace temper::testing
