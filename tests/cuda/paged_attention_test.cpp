// The tactic for paged attention against the operator's decomposition. The fake GPU runs it as a Turing, which has no
// use for tensor cores or clusters.
#include "ir/ops/paged_attention.h"

#include <gtest/gtest.h>

#include "backends/cuda/cuda_device.h"
#include "cuda/test_gpu.h"
#include "fake_gpu/fake_gpu.h"
#include "ir/text.h"
#include "plan/code_store.h"
#include "plan/planner.h"
#include "plan/test_bench.h"
#include "support/tensors.h"

namespace temper::testing {
namespace {

const std::shared_ptr<Device>& paged_device() {
  static const std::shared_ptr<Device> device = make_cuda_device(
      has_real_gpu() ? test_gpu() : std::make_shared<cuda::Gpu>(fake_driver(), 0, compile_for_fake_gpu, 75));
  return device;
}

struct PagedLayer {
  DType dtype;
  int heads;
  int kv_heads;
  int size;
  int value_size;
  std::string more;

  /// Three sequences, in pools of 12 blocks. The queries are a slice, as merged projections give.
  std::string graph(int tokens) const {
    return text(
        "all: {0}[{1},{7},{4}]; k: {0}[{1},{3},{4}]; v: {0}[{1},{3},{5}]; keys: {0}[12,32,{3},{4}];"
        "values: {0}[12,32,{3},{5}]; table: i32[3,11]; cos: f32[{1},4]; sin: f32[{1},4]; sinks: f32[{2}];"
        "q = slice(all, shape=[{1},{2},{4}], starts=[0,2,0], steps=[1,1,1]);"
        "y, next_keys, next_values = paged_attention(q, k, v, keys, values, table{6}); return y, next_keys, "
        "next_values",
        dtype, tokens, heads, kv_heads, size, value_size, more, heads + 3);
  }
};

std::vector<PagedLayer> paged_layers() {
  std::vector<PagedLayer> layers = {{DType::kF32, 6, 2, 6, 19, ", cos, sin, sinks, rotary=halves, soft_cap=0.5"}};
  if (!has_real_gpu()) return layers;
  layers.insert(layers.end(), {{DType::kF16, 8, 2, 64, 64, ", cos, sin, rotary=halves, scale=0.4"},
                               {DType::kBF16, 11, 1, 80, 136, ", sinks, window=200"},
                               {DType::kF16, 2, 2, 256, 8, ", cos, sin, rotary=interleaved, window=5, soft_cap=2"},
                               {DType::kF16, 3, 1, 576, 300, ", scale=0.1"},
                               {DType::kF32, 2, 1, 1024, 1024, ", scale=0.1"}});
  return layers;
}

TEST(PagedAttentionOnAGpu, MatchesTheDecomposition) {
  constexpr int kTokens = 20;
  // clang-format off
  const Ints table = { 1, 258, 3, 9, 1, 11, 0, 4, 6, 5, 8,
                      19,  40, 7, 2, 0,  0, 0, 0, 0, 0, 0,
                      20,   1, 10, 0, 0, 0, 0, 0, 0, 0, 0};
  // clang-format on
  for (const PagedLayer& layer : paged_layers()) {
    SCOPED_TRACE(layer.graph(kTokens));
    Tensors inputs;
    for (const TensorType& type : parse_graph(layer.graph(kTokens)).input_types()) {
      const Ints shape = static_sizes(type.shape).value();
      inputs.push_back(is_float(type.dtype) ? random_tensor(type.dtype, shape, inputs.size())
                                            : tensor_of_ints(type.dtype, shape, table));
    }
    expect_tactic_matches_reference(paged_device(), "paged_attention", layer.graph(kTokens), {.inputs = inputs});
  }
}

// The bench puts guards around the outputs and the workspace.
TEST(PagedAttentionOnAGpu, StaysInsideItsOperandsWhateverTheTableHolds) {
  Device& device = *paged_device();
  const std::unique_ptr<Stream> stream = device.create_stream();
  const Tactic& tactic = **std::ranges::find(device.tactics(), "paged_attention", &Tactic::name);
  const Bindings sizes;
  for (const PagedLayer& layer : paged_layers()) {
    for (const int tokens : {3, has_real_gpu() ? 20 : 5}) {
      const Plan plan = make_plan(parse_graph(layer.graph(tokens)), device, {.tuning_budget_seconds = 0});
      Problem problem = describe_step(plan.graph, plan.graph.nodes.back());
      CodeStore store(plan.code, nullptr);
      CodeUse code(store, problem.name);
      const std::unique_ptr<Kernel> kernel = tactic.compile(problem, "", {sizes}, code);
      for (const double bound : {3., 30., 400., 2e9}) {
        for (int seed = 0; seed < (has_real_gpu() ? 8 : 1); ++seed) {
          problem.constants[PagedAttention::kTable] = random_tensor(DType::kI32, {3, 11}, seed, -bound / 4, bound);
          EXPECT_NO_THROW(TestBench(device, *stream, problem, sizes).run(*kernel));
        }
      }
    }
  }
}

}  // namespace
}  // namespace temper::testing
