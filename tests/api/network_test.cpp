// What only C++ can do with a network. The rest is in tests/python/test_network.py.
#include "temper/network.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "robustness/text_engine.h"
#include "support/tensors.h"

namespace temper {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

constexpr int64_t kTableSize = 4096;

/// `y = table[id]`
Network lookup_in(Network network, const std::string& table) {
  network.mark_output(network.add("Gather", {table, network.input("id", DType::kI64, {})}, {{"axis", 0}}, "y"));
  return network;
}

double looked_up(const Engine& engine) {
  return to_doubles(engine.run({{"id", tensor_of_ints(DType::kI64, {}, {7})}}).at("y")).at(0);
}

TEST(NetworkWeights, AViewWithoutAnOwnerIsCopiedUnlessItIsBorrowed) {
  std::vector<float> memory(kTableSize, 1);
  const Tensor view = Tensor::view(DType::kF32, {kTableSize}, memory.data());
  Network copying;
  Network borrowing;
  copying.weight(view, "table");
  borrowing.borrow_weight(view, "table");
  const Engine engine = build(lookup_in(borrowing, "table"), testing::untuned_on_cpu());

  std::ranges::fill(memory, 2);
  EXPECT_EQ(looked_up(engine), 1);
  EXPECT_EQ(looked_up(build(lookup_in(copying, "table"), testing::untuned_on_cpu())), 1);
  EXPECT_THAT([&] { borrowing.serialize(); }, ::testing::ThrowsMessage<Error>(HasSubstr("has changed")));
}

TEST(NetworkWeights, ATensorWithAnOwnerIsSharedUntilTheNetworkGoes) {
  const Tensor table = Tensor::zeros(DType::kF32, {kTableSize});
  std::optional<Network> network(std::in_place);
  network->weight(table, "table");
  const Engine engine = build(lookup_in(*network, "table"), testing::untuned_on_cpu());
  EXPECT_EQ(table.owner().use_count(), 2);
  network.reset();
  EXPECT_EQ(table.owner().use_count(), 1);
  EXPECT_EQ(looked_up(engine), 0);
}

TEST(NetworkValues, ACopyGoesItsOwnWay) {
  Network first;
  const std::string x = first.input("x", DType::kF32, {"batch", 6});
  Network second = first;
  first.add("Transpose", {x}, {}, "y");
  second.mark_output(second.add("Concat", {x, x}, {{"axis", 1}}, "y"));
  EXPECT_THAT(first.info("y").dim_names, ElementsAre("", "batch"));
  EXPECT_THAT(second.info("y").shape, ElementsAre(-1, 12));

  first = second;
  second = Network();
  EXPECT_THAT(build(first.serialize(), testing::untuned_on_cpu()).outputs().at(0).shape, ElementsAre(-1, 12));
}

TEST(NetworkValues, ASubgraphIsAnAttribute) {
  Network network;
  const std::string x = network.input("x", DType::kF32, {2});
  const std::string flag = network.input("flag", DType::kBool, {});
  Network branch = network.subgraph();
  branch.mark_output(branch.add("Concat", {x, x}, {{"axis", 0}}));
  const std::optional<Error> fault = network.check("If", {flag}, {{"then_branch", branch}});
  ASSERT_TRUE(fault.has_value());
  EXPECT_THAT(fault->what(), HasSubstr("\"else_branch\" is missing"));
  const std::string y = network.add("If", {flag}, {{"then_branch", branch}, {"else_branch", branch}});
  EXPECT_THAT(network.info(y).shape, ElementsAre(4));
}

}  // namespace
}  // namespace temper
