// The expected values are worked out from the comments that define each operator.
#include "ir/reference/evaluate.h"

#include "ir/rebuild.h"
#include "ir/text.h"
#include "support/tensors.h"
#include "testing/errors.h"

namespace temper {
namespace {

using testing::fails_with;

Tensors run(const std::string& graph, const Tensors& inputs = {}) { return evaluate_graph(parse_graph(graph), inputs); }

std::string as_text(const Tensors& tensors) {
  Builder b(Folding::kOff);
  for (const Tensor& tensor : tensors) b.output("", b.constant(tensor));
  return print_graph(b.finish(), {.with_names = false});
}

void expect_value(const std::string& expression, const std::string& literal) {
  EXPECT_EQ(as_text(run("return " + expression)), as_text(run("return " + literal))) << expression;
}

void expect_matches_expansion(const std::string& source) {
  const Graph graph = parse_graph(source);
  Tensors inputs;
  for (const TensorType& type : graph.input_types()) {
    inputs.push_back(random_tensor(type.dtype, evaluate(type.shape, {}), inputs.size(), -3, 3));
  }
  const Graph expanded = expand_composites(graph, [](const Op&, const Types&) { return true; });
  EXPECT_LT(relative_error(evaluate_graph(graph, inputs)[0], evaluate_graph(expanded, inputs)[0]), 1e-6) << source;
}

TEST(ReferenceMap, IntegersNeverTrap) {
  expect_value("div(i32[4]{-7,7,5,-2147483648}, i32[4]{2,-2,0,-1})", "i32[4]{-3,-3,0,-2147483648}");
  expect_value("div(i64[]{-9223372036854775808}, -1)", "i64[]{-9223372036854775808}");
  expect_value("rem(i8[3]{-7,7,5}, i8[3]{2,-2,0})", "i8[3]{-1,1,0}");
  expect_value("pow(i32[4]{2,-1,1,3}, i32[4]{-1,-3,-5,4})", "i32[4]{0,-1,1,81}");
  expect_value("add(u8[2]{250,1}, 10)", "u8[2]{4,11}");
  expect_value("shift_right(i8[3]{-8,-8,8}, i8[3]{1,100,-1})", "i8[3]{-4,-1,0}");
  expect_value("shift_left(u8[2]{129,1}, u8[2]{1,8})", "u8[2]{2,0}");
  expect_value("less(u64[2]{18446744073709551615,0}, 1)", "bool[2]{false,true}");
  expect_value("not(bool[2]{true,false})", "bool[2]{false,true}");
}

TEST(ReferenceMap, FloatsKeepNanAndRoundToTheirType) {
  expect_value("max(f32[3]{nan,1,2}, f32[3]{0,nan,-inf})", "f32[3]{nan,nan,2}");
  expect_value("round(f32[4]{0.5,1.5,2.5,-0.5})", "f32[4]{0,2,2,-0}");
  expect_value("add(f16[2]{2048,65504}, f16[2]{1,32})", "f16[2]{2048,inf}");
  expect_value("cast(f32[4]{-1.9,300,nan,1e30}, to=i8)", "i8[4]{-1,44,0,-1}");
  expect_value("bitcast(f32[]{1}, to=i32)", "i32[]{1065353216}");
}

TEST(ReferenceMap, OperandsBroadcast) {
  expect_value("add(f32[2,1]{10,20}, f32[1,3]{1,2,3})", "f32[2,3]{11,12,13,21,22,23}");
  expect_value("select(bool[2,1]{true,false}, i32[1,2]{1,2}, 7)", "i32[2,2]{1,2,7,7}");
  expect_value("reduce(mul(iota(shape=[2,1500], axis=1), i64[2,1]{1,2}), axes=[1])", "i64[2,1]{1124250,2248500}");
}

TEST(ReferenceMovement, ViewsReadTheRightElements) {
  const std::string x = "i16[2,3]{1,2,3,4,5,6}";
  expect_value("transpose(" + x + ", order=[1,0])", "i16[3,2]{1,4,2,5,3,6}");
  expect_value("slice(" + x + ", shape=[2,2], starts=[0,2], steps=[1,-2])", "i16[2,2]{3,1,6,4}");
  expect_value("reindex(" + x + ", 9, shape=[5], index=[floordiv(@0,2),mod(@0,2)-1])", "i16[5]{9,1,9,4,9}");
  expect_value("concat(" + x + ", i16[2,0]{}, i16[2,1]{7,8}, axis=1)", "i16[2,4]{1,2,3,7,4,5,6,8}");
  expect_value("broadcast(u8[2,1]{1,2}, shape=[2,2])", "u8[2,2]{1,1,2,2}");
}

TEST(ReferenceIndexing, GatherClampsAndScatterDrops) {
  expect_value("gather(f32[3]{1,2,3}, i64[3]{-5,1,99}, shape=[3], from=[-1])", "f32[3]{1,2,3}");
  expect_value("gather(f32[0]{}, i32[2]{0,1}, shape=[2], from=[-1])", "f32[2]{0,0}");
  expect_value("scatter(f32[3]{0,0,0}, f32[4]{1,2,3,4}, i32[4]{1,1,3,-1}, from=[-1])", "f32[3]{0,2,0}");
  expect_value("scatter(i32[2]{5,5}, i32[3]{1,2,3}, i32[3]{1,1,0}, from=[-1], combine=sum)", "i32[2]{8,8}");
}

TEST(ReferenceReduce, AccumulatesWideAndStartsFromTheIdentity) {
  expect_value("reduce(f16[3]{2048,1,1}, axes=[0])", "f16[1]{2050}");
  expect_value("reduce(f32[2,0]{}, combine=max, axes=[1])", "f32[2,1]{-inf,-inf}");
  expect_value("scan(i32[2,2]{1,2,3,4}, combine=product, axis=0)", "i32[2,2]{1,2,3,8}");
}

TEST(ReferenceSort, IsStableBothWaysWithNanLargest) {
  expect_value("sort(f32[5]{0,nan,-0,-1,inf}, count=5)", "i64[5]{3,0,2,4,1}");
  expect_value("sort(f32[5]{0,nan,-0,-1,inf}, count=4, descending=true)", "i64[4]{1,4,0,2}");
  expect_value("sort(u64[2]{18446744073709551615,3}, count=1)", "i64[1]{1}");
}

TEST(ReferenceSuppress, ComparesWithKeptBoxesOfTheSameLabel) {
  const std::string start = "suppress(f32[1,4,4]{0,0,2,2, 0,0,2,1, 0,0,2,2, 5,5,6,6}, ";
  expect_value(start + "i32[1,4]{0,0,0,0}, 0.5, limit=9)", "bool[1,4]{true,true,false,true}");
  expect_value(start + "i32[1,4]{0,0,1,-1}, 0.5, limit=9, drop_equal=true)", "bool[1,4]{true,false,true,false}");
  expect_value(start + "i32[1,4]{0,0,0,0}, 0.6, limit=9, threshold_decay=0.5)", "bool[1,4]{true,false,false,true}");
  expect_value(start + "i32[1,4]{0,0,0,0}, 0.5, limit=2)", "bool[1,4]{true,true,false,false}");
}

TEST(ReferenceGemms, GiveKnownValues) {
  expect_value("matmul(u8[1,2]{200,100}, i8[2,2]{-100,1,2,3})", "i32[1,2]{-19900,700}");
  expect_value("conv(f32[1,3,1]{1,2,3}, f32[1,2,1]{10,1}, pads_before=[1])", "f32[1,3,1]{1,12,23}");
  expect_value("conv_transpose(f32[1,2,1]{1,2}, f32[1,2,1]{10,1}, strides=[2], pads_after=[-1])",
               "f32[1,5,1]{10,1,20,2,0}");
  expect_value("pool(f32[1,2,1]{-4,-2}, kernel=[2], pads_before=[1])", "f32[1,2,1]{-4,-2}");
  expect_value("pool(f32[1,2,1]{-4,-2}, kind=average, kernel=[2], pads_before=[1])", "f32[1,2,1]{-2,-3}");
}

TEST(ReferenceGemms, AgreeWithTheirDefinitions) {
  const std::string window = "strides=[2,3], dilations=[2,1], pads_before=[1,-1], pads_after=[2,1]";
  expect_matches_expansion("x: f32[2,1,5,19]; w: f32[1,3,4,19]; return matmul(x, w)");
  expect_matches_expansion("x: i64[2,5,3]; w: i64[4,3]; return matmul(x, w)");
  expect_matches_expansion("x: f32[2,7,8,6]; w: f32[4,3,2,3]; return conv(x, w, groups=2, " + window + ")");
  expect_matches_expansion("x: f32[2,4,3,6]; w: f32[4,3,2,3]; return conv_transpose(x, w, groups=2, " + window + ")");
  expect_matches_expansion("x: i8[2,7,8,3]; return pool(x, kernel=[3,2], " + window + ")");
  expect_matches_expansion("x: f32[2,7,8,3]; return pool(x, kind=average, kernel=[3,2], " + window + ")");
}

TEST(ReferenceControl, LoopsCarryStatesAndCollect) {
  const auto loop = [](const std::string& trips) {
    return as_text(run("a, b = loop(i64[]{" + trips + R"(}, true, f32[1]{1}, state_count=1, results=[f32[1], i64[t]],
        body={ i: i64[]; s: f32[1]; return less(i, 2), mul(s, 2), i }); return a, b)"));
  };
  EXPECT_EQ(loop("9"), as_text(run("return f32[1]{8}, i64[3]{0,1,2}")));
  EXPECT_EQ(loop("0"), as_text(run("return f32[1]{1}, i64[0]{}")));
}

TEST(ReferenceControl, BranchesAndReadsDefineSymbols) {
  expect_value(R"(mul(if(false, results=[i64[m]], then={ return i64[1]{5} }, else={ return i64[2]{6,7} }),
                      iota(shape=[m])))",
               "i64[2]{0,7}");
  const std::string read =
      R"(symbol k in [0,4]; x: i64[]; check(k-3, "k is {}", k); r = read_dim(x, symbol=k); return r)";
  const auto with = [&](int64_t value) { return [=] { run(read, {tensor_of_ints(DType::kI64, {}, {value})}); }; };
  EXPECT_NO_THROW(with(3)());
  EXPECT_THAT(with(2), fails_with(Code::kInvalidArgument, "k is 2"));
  EXPECT_THAT(with(5), fails_with(Code::kInvalidArgument, "at most 4"));
}

TEST(ReferenceGraph, RefusesWhatWouldReadOutside) {
  const Tensors two = {Tensor::zeros(DType::kF32, {2})};
  EXPECT_THAT([&] { run("x: f32[3]; return x", two); }, fails_with(Code::kInvalidArgument, "must be f32[3]"));
  EXPECT_THAT([&] { run("x: f32[n]; return reindex(x, shape=[3], index=[@0])", two); },
              fails_with(Code::kInvalidArgument, "leaves"));
}

}  // namespace
}  // namespace temper
