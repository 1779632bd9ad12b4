// Memory, streams, graphs and their lifetimes.
#include <gmock/gmock.h>

#include <array>
#include <thread>

#include "backends/cuda/cuda_device.h"
#include "backends/cuda/function.h"
#include "backends/cuda/stream/recording.h"
#include "cuda/test_gpu.h"
#include "fake_gpu/fake_gpu.h"
#include "plan/code_store.h"
#include "support/tensors.h"
#include "testing/errors.h"

namespace temper::testing {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

// out = 2 a + b
const char* const kSource = R"(#include "backends/cuda/device/prelude.cuh"
extern "C" __global__ void KERNEL_NAME(const int* a, const int* b, int* out) {
  release_dependents();
  grid_dependency_wait();
  *out = 2 * *a + *b;
})";

class Combination final : public Launch {
 public:
  explicit Combination(const cuda::Gpu& gpu) : function_(gpu, {"a/layer", kSource}, code_) {}
  void run(const Arguments& arguments, Stream& stream) override {
    function_.launch(stream, {}, cuda::KernelArguments(arguments.inputs[0], arguments.inputs[1], arguments.outputs[0]));
  }

 private:
  CodeStore code_;
  cuda::Function function_;
};

// Two branches from cell 0 that join in cell 4, which ends up 21 times as large.
class Diamond : public ::testing::Test {
 protected:
  Diamond() {
    for (int i = 0; i < 4; ++i) {
      calls.push_back({&launch, {std::span(addresses[i]).first(2), std::span(addresses[i]).last(1)}, after[i]});
    }
  }
  void* cell(int index) const { return static_cast<int*>(cells.get()) + index; }
  void set_input(int value) { stream->upload(cell(0), &value, sizeof value); }
  int result() {
    int value = 0;
    stream->download(&value, cell(4), sizeof value);
    return value;
  }

  const cuda::Gpu& gpu = *test_gpu();
  Memory cells = gpu.allocate(5 * sizeof(int));
  std::unique_ptr<Stream> stream = test_device()->create_stream();
  Combination launch{gpu};
  std::array<std::array<void*, 3>, 4> addresses{{{cell(0), cell(0), cell(1)},
                                                 {cell(1), cell(1), cell(2)},
                                                 {cell(0), cell(0), cell(3)},
                                                 {cell(2), cell(3), cell(4)}}};
  std::array<std::vector<int>, 4> after{{{}, {0}, {}, {0, 1, 2}}};
  std::vector<Call> calls;
};

TEST_F(Diamond, KeepsOnlyTheEdgesThatAreNotImplied) {
  EXPECT_THAT(cuda::direct_predecessors(calls), ElementsAre(IsEmpty(), ElementsAre(0), IsEmpty(), ElementsAre(2, 1)));
}

TEST_F(Diamond, ReplaysRightAsAChainAndWithBranches) {
  const auto recording = stream->record(calls);
  ASSERT_NE(recording, nullptr);
  for (int value = 1; value < 12; ++value) {
    set_input(value);
    recording->replay(*stream);
    EXPECT_EQ(result(), 21 * value);
  }
}

TEST_F(Diamond, RunsOnAStreamThatTheCallerThenDestroys) {
  set_input(2);
  {
    const cuda::Gpu::Scope scope(gpu);
    const auto theirs = cuda::make_stream(gpu);
    stream->redirect(reinterpret_cast<std::uintptr_t>(theirs.get()));
    stream->run(calls);
  }
  stream->synchronize();
  stream->redirect(std::nullopt);
  EXPECT_EQ(result(), 42);
}

TEST_F(Diamond, BecomesPartOfTheCallersGraph) {
  const auto recording = stream->record(calls);
  const cuda::Gpu::Scope scope(gpu);
  const auto theirs = cuda::make_stream(gpu);
  const auto handle = reinterpret_cast<std::uintptr_t>(theirs.get());
  set_input(1);
  const cuda::CapturedGraph graph(gpu, theirs.get(), [&] {
    stream->redirect(handle);
    EXPECT_EQ(stream->record(calls), nullptr);
    EXPECT_THAT([&] { result(); }, fails_with(Code::kInvalidArgument, "the stream is being captured"));
    recording->replay(*stream);
    stream->copy(cell(0), cell(4), sizeof(int));
    stream->run(calls);
  });
  graph.launch(theirs.get());
  EXPECT_EQ(result(), 21 * 21);
}

TEST_F(Diamond, RunsOnAThreadThatHasNeverUsedCuda) {
  std::thread([&] {
    set_input(3);
    stream->run(calls);
    EXPECT_EQ(result(), 63);
    CUcontext current = nullptr;
    gpu.driver().cuCtxGetCurrent(&current);
    EXPECT_EQ(current, nullptr);
  }).join();
}

TEST_F(Diamond, IsTimed) {
  set_input(1);
  EXPECT_GT(stream->time_us(calls), 0);
  int runs = 0;
  const std::vector<double> times_ms = stream->time_each_ms(40, [&] {
    stream->run(calls);
    ++runs;
  });
  EXPECT_EQ(runs, 40);
  EXPECT_THAT(times_ms, AllOf(::testing::SizeIs(40), ::testing::Each(::testing::Gt(0))));
}

TEST_F(Diamond, StaysUsableAfterALaunchFailsInARecording) {
  struct Failing final : Launch {
    void run(const Arguments& /*arguments*/, Stream& /*stream*/) override { fail(Code::kDevice, "no"); }
  } failing;
  EXPECT_EQ(stream->record(std::array{calls[0], Call{&failing}}), nullptr);
  set_input(1);
  stream->run(calls);
  EXPECT_EQ(result(), 21);
}

