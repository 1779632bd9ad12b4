#include "cpu/on_each_width.h"
#include "support/tensors.h"

namespace temper::cpu {
namespace {

TEST_ON_EACH_WIDTH(FusedAttention);

TEST_P(FusedAttention, MatchesTheDefinition) {
  const std::vector<Bindings> sizes = {
      {{"m", 55}, {"n", 70}}, {{"m", 1}, {"n", 17}}, {{"m", 9}, {"n", 4}}, {{"m", 2}, {"n", 0}}};
  const std::string inputs = "q: f32[2,m,4,9]; k: f32[2,n,2,9]; v: f32[2,n,2,5];";
  check_tactic("attention", inputs + "return attention(q, k, v, scale=0.7, causal=true)", {.sizes = sizes});
  check_tactic("attention", inputs + "mask: f32[2,1,1,n]; return attention(q, k, v, mask, scale=30)", {.sizes = sizes});
}

TEST_P(FusedAttention, ReadsKeysInPlaceForOneQuery) {
  check_tactic("attention", "q: f32[2,1,4,70]; k: f32[2,n,2,70]; v: f32[2,n,2,83]; return attention(q, k, v)",
               {.sizes = {{{"n", 23}}, {{"n", 0}}}});
}

TEST_P(FusedAttention, SplitsManyKeysForOneQuery) {
  for (const char* type : {"f32", "f16"}) {
    check_tactic("attention",
                 text("q: {0}[2,1,6,9]; k: {0}[2,n,2,9]; v: {0}[2,n,2,35]; mask: f32[2,1,1,n]; keep: bool[1,6,1,n];"
                      "return attention(q, k, v, mask, keep, scale=3), attention(q, k, v, scale=9, causal=true)",
                      type),
                 {.sizes = {{{"n", 129}}, {{"n", 300}}}});
  }
  for (const char* nan_rows : {"zero_if_masked", "nan", "zero"}) {
    check_tactic(
        "attention",
        text("q: f32[1,1,5,4]; k: f32[1,300,5,4]; is_early = less(iota(shape=[1,1,1,300], axis=3), 200);"
             "mask = select(is_early, f32[1,5,1,1]{{-inf,nan,0,-inf,-3e38}}, f32[1,5,1,1]{{-inf,0,inf,0,-3e38}});"
             "return attention(q, k, k, mask, nan_rows={})",
             nan_rows));
  }
}

TEST_P(FusedAttention, GivesZerosForARowThatIsAllMasked) {
  check_tactic("attention", "q: f32[1,2,1,4]; k: f32[1,3,1,4]; return attention(q, k, k, f32[1,1,2,1]{-inf,0})");
}

TEST_P(FusedAttention, ReplacesTheScoresThatAreNotKept) {
  for (const char* keep : {"2,1,1,21", "1,3,5,21", "2,1,5,1"}) {
    check_tactic("attention", text("q: f32[2,5,3,4]; k: f32[2,21,3,4]; mask: f32[2,1,5,21]; keep: bool[{}];"
                                   "return attention(q, k, k, mask, keep, scale=3)",
                                   keep));
  }
}

TEST_P(FusedAttention, TreatsRowsOfNanAsItIsTold) {
  for (const char* nan_rows : {"zero_if_masked", "nan", "zero"}) {
    check_tactic("attention", text("q: f32[1,6,1,4]; k: f32[1,100,1,4];"
                                   "return attention(q, k, k, f32[1,1,6,1]{{-inf,nan,inf,0,-3e38,1}}, nan_rows={})",
                                   nan_rows));
    check_tactic("attention", text("q: f32[1,4,1,4]; k: f32[1,3,1,4];"
                                   "return attention(q, k, k, f32[1,1,4,1]{{-inf,nan,inf,0}}, nan_rows={})",
                                   nan_rows));
  }
}

TEST_P(FusedAttention, CarriesItsSumsOverBlocksOfKeys) {
  for (const char* causal : {"false", "true"}) {
    check_tactic(
        "attention",
        text("q: f32[1,m,1,3]; k: f32[1,n,1,3]; v: f32[1,n,1,7]; return attention(q, k, v, scale=9, causal={})",
             causal),
        {.sizes = {{{"m", 70}, {"n", 401}}, {{"m", 230}, {"n", 200}}, {{"m", 3}, {"n", 75}}}});
  }
}

TEST_P(FusedAttention, TakesNarrowFloats) {
  for (const char* type : {"f16", "bf16"}) {
    check_tactic("attention",
                 text("q: {0}[2,m,2,9]; k: {0}[2,n,1,9]; v: {0}[2,n,1,5]; mask: {0}[2,1,m,n];"
                      "return attention(q, k, v, mask, causal=true)",
                      type),
                 {.sizes = {{{"m", 19}, {"n", 100}}, {{"m", 1}, {"n", 70}}, {{"m", 4}, {"n", 3}}}});
  }
}

constexpr std::string_view kLongOperands =
    "q: f32[1,70,2,3]; k: f32[1,300,1,3]; v: f32[1,300,1,2];"
    "query = iota(shape=[1,1,70,1], axis=2); key = iota(shape=[1,1,1,300], axis=3);";

TEST_P(FusedAttention, GivesTheSameWhereItSkipsBlocks) {
  // Padding at either end, a window, and queries for which every key is hidden.
  for (const char* is_seen : {"less(key, 90)", "less(205, key)", "less(abs(sub(key, mul(query, 4))), 9)",
                              "less(add(key, mul(query, 5)), 90)"}) {
    for (const char* low : {"-inf", "-3.4e38"}) {
      check_tactic("attention", text("{} return attention(q, k, v, select({}, f32[1,1,1,1]{{0}}, {}))", kLongOperands,
                                     is_seen, low));
    }
  }
}

TEST_P(FusedAttention, SkipsNoBlockWhoseScoresOutweighTheMask) {
  check_tactic("attention",
               text("{} large = select(less(iota(shape=[1,300,1,1], axis=1), 200), k, mul(k, 400));"
                    "return attention(q, large, v, select(less(key, 90), f32[1,1,1,1]{{0}}, -200))",
                    kLongOperands),
               {.tolerance = 1e-4});
}

TEST_P(FusedAttention, LetsANanThroughAnAddedMask) {
  for (const char* operands : {"select(is_last, nan, k), v", "k, select(is_last, nan, v)"}) {
    check_tactic("attention", text("{} is_last = equal(iota(shape=[1,300,1,1], axis=1), 299);"
                                   "return attention(q, {}, select(less(key, 90), f32[1,1,1,1]{{0}}, -inf))",
                                   kLongOperands, operands));
  }
}

}  // namespace
}  // namespace temper::cpu
