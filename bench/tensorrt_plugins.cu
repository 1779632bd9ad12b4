// Times a network with many small plugins for TensorRT: between the engine's CUDA graphs, inside its graph, and inside
// a graph that the caller captures. Each is checked against the same network with built-in layers.
//
//   root=$(temper doctor --tensorrt-root)
//   nvcc bench/tensorrt_plugins.cu -I$root/include -I$root/../../include -L$root/lib -L$root/.. -lnvinfer -ltemper
//   LD_LIBRARY_PATH=$root/lib:$root/.. ./a.out [BLOCKS]
#include <NvInfer.h>
#include <temper/plugin_abi.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <random>
#include <vector>

using namespace nvinfer1;

namespace {

constexpr int kChannels = 64;
constexpr int kSide = 28;
constexpr int kElements = kChannels * kSide * kSide;
constexpr float kSlope = 0.1F;

__global__ void leaky_relu(const float* x, float* y) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < kElements) y[i] = x[i] > 0 ? x[i] : kSlope * x[i];
}

class Leaky final : public IPluginV2 {
 public:
  const char* getPluginType() const noexcept override { return "Leaky"; }
  const char* getPluginVersion() const noexcept override { return "1"; }
  void setPluginNamespace(const char*) noexcept override {}
  const char* getPluginNamespace() const noexcept override { return ""; }
  int getNbOutputs() const noexcept override { return 1; }
  Dims getOutputDimensions(int, const Dims* inputs, int) noexcept override { return inputs[0]; }
  bool supportsFormat(DataType type, PluginFormat) const noexcept override { return type == DataType::kFLOAT; }
  void configureWithFormat(const Dims*, int, const Dims*, int, DataType, PluginFormat, int) noexcept override {}
  int initialize() noexcept override { return 0; }
  void terminate() noexcept override {}
  size_t getWorkspaceSize(int) const noexcept override { return 0; }
  size_t getSerializationSize() const noexcept override { return 0; }
  void serialize(void*) const noexcept override {}
  IPluginV2* clone() const noexcept override { return new Leaky; }
  void destroy() noexcept override { delete this; }
  int enqueue(int, const void* const* x, void* const* y, void*, cudaStream_t stream) noexcept override {
    leaky_relu<<<(kElements + 255) / 256, 256, 0, stream>>>(static_cast<const float*>(x[0]), static_cast<float*>(y[0]));
    return cudaGetLastError();
  }
};

struct Logger final : ILogger {
  void log(Severity severity, const char* message) noexcept override {
    if (severity <= Severity::kWARNING) std::puts(message);
  }
} logger;

std::vector<float> noise(int count, float deviation) {
  std::mt19937 engine;
  std::normal_distribution<float> normal(0, deviation);
  std::vector<float> values(count);
  for (float& value : values) value = normal(engine);
  return values;
}

/// Each block is a 3x3 convolution in FP16 and a leaky ReLU.
ICudaEngine* build(int blocks, bool uses_plugins) {
  const std::vector<float> kernel = noise(kChannels * kChannels * 9, std::sqrt(2.F / (kChannels * 9)));
  const std::unique_ptr<IBuilder> builder(createInferBuilder(logger));
  const std::unique_ptr<INetworkDefinition> network(builder->createNetworkV2(1));
  ITensor* x = network->addInput("x", DataType::kFLOAT, Dims4(1, kChannels, kSide, kSide));
  Leaky plugin;
  for (int block = 0; block < blocks; ++block) {
    const Weights weights{DataType::kFLOAT, kernel.data(), static_cast<int64_t>(kernel.size())};
    IConvolutionLayer* const convolution = network->addConvolutionNd(*x, kChannels, DimsHW(3, 3), weights, {});
    convolution->setPaddingNd(DimsHW(1, 1));
    x = convolution->getOutput(0);
    if (uses_plugins) {
      x = network->addPluginV2(&x, 1, plugin)->getOutput(0);
    } else {
      IActivationLayer* const activation = network->addActivation(*x, ActivationType::kLEAKY_RELU);
      activation->setAlpha(kSlope);
      x = activation->getOutput(0);
    }
  }
  network->markOutput(*x);
  const std::unique_ptr<IBuilderConfig> config(builder->createBuilderConfig());
  config->setFlag(BuilderFlag::kFP16);
  config->setBuilderOptimizationLevel(0);
  return builder->buildEngineWithConfig(*network, *config);
}