TEST(Transfers, SurviveManyTurnsOfTheStagingRing) {
  const Tensor sent = random_tensor(DType::kI32, {4'500'001}, 1, -1e9, 1e9);
  const Tensor received = Tensor::zeros(sent.dtype(), sent.shape());
  const Memory memory = test_device()->allocate(sent.size_bytes());
  const auto stream = test_device()->create_stream();
  stream->upload(memory.get(), sent.data(), sent.size_bytes());
  stream->download(received.data(), memory.get(), sent.size_bytes());
  EXPECT_TRUE(identical(sent, received));
}

TEST(Transfers, OfPinnedMemoryNeedNoStagingRing) {
  const Tensor values = random_tensor(DType::kI32, {100'001}, 1, -1e9, 1e9);
  const Memory memory = test_device()->allocate(values.size_bytes());
  const auto stream = test_device()->create_stream();
  const Memory pinned = stream->allocate_mapped(values.size_bytes());
  const Tensor view = Tensor::view(values.dtype(), values.shape(), pinned.get());
  std::ranges::copy(values.elements<int>(), view.elements<int>().begin());
  stream->upload(memory.get(), view.data(), view.size_bytes());
  std::ranges::fill(view.elements<int>(), 0);  // It may be reused at once.
  stream->download(view.data(), memory.get(), view.size_bytes());
  EXPECT_TRUE(identical(values, view));

  const int without_ring = fake_gpu_object_count();
  stream->upload(memory.get(), values.data(), values.size_bytes());
  EXPECT_EQ(fake_gpu_object_count(), without_ring + (has_real_gpu() ? 0 : 1));
}

TEST(Transfers, PackPitchedRows) {
  const Tensor sent = random_tensor(DType::kU8, {5, 13}, 1, 0, 255);
  const Tensor rows = Tensor::view(DType::kU8, {5, 7}, sent.data(), {}, {13, 1});
  const Tensor received = Tensor::zeros(rows.dtype(), rows.shape());
  const Memory pitched = test_device()->allocate(sent.size_bytes());
  const Memory packed = test_device()->allocate(rows.size_bytes());
  const auto stream = test_device()->create_stream();
  stream->upload(pitched.get(), sent.data(), sent.size_bytes());
  stream->copy_rows(packed.get(), pitched.get(), 5, 7, 13);
  stream->download(received.data(), packed.get(), rows.size_bytes());
  EXPECT_TRUE(identical(rows.dense(), received));
}

TEST(Errors, SayHowMuchMemoryWasNeededAndIsFree) {
  EXPECT_THAT([] { test_device()->allocate(int64_t{3} << 40); },
              fails_with(Code::kOutOfMemory,
                         "3298534883328 bytes (" + byte_count_text(int64_t{3} << 40) + ") are needed, and"));
  EXPECT_NE(test_device()->allocate(1), nullptr);
}

TEST(Errors, NameAGpuThatIsNotThere) {
  EXPECT_THAT([] { cuda::query_gpu(test_gpu()->driver(), 99); }, fails_with(Code::kDevice, "there is no GPU cuda:99"));
}

TEST(Errors, SayThatThereIsNoDriver) {
  if (cuda::open_library(cuda::LibraryId::kDriver).is_open()) GTEST_SKIP() << "this machine has a driver";
  EXPECT_THAT([] { open_cuda_device(0); }, fails_with(Code::kDevice, "the NVIDIA driver (libcuda.so.1) was not found"));
}

TEST(Errors, ShowTheCompilersLog) {
  CodeStore code;
  EXPECT_THAT([&] { cuda::Function(*test_gpu(), {"broken", "int x = undeclared;"}, code); },
              fails_with(Code::kInternal, "undeclared"));
}

TEST(Target, CompilesButRunsNothing) {
  const auto device = open_cuda_target(87);
  EXPECT_THAT(device->fingerprint(), HasSubstr("sm_87"));
  EXPECT_THAT([&] { device->allocate(1); }, fails_with(Code::kDevice, "sm_87 is a target to compile for"));
  EXPECT_THAT([] { open_cuda_target(52); }, fails_with(Code::kInvalidArgument, "sm_52 is not a known target"));
}

TEST(Lifetimes, LetEverythingOutliveItsDeviceAndLeakNothing) {
  if (has_real_gpu()) GTEST_SKIP() << "only the fake driver counts its objects";
  const int before = fake_gpu_object_count();
  {
    auto gpu = make_fake_gpu();
    auto device = make_cuda_device(gpu);
    const Memory memory = device->allocate(4);
    auto stream = device->create_stream();
    Combination launch(*gpu);
    const std::array operands{memory.get(), memory.get()};
    const auto recording = stream->record(std::array{Call{&launch, {operands, operands}}});
    gpu.reset();
    device.reset();
    stream->upload(memory.get(), &before, sizeof before);
    recording->replay(*stream);
    stream.reset();
    EXPECT_GT(fake_gpu_object_count(), before);
  }
  EXPECT_EQ(fake_gpu_object_count(), before);
}

TEST(Functions, WithEqualTextShareOneModuleWhateverTheirNames) {
  const auto& gpu = test_gpu();
  CodeStore code;
  const cuda::Function first(*gpu, {"first", kSource}, code);
  const cuda::Function second(*gpu, {"second", kSource}, code);
  EXPECT_EQ(first.native(), second.native());
}

}  // namespace
}  // namespace temper::testing
