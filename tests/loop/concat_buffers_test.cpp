// Concatenations whose parts have other readers.
#include <gtest/gtest.h>

#include <random>

#include "ir/builder.h"
#include "ir/text.h"
#include "loop/check_fusion.h"
#include "loop/fusion.h"
#include "random_graph/random_graph.h"
#include "support/tensors.h"
#include "testing/run_graph.h"

namespace temper::testing {
namespace {

/// The kinds of the steps, with a star for each that writes into a concatenation.
std::string steps_with_buffers(std::string_view source) {
  const Graph graph = with_weights(parse_graph(source), {"w", "w2", "w3"});
  const Graph fused = fuse(graph, {.reads_channel_slices = true});
  expect_faithful(graph, fused, random_inputs(graph, {{"n", 2}}, 1));
  std::vector<std::string> kinds;
  for (const Node& node : fused.nodes) {
    if (const auto* step = node.op.as<Step>())
      kinds.push_back(text("{}{}", describe_step(fused, node).kind(), step->output_strides.empty() ? "" : "*"));
  }
  return join(kinds, " ");
}

TEST(ConcatBuffers, ADenseBlockCopiesNothing) {
  EXPECT_EQ(steps_with_buffers(R"(x: f32[n,6,4]; w: f32[8,3,4]; w2: f32[4,3,8]; w3: f32[4,3,12]
    a = tanh(conv(x, w, pads_before=[2])); b = tanh(conv(a, w2, pads_before=[2]))
    c = conv(concat(a, b, axis=2), w3, pads_before=[2])
    return exp(concat(a, b, c, axis=2)))"),
            "conv* conv* conv* loop");
}

TEST(ConcatBuffers, NestedConcatenationsShareTheOutermost) {
  EXPECT_EQ(steps_with_buffers(R"(x: f32[n,4]; w: f32[4,4]; w2: f32[4,8]; w3: f32[4,12]
    a = matmul(x, w); b = concat(matmul(a, w), a, axis=1); c = concat(b, matmul(b, w2), axis=1)
    return concat(c, matmul(c, w3), axis=1))"),
            "matmul* matmul* matmul* matmul*");
}

TEST(ConcatBuffers, ATensorThatIsSplitGoesInWhole) {
  EXPECT_EQ(steps_with_buffers(R"(x: f32[n,6,8]; w: f32[16,3,8]; w2: f32[8,3,8]
    y = conv(x, w, pads_before=[2])
    a = slice(y, shape=[n,6,8], starts=[0,0,0], steps=[1,1,1]); b = slice(y, shape=[n,6,8], starts=[0,0,8], steps=[1,1,1])
    return concat(a, b, add(conv(b, w2, pads_before=[2]), b), axis=2))"),
            "conv* conv*");
}

TEST(ConcatBuffers, AnInputAndAPartOfTwoBuffersAreCopied) {
  EXPECT_EQ(steps_with_buffers(R"(x: f32[n,4]; w: f32[4,4]; w2: f32[4,12]; w3: f32[4,8]
    a = matmul(x, w); b = matmul(a, w); c = matmul(concat(x, a, b, axis=1), w2)
    return matmul(concat(c, a, axis=1), w3))"),
            "matmul* matmul* loop* matmul* loop* matmul");
}

TEST(ConcatBuffers, PartsThatAreNotAlignedAreLeftAlone) {
  EXPECT_EQ(steps_with_buffers("x: f32[n,3]; w: f32[3,3]; a = matmul(x, w); return concat(a, matmul(a, w), axis=1)"),
            "matmul matmul loop");
}

/// Layers, splits and concatenations of earlier tensors, most of them recent.
Graph random_dense_block(std::uint64_t seed) {
  std::mt19937_64 random(seed);
  Builder b;
  Values tensors = {b.input("x", {DType::kF32, {Dim::symbol("n"), 3, 8}})};
  const auto pick = [&] { return tensors[tensors.size() - 1 - random() % std::min<size_t>(tensors.size(), 5)]; };
  for (int i = 0; i < 14; ++i) {
    const Value x = pick();
    const int64_t channels = x.dim(2).value();
    const std::uint64_t kind = random() % 8;
    if (kind < 3 && channels < 64) {
      tensors.push_back(b.concat(kind == 0 ? Values{x, pick(), pick()} : Values{x, pick()}, 2));
    } else if (kind == 3 && channels % 8 == 0) {
      for (const int64_t start : {int64_t{0}, channels / 2}) tensors.push_back(b.slice(x, 2, start, channels / 2));
    } else if (kind == 4) {
      tensors.push_back(random() % 2 == 0 ? b.tanh(x) : x * b.mean(x, {1}));
    } else {
      const Value weights = b.constant(random_tensor(DType::kF32, {8, 3, channels}, seed + i, -0.2, 0.2));
      tensors.push_back(b.add(Conv{{{1}, {1}, {1}, {1}}}, {x, weights}));
    }
    if (random() % 8 == 0) b.output(text("y{}", i), tensors.back());
  }
  b.output("y", b.concat({pick(), pick(), pick()}, 2));
  return remove_dead_nodes(b.finish());
}

TEST(ConcatBuffers, RandomDenseBlocksKeepTheirResults) {
  for (const std::uint64_t seed : seeds_to_try(30)) {
    const Graph graph = random_dense_block(seed);
    SCOPED_TRACE(text("seed {}\n{}", seed, print_graph(graph)));
    expect_faithful(graph, fuse(graph, {.reads_channel_slices = true}), random_inputs(graph, {{"n", 2}}, seed));
    if (HasFailure()) return;
  }
}

TEST(ConcatBuffers, APartialConcatenationMustFit) {
  EXPECT_THROW(parse_graph("x: f32[2,4]; return partial_concat(x, start=6, length=8)"), Error);
}

}  // namespace
}  // namespace temper::testing
