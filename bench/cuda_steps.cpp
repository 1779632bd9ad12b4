// Times memory-bound steps on the GPU under each of their most promising schedules, beside the estimate that ranks
// those. Without a GPU it prints only the estimates. Usage: cuda_steps [SCHEDULES_PER_STEP [PART_OF_A_NAME]]
#include <algorithm>
#include <cstdio>
#include <future>

#include "backends/cuda/cuda_device.h"
#include "backends/cuda/driver/nvrtc.h"
#include "backends/cuda/loop/candidates.h"
#include "backends/cuda/loop/loop_tactic.h"
#include "backends/cuda/primitives/primitives.h"
#include "ir/text.h"
#include "loop/fusion.h"
#include "plan/code_store.h"
#include "plan/test_bench.h"
#include "support/tensors.h"

namespace temper {
namespace {

struct Case {
  std::string name;
  std::string graph;
};

std::vector<Case> cases() {
  std::vector<Case> all;
  for (const int n : {1, 32}) {
    const auto add = [&](std::string_view name, std::string_view graph) {
      all.push_back({text("{}-b{}", name, n), vtext(graph, fmt::make_format_args(n))});
    };
    add("gelu", "x: f16[{0},128,3072]; return gelu(x)");
    add("residual-norm",
        "x: f16[{0},128,768]; r: f16[{0},128,768]; return add(mul(layer_norm(add(x, r), axes=[2]), f16[1,1,768]#0), "
        "f16[1,1,768]#1)");
    add("norm", "x: f16[{0},197,768]; return add(mul(layer_norm(x, axes=[2]), f16[1,1,768]#0), f16[1,1,768]#1)");
    add("short-norm", "x: f16[{0},3136,96]; return add(mul(layer_norm(x, axes=[2]), f16[1,1,96]#0), f16[1,1,96]#1)");
    add("softmax", "x: f32[{0},12,197,197]; return softmax(x, axis=3)");
    add("vocabulary-softmax", "x: f32[{0},50257]; return softmax(x, axis=1)");
    add("max-pool",
        "x: f16[{0},112,112,64]; return pool(x, kind=max, kernel=[3,3], strides=[2,2], pads_before=[1,1], "
        "pads_after=[1,1])");
    add("max-pool-2x2", "x: f16[{0},300,300,64]; return pool(x, kind=max, kernel=[2,2], strides=[2,2])");
    add("global-pool", "x: f16[{0},49,2048]; return div(reduce(x, combine=sum, axes=[1]), 49)");
    add("squeeze", "x: f16[{0},3136,96]; return div(reduce(x, combine=sum, axes=[1]), 3136)");
    add("instance-norm", "x: f16[{0},4096,128]; return layer_norm(x, axes=[1])");
    add("depthwise",
        "x: f32[{0},56,56,144]; return conv(x, f32[144,3,3,1]#0, groups=144, pads_before=[1,1], pads_after=[1,1])");
    add("to-channels-last",
        "x: f32[{0},3,50176]; return cast(reindex(x, shape=[{0},50176,3], index=[@0,@2,@1]), to=f16)");
    add("transpose", "x: f16[{0},3136,256]; return reindex(x, shape=[{0},256,3136], index=[@0,@2,@1])");
    add("sum", "x: f32[{0},1000000]; return reduce(x, combine=sum, axes=[0,1])");
    add("top-5", "x: f32[{0},1000]; return sort(x, count=5, descending=true)");
    add("top-50", "x: f32[{0},50257]; return sort(x, count=50, descending=true)");
    add("scan", "x: i64[{0},100000]; return scan(x, combine=sum, axis=1)");
  }
  all.push_back({"sort", "x: f32[1000000]; return sort(x, count=1000000)"});
  all.push_back({"ssd-top-200", "x: f32[80,8732]; return sort(x, count=200, descending=true)"});
  // Every box is a candidate, and the limit is not reached early: most overlap a better one.
  constexpr std::string_view kSuppress = "return suppress(f32[{0},{1},4]#2, i32[{0},{1}]#3, 0.45, limit=200)";
  all.push_back({"ssd-suppress-by-class", text(kSuppress, 80, 200)});
  all.push_back({"ssd-suppress-all", text(kSuppress, 1, 8732)});
  return all;
}

// Weight 2 holds boxes with sides from 0.1 to 0.6 in the unit square, and weight 3 their labels.
Tensor make_weight(int64_t number, DType dtype, const Ints& shape) {
  if (number == 3) return Tensor::zeros(dtype, shape);
  Tensor weight = random_tensor(dtype, shape, number, 0, 0.5);
  if (number == 2) {
    const std::span<float> corners = weight.elements<float>();
    for (std::size_t i = 0; i < corners.size(); ++i) corners[i] += i % 4 >= 2 ? corners[i - 2] + 0.1F : 0;
  }
  return weight;
}

void time_step(const cuda::Gpu& gpu, Device& device, const std::string& name, const Problem& problem, int most) {
  const Bindings sizes;
  const auto tactic = problem.program ? cuda::make_loop_tactic(gpu) : cuda::make_primitive_tactic(gpu);
  std::vector<Candidate> candidates;
  if (problem.program) {
    for (const auto& [schedule, estimate_us] : cuda::rank_schedules(problem, sizes, gpu.info())) {
      if (count_of(candidates) < most) candidates.push_back({schedule.str(), estimate_us});
    }
  } else {
    candidates = tactic->propose(problem, {sizes}).candidates;
  }
  if (!gpu.is_present()) {
    for (const auto& [config, estimate_us] : candidates)
      std::puts(text("{:24} estimate {:8.2f}  {}", name, estimate_us, config).c_str());
    return;
  }

  CodeStore code;
  std::vector<std::shared_future<std::unique_ptr<Kernel>>> kernels;
  for (const Candidate& candidate : candidates) {
    kernels.push_back(
        std::async(std::launch::async, [&] { return tactic->compile(problem, candidate.config, {sizes}, code); }));
  }
  for (const auto& kernel : kernels) kernel.wait();

  const auto stream = device.create_stream();
  TestBench bench(device, *stream, problem, sizes);
  const auto bytes = static_cast<double>(problem.traffic_bytes().evaluate(sizes));
  for (int i = 0; i < count_of(candidates); ++i) {
    std::fflush(stdout);
    bench.run(*kernels[i].get());
    const double time_us = bench.time();
    std::puts(text("{:24} {:8.2f} us {:6.0f} GB/s  estimate {:8.2f}  {}", name, time_us, bytes / time_us / 1e3,
                   candidates[i].estimate_us, candidates[i].config)
                  .c_str());
  }
}

void run(int most, std::string_view filter) {
  const auto gpu = has_nvidia_hardware()
                       ? std::make_shared<cuda::Gpu>(cuda::system_driver(), 0, cuda::compile_with_nvrtc)
                       : std::make_shared<cuda::Gpu>(cuda::GpuInfo::typical(90), cuda::compile_with_nvrtc);
  const auto device = make_cuda_device(gpu);
  std::puts(device->name().c_str());
  for (const auto& [name, graph_text] : cases()) {
    if (name.find(filter) == std::string::npos) continue;
    const Graph graph =
        fuse(parse_graph(graph_text, make_weight), {.keeps_attention = [](auto&&...) { return false; }});
    for (const Node& node : graph.nodes) {
      if (node.op.is<Step>()) time_step(*gpu, *device, name, describe_step(graph, node), most);
    }
  }
}

}  // namespace
}  // namespace temper

int main(int argc, char** argv) {
  try {
    temper::run(argc > 1 ? std::stoi(argv[1]) : 6, argc > 2 ? argv[2] : "");
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
