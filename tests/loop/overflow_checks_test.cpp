#include <gtest/gtest.h>

#include "ir/text.h"
#include "loop/fusion.h"

namespace temper {
namespace {

/// The checks in the steps of a graph that starts with the product `p`, in order.
std::string checks_after_gemm(std::string_view rest) {
  const Graph graph = parse_graph(text("x: f16[64,64]; w: f16[64,64]; p = matmul(x, w); {}", rest));
  std::vector<std::string_view> names;
  for (const Node& node : fuse(graph, {.overflow = OverflowPolicy{}}).nodes) {
    if (!node.op.is<Step>()) continue;
    for (const Node& inner : node.op.as<Step>()->body->nodes)
      if (is_check(inner.op)) names.push_back(info(inner.op.as<Map>()->op).name);
  }
  return join(names, " ");
}

TEST(OverflowChecks, GoOnlyOnTheSidesThatAStoredValueCanReach) {
  EXPECT_EQ(checks_after_gemm("return p"), "check_overflow");
  EXPECT_EQ(checks_after_gemm("return max(p, 0)"), "check_positive_overflow");
  EXPECT_EQ(checks_after_gemm("return neg(max(p, 0))"), "check_negative_overflow");
  EXPECT_EQ(checks_after_gemm("return min(max(p, 0), 6)"), "");
  EXPECT_EQ(checks_after_gemm("return cast(p, to=f32)"), "");
}

TEST(OverflowChecks, GoOnlyOnTheSidesWhereAnInfinityDoesHarm) {
  // The softmax's own result is always checked.
  EXPECT_EQ(checks_after_gemm("return softmax(p, axis=1)"), "check_positive_overflow check_overflow");
  EXPECT_EQ(checks_after_gemm("return softmax(p, axis=1, zero_masked_rows=true)"),
            "check_positive_overflow check_overflow");
  EXPECT_EQ(checks_after_gemm("return softmax(neg(reduce(p, combine=max, axes=[0])), axis=1)"),
            "check_negative_overflow check_overflow");
  EXPECT_EQ(checks_after_gemm("return tanh(reduce(p, combine=max, axes=[0]))"), "");
  EXPECT_EQ(checks_after_gemm("return tanh(mul(reduce(p, combine=max, axes=[0]), 0.0001))"), "check_overflow");
}

}  // namespace
}  // namespace temper
