// Each allocation of a call fails in turn. Where there are too many, every so many do; with
// `TEMPER_TEST_EVERY_ALLOCATION=1`, all.
#include <gtest/gtest.h>
#include <unistd.h>

#include <cstdlib>

#include "import/onnx/model.h"
#include "robustness/heap.h"
#include "robustness/text_engine.h"
#include "support/boundary.h"
#include "support/files.h"
#include "support/tensors.h"

namespace temper::testing {
namespace {

const std::filesystem::path kDigits = "examples/digits/digits.onnx";
const LoadOptions kOnCpu = {.device = "cpu", .threads = 2};

constexpr std::string_view kControlFlow = R"(x: f32[n,4]; count: i64[]
    read = read_dim(count, symbol=k)
    last, all = loop(count, true, x, state_count=1, results=[f32[n,4], f32[trips,n,4]],
                     body={ i: i64[]; s: f32[n,4]; t = softmax(s, axis=1); return true, t, t })
    y = slice(all, shape=[min(k,trips),n,4], starts=[0,0,0], steps=[1,1,1])
    return y)";

// `attempt` must succeed or say that memory ran out. Then `check` runs with memory to spare, and nothing may have
// leaked.
void fail_each_allocation(long step, const std::function<void()>& attempt, const std::function<void()>& check = [] {}) {
  if (std::getenv("TEMPER_TEST_EVERY_ALLOCATION") != nullptr) step = 1;
  attempt();
  check();
  const long blocks = live_blocks();
  long errors = 0;
  for (long number = 0, has_failed = 1; has_failed != 0; number += step) {
    try {
      const FailingAllocation failure(number);
      attempt();
      has_failed = static_cast<long>(failure.has_happened());
    } catch (const Error& error) {
      ++errors;
      ASSERT_EQ(error.code(), Code::kOutOfMemory) << "allocation " << number << ": " << error.what();
    } catch (const std::bad_alloc&) {
      FAIL() << "allocation " << number << " gave no temper::Error";
    }
    check();
    ASSERT_LE(live_blocks(), blocks) << "allocation " << number;
    ASSERT_FALSE(::testing::Test::HasFailure()) << "allocation " << number;
  }
  EXPECT_GT(errors, 0);
}

class AllocationFailures : public ::testing::Test {
 protected:
  void expect_right(const TensorMap& outputs) const {
    EXPECT_LT(relative_error(outputs.at("probabilities"), expected_), 1e-5);
  }

  const BuildOptions options_ = untuned_on_cpu();
  const Engine engine_ = build(kDigits, options_);
  const TensorMap inputs_ = {{"image", random_tensor(DType::kF32, {40, 1, 8, 8}, 1)}};
  const Tensor expected_ = engine_.run(inputs_).at("probabilities");
};

TEST_F(AllocationFailures, WhileBuilding) {
  std::optional<Engine> built;
  fail_each_allocation(
      97, [&] { built = build(kDigits, options_); },
      [&] {
        if (built) expect_right(built->run(inputs_));
        built.reset();
      });
}

TEST(AllocationFailuresInProtocolBuffers, AreSurvived) {
  const std::string bytes = read_file(kDigits);
  fail_each_allocation(1, [&] { guarded([&] { onnx::parse_model(bytes, {std::nullopt, std::nullopt}); }); });
}

TEST_F(AllocationFailures, WhileLoading) {
  const std::vector<std::byte> bytes = engine_.serialize();
  std::optional<Engine> loaded;
  fail_each_allocation(
      53, [&] { loaded = Engine::load(bytes, kOnCpu); },
      [&] {
        if (loaded) expect_right(loaded->run(inputs_));
        loaded.reset();
      });
}

TEST_F(AllocationFailures, WhileSavingLeaveTheOldFileAndNoOther) {
  const std::filesystem::path folder = std::filesystem::temp_directory_path() / text("temper-saving-{}", getpid());
  std::filesystem::create_directory(folder);
  const std::filesystem::path path = folder / "digits.temper";
  engine_.save(path);
  const std::string old = read_file(path);
  fail_each_allocation(
      1, [&] { engine_.save(path); },
      [&] {
        EXPECT_TRUE(read_file(path) == old);
        EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder), {}), 1);
      });
  std::filesystem::remove_all(folder);
}

TEST_F(AllocationFailures, InAFirstRunLeaveTheContextUsable) {
  std::optional<Context> context;
  fail_each_allocation(
      3, [&] { context.emplace(engine_.create_context()).run(inputs_); },
      [&] {
        if (context) expect_right(context->run(inputs_));
        context.reset();
      });
}

TEST(AllocationFailuresInControlFlow, LeaveTheContextUsable) {
  const Engine engine = build_text(kControlFlow);
  const auto inputs_of = [](int64_t size) {
    return TensorMap{{"x", random_tensor(DType::kF32, {size, 4}, 1)},
                     {"count", tensor_of_ints(DType::kI64, {}, {size})}};
  };
  const TensorMap small = inputs_of(2);
  const TensorMap large = inputs_of(40);
  const Tensor expected = engine.run(large).at("y");
  std::optional<Context> context;
  fail_each_allocation(
      1,
      [&] {
        context.emplace(engine.create_context()).run(small);
        context->run(large);
      },
      [&] {
        EXPECT_TRUE(!context || identical(context->run(large).at("y"), expected));
        context.reset();
      });
}

TEST(Lifetimes, CyclesOfLoadingRunningAndReleasingHoldMemoryFlat) {
  const std::vector<std::byte> bytes = build_text("x: f32[n,4]; return exp(x)").serialize();
  const TensorMap inputs = {{"x", random_tensor(DType::kF32, {2, 4}, 1)}};
  const auto open_files = [] { return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {}); };
  Engine::load(bytes, kOnCpu).run(inputs);
  const auto files = open_files();
  const long blocks = live_blocks();
  for (int cycle = 0; cycle < 10'000; ++cycle) Engine::load(bytes, kOnCpu).run(inputs);
  EXPECT_EQ(live_blocks(), blocks);
  EXPECT_EQ(open_files(), files);
}

}  // namespace
}  // namespace temper::testing
