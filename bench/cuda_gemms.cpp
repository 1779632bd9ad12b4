// Times GEMMs and convolutions on the GPU under the most promising configurations of our kernels and of the libraries,
// beside the estimates that rank them. The error is against the first to run. Without a GPU it only compiles them.
// Usage: cuda_gemms [CONFIGURATIONS_PER_KERNEL [REGULAR_EXPRESSION_FOR_NAMES]]
#include <algorithm>
#include <cstdio>
#include <regex>

#include "backends/cuda/cuda_device.h"
#include "backends/cuda/driver/nvrtc.h"
#include "backends/cuda/kernels/tactics.h"
#include "backends/cuda/libraries/library_tactics.h"
#include "ir/text.h"
#include "loop/fusion.h"
#include "plan/code_store.h"
#include "plan/test_bench.h"
#include "support/parallel.h"
#include "support/tensors.h"

namespace temper {
namespace {

struct Layer {
  std::string name;
  std::string graph;
  bool allow_tf32 = false;
};

/// With a bias and a ReLU. `w` is the shape of the weights.
std::string convolution(std::string_view dtype, const Ints& x, const Ints& w, const Ints& strides, const Ints& pads,
                        std::string_view op = "conv") {
  Ints bias(x.size(), 1);
  bias.back() = w[0];
  return text(
      "x: {0}{1}; return max(add({6}(x, {0}{2}#0, strides={3}, pads_before={4}, pads_after={4}, groups={5}), "
      "{0}{7}#1), 0)",
      dtype, bracketed(x), bracketed(w), bracketed(strides), bracketed(pads), x.back() / w.back(), op, bracketed(bias));
}

std::vector<Layer> half_layers() {
  const auto conv = [](const Ints& x, const Ints& w, const Ints& strides, const Ints& pads) {
    return convolution("f16", x, w, strides, pads);
  };
  const auto transposed = [](const Ints& x, const Ints& w, const Ints& strides, const Ints& pads) {
    return convolution("f16", x, w, strides, pads, "conv_transpose");
  };
  return {
      {"transposed-2x2", transposed({1, 64, 64, 512}, {256, 2, 2, 512}, {2, 2}, {0, 0})},
      {"transposed-2x2-wide", transposed({1, 256, 256, 128}, {64, 2, 2, 128}, {2, 2}, {0, 0})},
      {"transposed-4x4", transposed({1, 64, 64, 256}, {128, 4, 4, 256}, {2, 2}, {1, 1})},
      {"grouped-4", conv({8, 56, 56, 128}, {128, 3, 3, 4}, {1, 1}, {1, 1})},
      {"grouped-8-strided", conv({8, 56, 56, 256}, {256, 3, 3, 8}, {2, 2}, {1, 1})},
      {"grouped-16", conv({8, 14, 14, 512}, {512, 3, 3, 16}, {1, 1}, {1, 1})},
      {"grouped-24", conv({8, 28, 28, 432}, {432, 3, 3, 24}, {1, 1}, {1, 1})},
      {"long-1d", conv({1, 1000, 512}, {512, 65, 64}, {1}, {32})},
      {"3d", conv({1, 48, 48, 48, 32}, {32, 3, 3, 3, 32}, {1, 1, 1}, {1, 1, 1})},
      {"3d-deep", conv({1, 4, 14, 14, 256}, {256, 3, 3, 3, 256}, {1, 1, 1}, {1, 1, 1})},
      {"3d-stem", conv({1, 16, 112, 112, 3}, {64, 3, 7, 7, 3}, {1, 2, 2}, {1, 3, 3})},
      {"depthwise-7", conv({8, 56, 56, 96}, {96, 7, 7, 1}, {1, 1}, {3, 3})},
      {"depthwise-7-small", conv({8, 14, 14, 384}, {384, 7, 7, 1}, {1, 1}, {3, 3})},
      {"depthwise-31", conv({1, 32, 32, 256}, {256, 31, 31, 1}, {1, 1}, {15, 15})},
      {"batched", "x: f16[16,512,256]; y: f16[16,256,512]; return matmul(x, transpose(y, order=[0,2,1]))"},
      {"correlation", "x: f16[1,2880,256]; y: f16[1,2880,256]; return mul(matmul(x, y), 0.0625)"},
  };
}

std::vector<Layer> all_layers() {
  const auto linear = [](int m, int n, int k) {
    return text("x: f32[{0},{2}]; r: f32[{0},{1}]; return add(add(matmul(x, f32[{1},{2}]#0), f32[1,{1}]#1), r)", m, n,
                k);
  };
  const std::vector<Layer> float_layers = {
      {"linear-wide", linear(4096, 3072, 768)},
      {"linear-deep", linear(4096, 768, 3072)},
      {"linear-b1", linear(128, 768, 3072)},
      {"1x1", linear(100352, 256, 64)},
      {"3x3", convolution("f32", {32, 56, 56, 64}, {64, 3, 3, 64}, {1, 1}, {1, 1})},
      {"3x3-deep", convolution("f32", {32, 14, 14, 256}, {256, 3, 3, 256}, {1, 1}, {1, 1})},
      {"3x3-b1", convolution("f32", {1, 14, 14, 256}, {256, 3, 3, 256}, {1, 1}, {1, 1})},
      {"stem", convolution("f32", {32, 224, 224, 3}, {64, 7, 7, 3}, {2, 2}, {3, 3})},
  };
  std::vector<Layer> layers = half_layers();
  for (const Layer& layer : float_layers) {
    layers.push_back({"fp32-" + layer.name, layer.graph});
    layers.push_back({"tf32-" + layer.name, layer.graph, true});
  }
  return layers;
}

struct Entrant {
  const Tactic* tactic;
  Candidate candidate;
  std::unique_ptr<Kernel> kernel = nullptr;
};

void time_layer(const cuda::Gpu& gpu, Device& device, const cuda::Tactics& tactics, const Layer& layer) {
  const auto make_weight = [](int64_t seed, DType dtype, const Ints& shape) {
    return random_tensor(dtype, shape, seed);
  };
  const Graph graph = fuse(parse_graph(layer.graph, make_weight), {.keeps_attention = [](auto&&...) { return false; }});
  const auto step = std::ranges::find_if(graph.nodes, [](const Node& node) { return node.op.is<Step>(); });
  const Problem problem = describe_step(graph, *step);
  const Bindings sizes;
  const TacticContext context{sizes, layer.allow_tf32};
  std::vector<Entrant> shortlist;
  for (const auto& tactic : tactics) {
    for (Candidate& candidate : tactic->propose(problem, context).candidates)
      shortlist.push_back({tactic.get(), std::move(candidate)});
  }

  CodeStore code;
  run_jobs(count_of(shortlist), available_cores(), [&](int i) {
    try {
      shortlist[i].kernel = shortlist[i].tactic->compile(problem, shortlist[i].candidate.config, context, code);
    } catch (const Error& error) {
      if (error.code() != Code::kUnsupported) throw;
    }
  });
  const std::unique_ptr<Stream> stream = gpu.is_present() ? device.create_stream() : nullptr;
  std::optional<TestBench> bench;
  if (stream) bench.emplace(device, *stream, problem, sizes);
  std::optional<Outcome> first;
  for (const auto& [tactic, candidate, kernel] : shortlist) {
    if (!kernel) continue;
    std::string measured;
    if (bench) {
      const Outcome outcome = bench->run(*kernel);
      if (!first) first = outcome;
      const double time_us = bench->time();
      measured = text("{:8.2f} us {:6.1f} TFLOP/s  error {:.0e}", time_us,
                      static_cast<double>(problem.flops().value()) / time_us / 1e6, disagreement(outcome, *first));
    }
    std::puts(text("{:22} {}  estimate {:8.2f}  {}({})", layer.name, measured, candidate.estimate_us, tactic->name(),
                   candidate.config)
                  .c_str());
    std::fflush(stdout);
  }
}

void run(int most, const std::regex& names) {
  const auto gpu = has_nvidia_hardware()
                       ? std::make_shared<cuda::Gpu>(cuda::system_driver(), 0, cuda::compile_with_nvrtc)
                       : std::make_shared<cuda::Gpu>(cuda::GpuInfo::typical(90), cuda::compile_with_nvrtc);
  const auto device = make_cuda_device(gpu);
  std::puts(device->name().c_str());
  cuda::Tactics tactics;
  tactics.push_back(cuda::make_cublas_tactic(*gpu));
  tactics.push_back(cuda::make_cudnn_tactic(*gpu));
  tactics.push_back(cuda::make_warp_gemm_tactic(*gpu));
  for (const auto make : {cuda::make_hopper_gemm_tactic, cuda::make_stem_conv_tactic, cuda::make_depthwise_conv_tactic})
    tactics.push_back(make(*gpu, most));
  for (const Layer& layer : all_layers())
    if (std::regex_search(layer.name, names)) time_layer(*gpu, *device, tactics, layer);
}

}  // namespace
}  // namespace temper

int main(int argc, char** argv) {
  try {
    temper::run(argc > 1 ? std::stoi(argv[1]) : 8, std::regex(argc > 2 ? argv[2] : ""));
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