enum class Capture { kNone, kByTheEngine, kByTheCaller };

class Trial {
 public:
  Trial(ICudaEngine& engine, Capture capture) : context_(engine.createExecutionContext()) {
    cudaStreamCreate(&stream_);
    for (void*& binding : bindings_) cudaMalloc(&binding, kBytes);
    cudaMemcpy(bindings_[0], noise(kElements, 1).data(), kBytes, cudaMemcpyHostToDevice);
    temper_capture_all_plugins(capture == Capture::kByTheEngine);
    for (int i = 0; i < 20; ++i) run();
    if (capture != Capture::kByTheCaller) return;
    cudaGraph_t graph = nullptr;
    cudaStreamBeginCapture(stream_, cudaStreamCaptureModeGlobal);
    run();
    cudaStreamEndCapture(stream_, &graph);
    cudaGraphInstantiate(&graph_, graph, 0);
  }

  std::vector<float> result() {
    std::vector<float> y(kElements);
    cudaMemset(bindings_[1], 0, kBytes);
    run();
    cudaMemcpy(y.data(), bindings_[1], kBytes, cudaMemcpyDeviceToHost);
    return y;
  }

  void report(const char* name, const std::vector<float>& wanted) {
    const std::vector<float> y = result();
    double error = 0;
    double norm = 0;
    for (int i = 0; i < kElements; ++i) {
      error += std::pow(y[i] - wanted[i], 2);
      norm += std::pow(wanted[i], 2);
    }
    if (!(error < 1e-4 * norm)) {
      std::printf("%s: wrong by %g\n", name, std::sqrt(error / norm));
      std::exit(1);
    }
    std::printf("%-28s %6.1f us awaited, %6.1f us back to back\n", name, median_us(1), median_us(20));
  }

 private:
  static constexpr size_t kBytes = kElements * sizeof(float);

  void run() {
    const bool has_run =
        graph_ ? cudaGraphLaunch(graph_, stream_) == cudaSuccess : context_->enqueueV2(bindings_, stream_, nullptr);
    if (!has_run) std::exit(1);
  }

  /// By the wall clock, with that many runs between waits.
  double median_us(int runs) {
    std::vector<double> times(51);
    for (double& time : times) {
      const auto start = std::chrono::steady_clock::now();
      for (int i = 0; i < runs; ++i) run();
      cudaStreamSynchronize(stream_);
      time = std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count() / runs;
    }
    std::sort(times.begin(), times.end());
    return times[times.size() / 2];
  }

  std::unique_ptr<IExecutionContext> context_;
  cudaStream_t stream_ = nullptr;
  cudaGraphExec_t graph_ = nullptr;
  void* bindings_[2] = {};
};

}  // namespace

int main(int count, char** arguments) {
  const int blocks = count > 1 ? std::atoi(arguments[1]) : 16;
  const std::unique_ptr<ICudaEngine> plain(build(blocks, false));
  const std::unique_ptr<ICudaEngine> engine(build(blocks, true));
  if (!plain || !engine) return 1;
  Trial built_in(*plain, Capture::kNone);
  const std::vector<float> wanted = built_in.result();
  built_in.report("built-in layers", wanted);
  Trial(*engine, Capture::kNone).report("plugins between graphs", wanted);
  Trial(*engine, Capture::kByTheEngine).report("in the engine's graph", wanted);
  Trial(*engine, Capture::kByTheCaller).report("in the caller's graph", wanted);
}
