// Host tensors on a GPU whose memory is the host's.
#include <gtest/gtest.h>

#include "backends/cuda/cuda_device.h"
#include "fake_gpu/fake_gpu.h"
#include "ir/text.h"
#include "plan/planner.h"
#include "runtime/session.h"
#include "support/tensors.h"

namespace temper::testing {
namespace {

constexpr int64_t kSharedElements = 64;
constexpr int64_t kSharedBytes = 4 * kSharedElements;

class Doubler {
 public:
  explicit Doubler(FakeMemory memory) : device_(make_cuda_device(make_fake_gpu(memory))), session_(executable()) {}

  Tensor pinned(int64_t offset_bytes = 0) const {
    const Memory block = device_->create_stream()->allocate_mapped(kSharedBytes + offset_bytes);
    return Tensor::view(DType::kI32, {kSharedElements}, static_cast<char*>(block.get()) + offset_bytes, {}, {}, block);
  }
  static Tensor pageable() { return Tensor::empty(DType::kI32, {kSharedElements}); }

  /// Runs on new values, checks the result, and returns the bytes that were copied.
  int64_t run(const Tensor& x, const Tensor& y) {
    std::ranges::fill(x.elements<int>(), ++value_);
    const int64_t copied = enqueue(x, y, {});
    EXPECT_EQ(to_ints(y), Ints(kSharedElements, 2 * value_));
    return copied;
  }

  int64_t settled_run(const Tensor& x, const Tensor& y) {
    for (int i = 0; i < 3; ++i) run(x, y);
    return run(x, y);
  }

  int64_t enqueue(const Tensor& x, std::optional<Tensor> y, const RunSettings& settings) {
    const int64_t before = fake_gpu_transferred_bytes();
    session_.run(std::span(&x, 1), std::span(&y, 1), settings);
    return fake_gpu_transferred_bytes() - before;
  }

 private:
  std::shared_ptr<Executable> executable() const {
    const Graph graph = parse_graph(text("x: i32[{}]; return add(x, x)", kSharedElements));
    return std::make_shared<Executable>(
        std::make_shared<Plan>(make_plan(graph, *device_, {.tuning_budget_seconds = 0})), device_);
  }

  std::shared_ptr<Device> device_;
  Session session_;
  int value_ = 0;
};

TEST(HostTensors, AreUsedInPlaceOnAnOrinIfTheyArePinnedAndAligned) {
  Doubler orin(FakeMemory::kTheHostsIfPinned);
  EXPECT_EQ(orin.settled_run(orin.pinned(), orin.pinned()), 0);
  EXPECT_EQ(orin.settled_run(Doubler::pageable(), orin.pinned()), kSharedBytes);
  EXPECT_EQ(orin.settled_run(orin.pinned(), orin.pinned(4)), kSharedBytes);
}

TEST(HostTensors, AreCopiedForADiscreteCard) {
  if (cuda::requested_run_as() == 87) GTEST_SKIP() << "it runs as an Orin";
  Doubler card(FakeMemory::kItsOwn);
  EXPECT_EQ(card.settled_run(card.pinned(), card.pinned()), 2 * kSharedBytes);
}

TEST(HostTensors, AreCopiedUntilTheirAddressesRecur) {
  Doubler thor(FakeMemory::kAllOfTheHosts);
  const std::vector<Tensor> frames = {Doubler::pageable(), Doubler::pageable(), Doubler::pageable()};
  const Tensor y = Doubler::pageable();
  for (int lap = 0; lap < 4; ++lap)
    for (const Tensor& frame : frames) EXPECT_EQ(thor.run(frame, y), lap == 0 ? 2 * kSharedBytes : 0);
}

TEST(HostTensors, AreNotWrittenWhileTheyAreRead) {
  Doubler thor(FakeMemory::kAllOfTheHosts);
  const Tensor state = Doubler::pageable();
  EXPECT_EQ(thor.settled_run(state, state), kSharedBytes);
}

TEST(HostTensors, AreCopiedByARunThatDoesNotWait) {
  Doubler thor(FakeMemory::kAllOfTheHosts);
  const Tensor x = Tensor::zeros(DType::kI32, {kSharedElements});
  for (int i = 0; i < 3; ++i)
    EXPECT_EQ(thor.enqueue(x, {}, {.outputs = RunSettings::Outputs::kOnDevice, .wait = false}), kSharedBytes);
}

}  // namespace
}  // namespace temper::testing
