// An engine on the CPU holds each weight once, packed, and still saves what it was given.
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include "api/state.h"
#include "ir/reference/evaluate.h"
#include "robustness/text_engine.h"
#include "support/tensors.h"

namespace temper {
namespace {

/// `#n` in the text is a tensor of random numbers.
Graph graph_of(std::string_view graph_text) {
  return parse_graph(graph_text,
                     [](int64_t seed, DType dtype, const Ints& shape) { return random_tensor(dtype, shape, seed); });
}

Engine build_graph(const Graph& graph, const std::vector<Profile>& profiles = {}) {
  BuildOptions options = testing::untuned_on_cpu();
  options.profiles = profiles;
  return build_imported([&](const ImportOptions&) { return Model{graph}; }, options);
}

std::vector<Tensor> constants_of(const Graph& graph) {
  std::vector<Tensor> constants;
  for (const Node& node : graph.nodes)
    if (const auto* constant = node.op.as<Constant>()) constants.push_back(constant->value);
  return constants;
}

bool is_in_memory(const Tensor& weight) {
  const auto page = static_cast<std::uintptr_t>(sysconf(_SC_PAGESIZE));
  char* middle = static_cast<char*>(weight.data()) + weight.size_bytes() / 2;
  unsigned char is_resident = 0;
  EXPECT_EQ(mincore(middle - reinterpret_cast<std::uintptr_t>(middle) % page, 1, &is_resident), 0);
  return (is_resident & 1) != 0;
}

void expect_right(const Engine& engine, const Graph& graph, const Ints& shape) {
  const Tensor x = random_tensor(DType::kF32, shape, 9);
  const double tolerance = constants_of(graph).at(0).dtype() == DType::kBF16 ? 4e-3 : 2e-5;
  EXPECT_LT(relative_error(engine.run({{"x", x}}).at("y"), evaluate_graph(graph, {x}).at(0)), tolerance);
}

TEST(HeldWeights, ArePackedOnlyAndComeBackBitForBit) {
  for (const auto& [graph_text, shape] : std::vector<std::pair<std::string, Ints>>{
           {"x: f32[n,301]; y = matmul(x, f32[259,301]#1); return y", {2, 301}},
           {"x: f32[3,n,150]; y = matmul(x, f32[3,131,150]#1); return y", {3, 2, 150}},
           {"x: f32[n,301]; y = cast(matmul(cast(x, to=bf16), bf16[259,301]#1), to=f32); return y", {2, 301}},
           {"x: f32[n,2,2,130]; y = conv(x, f32[262,2,2,65]#1, groups=2); return y", {1, 2, 2, 130}}}) {
    SCOPED_TRACE(graph_text);
    const Graph graph = graph_of(graph_text);
    const Engine built = build_graph(graph);
    const Engine loaded = Engine::load(built.serialize(), {.device = "cpu", .strict = true});
    EXPECT_EQ(loaded.serialize(), built.serialize());
    for (const Engine& engine : {built, loaded}) {
      EXPECT_FALSE(is_in_memory(constants_of(engine.state().loaded->outline()).at(0)));
      EXPECT_TRUE(
          identical(constants_of(engine.state().loaded->held.copy().portable).at(0), constants_of(graph).at(0)));
      expect_right(engine, graph, shape);
    }
  }
}

TEST(HeldWeights, StayWhereAnotherStepReadsThemInPlace) {
  for (const char* body : {"h = matmul(x, w); y = mul(reduce(h, combine=max, axes=[0,1]), w)",
                           "h = mul(reduce(x, combine=max, axes=[0,1]), w); y = matmul(h, w)"}) {
    const Graph graph = graph_of(text("x: f32[n,200]; w = f32[150,200]#1; {}; return y", body));
    expect_right(build_graph(graph), graph, {3, 200});
  }
}

TEST(HeldWeights, ServeEveryProfile) {
  const Graph graph = graph_of("x: f32[n,301]; y = matmul(x, f32[259,301]#1); return y");
  const Engine engine = build_graph(graph, {{.dims = {{"n", 1}}}, {.dims = {{"n", {1, 8, 9}}}}});
  EXPECT_FALSE(is_in_memory(constants_of(engine.state().loaded->outline()).at(0)));
  for (const Engine& each : {engine, Engine::load(engine.serialize(), {.device = "cpu", .ignore_plans = true})})
    for (const int64_t rows : {1, 9}) expect_right(each, graph, {rows, 301});
}

}  // namespace
}  // namespace temper
