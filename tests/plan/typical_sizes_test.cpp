#include "plan/typical_sizes.h"

#include <gmock/gmock.h>

#include "ir/text.h"

namespace temper {
namespace {

using ::testing::ElementsAre;
using ::testing::Pair;

Bindings guesses_for(std::string_view graph_text, const Bindings& given = {}) {
  const Graph graph = parse_graph(graph_text);
  Bindings sizes = complete_typical_sizes(graph, given);
  EXPECT_TRUE(satisfies_checks(graph, sizes)) << graph_text;
  return sizes;
}

constexpr std::string_view kFilterBank = "x: f32[n,t,1]; w: f32[8,400,1]; y = conv(x, w, strides=[160])";

TEST(TypicalSizes, AreTheUsualOnesWhereThoseFit) {
  EXPECT_THAT(guesses_for("x: f32[n,t,1]; w: f32[8,5,1]; return conv(x, w)"),
              ElementsAre(Pair("n", 1), Pair("t", 128)));
}

TEST(TypicalSizes, GiveAWindowSomePositions) {
  EXPECT_THAT(guesses_for(text("{}; return y", kFilterBank)), ElementsAre(Pair("n", 1), Pair("t", 4096)));
}

TEST(TypicalSizes, StayWithinTheirBounds) {
  EXPECT_EQ(guesses_for(text("symbol t in [1,450]; {}; return y", kFilterBank)).at("t"), 450);
}

TEST(TypicalSizes, MoveFromAGivenSizeOnlyIfThatMakesOneNegative) {
  EXPECT_EQ(guesses_for(text("{}; return y", kFilterBank), {{"t", 400}}).at("t"), 400);
  EXPECT_GE(guesses_for(text("{}; return y", kFilterBank), {{"t", 16}}).at("t"), 240);
}

TEST(TypicalSizes, MeetEquationsAndRemainders) {
  EXPECT_EQ(guesses_for(R"(x: f32[t]; check(t-48000, ""); return x)").at("t"), 48000);
  EXPECT_EQ(guesses_for(R"(x: f32[t]; check(mod(t,75), ""); return x)").at("t"), 150);
  EXPECT_THAT(guesses_for(R"(x: f32[1,3,h,w]; check(h*w-784, ""); return x)"),
              ElementsAre(Pair("h", 28), Pair("w", 28)));
  const Bindings sizes =
      guesses_for(text(R"(m: f32[k]; {}; check(floordiv(t-400,160)+1-k, ""); return y, m)", kFilterBank));
  EXPECT_GT(sizes.at("k"), 0);
}

}  // namespace
}  // namespace temper
