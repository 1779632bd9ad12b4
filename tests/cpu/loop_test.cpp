#include <cmath>

#include "cpu/on_each_width.h"
#include "support/tensors.h"

namespace temper::cpu {
namespace {

TEST_ON_EACH_WIDTH(LoopTactic);
TEST_ON_EACH_WIDTH(Primitives);

TEST_P(LoopTactic, BroadcastsAlongEverySideOfATile) {
  check("x: f32[a,b,c]; y: f32[1,b,1]; z: f32[a,1,c]; s: f32[]; return add(mul(x, exp(y)), div(z, add(s, 3)))",
        {.sizes = {{{"a", 3}, {"b", 70}, {"c", 17}},
                   {{"a", 1}, {"b", 1}, {"c", 1}},
                   {{"a", 2}, {"b", 3}, {"c", 2100}},
                   {{"a", 500}, {"b", 2}, {"c", 3}},
                   {{"a", 2}, {"b", 0}, {"c", 3}}}});
}

TEST_P(LoopTactic, ReducesAlongAnyAxes) {
  const std::vector<Bindings> sizes = {{{"a", 5}, {"b", 33}, {"c", 130}},
                                       {{"a", 700}, {"b", 3}, {"c", 2}},
                                       {{"a", 2}, {"b", 1}, {"c", 9001}},
                                       {{"a", 1}, {"b", 1}, {"c", 1}},
                                       {{"a", 3}, {"b", 0}, {"c", 4}}};
  for (const char* axes : {"[0]", "[1]", "[2]", "[0,2]", "[1,2]", "[0,1,2]"}) {
    check(text("x: f32[a,b,c]; return reduce(abs(x), combine=sum, axes={0}), reduce(x, combine=max, axes={0})", axes),
          {.sizes = sizes});
    check(text("x: i32[a,b,c]; return reduce(x, combine=sum, axes={})", axes), {.sizes = sizes});
  }
}

TEST_P(LoopTactic, CountsAValueThatDoesNotVaryAlongTheReducedAxes) {
  check("x: f32[40]; return reduce(reindex(x, shape=[7,40,19], index=[@1]), combine=sum, axes=[0,2])");
}

TEST_P(LoopTactic, RunsReductionsInSequence) {
  const std::vector<Bindings> sizes = {{{"a", 9}, {"b", 197}}, {{"a", 300}, {"b", 3}}, {{"a", 2}, {"b", 9000}}};
  check("x: f32[a,b]; return softmax(x, axis=1)", {.sizes = sizes});
  check("x: f32[a,b]; return softmax(x, axis=0)", {.sizes = sizes});
  check("x: f32[a,b]; y: f32[a,b]; g: f32[1,b]; s = add(x, y); return s, mul(layer_norm(s, axes=[1]), g)",
        {.sizes = sizes});
}

TEST_P(LoopTactic, FollowsStridedGuardedAndDividedAddresses) {
  check("x: f32[3,70,90]; return reindex(x, shape=[90,70,3], index=[@2,@1,@0])");
  check("x: f32[130,90]; return reindex(x, shape=[90,130], index=[@1,@0])");
  check("x: i16[9,50]; return reindex(x, 7, shape=[14,30], index=[@0-2,53-2*@1])");
  check("x: f32[6,7,5]; return reindex(x, shape=[12,20,5], index=[floordiv(@0,2),floordiv(@1,3),@2])");
  check("x: f64[11]; return reindex(x, shape=[40,33], index=[mod(@0+@1,11)])");
  check("x: f32[5,33]; y: f32[5,3]; return exp(concat(x, y, x, axis=1))");
}

TEST_P(LoopTactic, CutsALargeProgramWhereItsGuardsChange) {
  check("x: f32[300,33]; y: f32[300,1]; g: f32[1,67]; return max(mul(concat(x, y, x, axis=1), g), 0)");
  check("x: f32[90,50]; return reindex(x, 7, shape=[95,60], index=[@0-2,100-3*@1])");
  check("x: f32[50,90]; return softmax(reindex(x, 7, shape=[40,90], index=[2*@0-9,@1]), axis=1)");
}

TEST_P(LoopTactic, GathersRowsAndElements) {
  check("x: f32[7,40]; i: i64[30,1]; return gather(x, i, shape=[30,40], from=[-1,1])");
  check("x: u8[30,7]; i: i32[30,40]; return gather(x, i, shape=[30,40], from=[0,-1])");
}

TEST_P(LoopTactic, Pools) {
  for (const char* kind : {"max", "average"}) {
    check(text("x: f32[2,13,14,c]; return pool(x, kind={}, kernel=[3,3], strides=[2,2], pads_before=[1,1], "
               "pads_after=[1,2])",
               kind),
          {.sizes = {{{"c", 75}}, {{"c", 1}}}});
    check(text("x: f32[1,600,9]; return pool(x, kind={}, kernel=[4], dilations=[3], pads_before=[5])", kind));
    check(text("x: f32[n,7,7,20]; return pool(x, kind={}, kernel=[7,7])", kind), {.sizes = {{{"n", 1}}, {{"n", 3}}}});
  }
  check("x: u8[2,13,14,c]; return pool(x, kind=max, kernel=[3,3], strides=[2,2], pads_before=[1,1], pads_after=[1,2])",
        {.sizes = {{{"c", 75}}, {{"c", 8}}}});
  // Padding that is not the identity takes part.
  check("x: u8[3,9]; return reduce(reindex(x, 200, shape=[3,2,9], index=[@0+@1,@2]), combine=max, axes=[1])");
  check("x: f32[3,9]; return reduce(reindex(neg(abs(x)), 0, shape=[3,2,9], index=[@0+@1,@2]), combine=max, axes=[1])");
  check("x: f32[3,9]; return reduce(reindex(x, 0, shape=[3,2,9], index=[@0+@1,@2]), combine=max, axes=[1])");
}

TEST_P(LoopTactic, LetsNanWinAMaximum) {
  std::vector<double> values(200, 1.0);
  values[3] = values[199] = NAN;
  check("x: f32[4,50]; return reduce(x, combine=max, axes=[1]), reduce(x, combine=min, axes=[0]), max(x, 2), min(2, x)",
        {.inputs = Tensors{tensor_of_doubles(DType::kF32, {4, 50}, values)}});
}

TEST_P(LoopTactic, ComputesInEveryType) {
  for (const DType dtype : all_dtypes()) {
    if (dtype == DType::kBool) continue;
    check(text(
        "x: {0}[67]; y: {0}[67]; return select(less(x, y), x, y), mul(x, y), div(x, y), rem(x, y), cast(x, to=f32)",
        dtype));
  }
}

TEST_P(Primitives, ScatterCombinesInOrderAndDropsWhatIsOutOfRange) {
  for (const char* combine : {"replace", "sum", "max"}) {
    check(text("x: f32[7,20]; u: f32[30,20]; i: i64[30,1]; return scatter(x, u, i, from=[-1,1], combine={})", combine));
    check(text("x: f16[5,8]; u: f16[4,9]; i: i32[4,9]; return scatter(x, u, i, from=[0,-1], combine={})", combine));
  }
}

TEST_P(Primitives, RecurrenceRunsEachCell) {
  for (const auto& [cell, gates, states] : {std::tuple{"lstm", 4, 2}, {"gru", 3, 1}, {"tanh", 1, 1}, {"relu", 1, 1}}) {
    const std::string graph = text(
        "x: f32[t,n,{0}]; w: f32[{0},21]; bias: f32[{0}]; h: f32[n,{1}];"
        "return recurrence(x, w, bias, h, cell={2})",
        21 * gates, 21 * states, cell);
    check(graph, {.sizes = {{{"t", 3}, {"n", 300}}, {{"t", 0}, {"n", 1}}}, .weights = {"w"}});
    check(graph, {.sizes = {{{"t", 4}, {"n", 1}}}});
  }
}

TEST_P(Primitives, ScanRunsAlongAnyAxis) {
  check("x: f32[4,30,19]; return scan(x, combine=sum, axis=1), scan(x, combine=max, axis=2)");
  check("x: bf16[3,300]; i: i64[5,1]; return scan(x, combine=sum, axis=1), scan(i, combine=product, axis=0)");
}

TEST_P(Primitives, SortIsStableInBothDirections) {
  check(
      "x: i8[5,400]; return sort(x, count=400), sort(x, count=3, descending=true), sort(x, count=90, descending=true)");
  check("x: f32[8]; return sort(x, count=8), sort(x, count=8, descending=true)",
        {.inputs = Tensors{tensor_of_doubles(DType::kF32, {8}, {0.0, NAN, -0.0, -INFINITY, 2, -NAN, -2, 0.0})}});
}

TEST_P(Primitives, SuppressKeepsTheBestBoxOfEachLabel) {
  check(
      "corner: f32[3,80,2]; labels: i32[3,80]; boxes = concat(corner, add(corner, 1), axis=2);"
      "return suppress(boxes, sub(div(labels, 3), 1), 0.3, limit=20)");
}

}  // namespace
}  // namespace temper::cpu
