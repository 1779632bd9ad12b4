#include <cmath>

#include "cpu/on_each_width.h"
#include "support/tensors.h"

namespace temper::cpu {
namespace {

TEST_ON_EACH_WIDTH(LoopTactic);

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

TEST_P(LoopTactic, TransposesTilesOfAnySize) {
  const std::vector<Bindings> sizes = {
      {{"a", 3}, {"b", 77}}, {{"a", 5}, {"b", 7}}, {{"a", 67}, {"b", 2}}, {{"a", 41}, {"b", 131}}};
  check("x: f32[2,a,b]; return transpose(x, order=[0,2,1])", {.sizes = sizes});
  check("x: i32[a,b]; y: i32[a,b]; return transpose(add(x, y), order=[1,0])", {.sizes = sizes});
}

TEST_P(LoopTactic, GathersNeighboursUpToTheEndOfTheData) {
  check("x: f32[5,21]; return reindex(x, shape=[5,52], index=[@0,floordiv(2*@1,5)])");
  check("x: f32[5,21]; return reindex(x, shape=[10,42], index=[floordiv(@0,2),floordiv(@1,2)])");
  check("x: f32[3,30]; return reindex(x, shape=[3,44], index=[2-@0,min(max(@1-7,0),29)])");
  check("x: f32[4,9]; i: i64[4,35]; return gather(x, i, shape=[4,35], from=[0,-1])");
}

TEST_P(LoopTactic, ComputesIndicesThatDoNotFit32Bits) {
  Ints a = {0, 1, -1, INT32_MAX, int64_t{1} << 31, -(int64_t{1} << 31) - 1, INT64_MAX, INT64_MIN, 77, -77, 2147483646};
  Ints b = {5, 0, 7, INT32_MAX, 3, -2, -1, -1, int64_t{1} << 31, 10, INT32_MAX};
  for (int i = 0; i < 30; ++i) {
    a.push_back(INT32_MAX - 7 * i);
    b.push_back(i * i * i + 1);
  }
  check(
      "a: i64[41]; b: i64[41]; return div(a, b), rem(a, b), min(a, b), select(less(a, b), a, b), less_equal(a, b),"
      "equal(a, b), cast(a, to=i32)",
      {.inputs = Tensors{tensor_of_ints(DType::kI64, {41}, a), tensor_of_ints(DType::kI64, {41}, b)}, .tolerance = 0});
}

TEST_P(LoopTactic, HoistsWhatVariesAlongFewAxes) {
  check(
      "x: f32[9,130]; i: i64[700,1]; w: f32[700,1]; s = exp(neg(w)); next = gather(x, add(i, 1), shape=[700,130], "
      "from=[-1,1]);"
      "return add(mul(gather(x, i, shape=[700,130], from=[-1,1]), s), mul(next, sub(1, s)))");
  check("x: f32[20,9,8]; return reindex(x, 7, shape=[22,61,50], index=[@0-1,min(floordiv(@1,7),8),mod(3*@2,8)])");
}

TEST_P(LoopTactic, SplitsLongReductionsIntoChunks) {
  check("x: f32[2,70001]; return softmax(x, axis=1), reduce(x, combine=min, axes=[0,1])");
  check("x: i32[4099,33]; return reduce(x, combine=sum, axes=[0])");
  check("x: f32[1,4501,5,6]; g: f32[1,1,5,6]; return mul(layer_norm(x, axes=[1,3]), g)");
}

TEST_P(LoopTactic, PoolsImagesWhoseChannelsAreFirst) {
  check(
      "x: f32[1,70,5,67]; y = pool(transpose(x, order=[0,2,3,1]), kind=max, kernel=[2,3], pads_before=[1,1]);"
      "return transpose(y, order=[0,3,1,2])");
}

TEST_P(LoopTactic, PoolsSeveralPixelsAtOnceWhereChannelsAreFew) {
  for (const char* dtype : {"f32", "u8"}) {
    check(text("x: {}[2,4,w,c]; return pool(x, kind=max, kernel=[3,3], pads_before=[1,1], pads_after=[1,2])", dtype),
          {.sizes = {{{"w", 300}, {"c", 1}}, {{"w", 19}, {"c", 3}}}});
  }
  check(
      "x: f32[3,2,50]; return reduce(reindex(x, 0, shape=[50,3,2], index=[@1,@2,@0+30*@1-30]), combine=sum, "
      "axes=[1,2])");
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

}  // namespace
}  // namespace temper::cpu
