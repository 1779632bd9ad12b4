// What may be shared between threads. `scripts/sanitize thread` runs this under ThreadSanitizer.
#include <gmock/gmock.h>
#include <unistd.h>

#include <future>
#include <latch>
#include <thread>

#include "ir/reference/evaluate.h"
#include "robustness/text_engine.h"
#include "support/tensors.h"
#include "temper/c_api.h"
#include "temper/log.h"

namespace temper::testing {
namespace {

constexpr int kThreads = 16;
constexpr int kRounds = 6;
const std::filesystem::path kDigits = "examples/digits/digits.onnx";

void side_by_side(int count, const std::function<void(int)>& job) {
  std::latch start(count);
  std::vector<std::jthread> threads;
  for (int thread = 0; thread < count; ++thread) {
    threads.emplace_back([&, thread] {
      start.arrive_and_wait();
      EXPECT_NO_THROW(job(thread));
    });
  }
}

/// Each case has other values and another size, so that a thread cannot pass with another's result.
class Digits : public ::testing::Test {
 protected:
  Digits() {
    const Graph graph = import_model(kDigits, {}).graph;
    for (int i = 0; i < kThreads; ++i) {
      images_.push_back(random_tensor(DType::kF32, {1 + i, 1, 8, 8}, i));
      expected_.push_back(evaluate_graph(graph, {images_.back()})[0]);
    }
  }

  template <class Runner>
  void run_rounds(Runner&& runner, int thread) const {
    for (int round = 0; round < kRounds; ++round) {
      const int which = (thread + round) % kThreads;
      EXPECT_LT(relative_error(runner.run({{"image", images_[which]}}).at("probabilities"), expected_[which]), 1e-4);
    }
  }

  Tensors images_;
  Tensors expected_;
};

TEST_F(Digits, AreRightInSixteenContextsOfOneEngine) {
  const Engine engine = build(kDigits, untuned_on_cpu());
  side_by_side(kThreads, [&](int thread) { run_rounds(engine.create_context(), thread); });
}

TEST_F(Digits, AreRightWhenThreadsCallTheEngineAndSaveIt) {
  const Engine engine = build(kDigits, untuned_on_cpu());
  const std::vector<std::byte> bytes = engine.serialize();
  side_by_side(kThreads, [&](int thread) {
    run_rounds(engine, thread);
    EXPECT_TRUE(thread % 4 != 0 || engine.serialize() == bytes);
  });
}

TEST_F(Digits, AreRightWhenTheLastThreadReleasesTheEngine) {
  std::vector<std::optional<Engine>> copies(kThreads, build(kDigits, untuned_on_cpu()));
  side_by_side(kThreads, [&](int thread) {
    Context context = copies[thread]->create_context();
    copies[thread].reset();
    run_rounds(context, thread);
  });
}

TEST_F(Digits, AreRightFromBuildsThatShareATimingCache) {
  BuildOptions options = {.device = "cpu", .threads = 2, .time_budget_seconds = 600};
  options.timing_cache = std::filesystem::temp_directory_path() / text("temper-shared-timings-{}", getpid());
  side_by_side(3, [&](int thread) { run_rounds(build(kDigits, options), thread); });

  std::string warnings;
  set_log_handler([&](LogLevel level, std::string_view line) { warnings += level == LogLevel::kWarning ? line : ""; });
  options.progress = [](std::string_view stage, int, int) { return stage != "tuning"; };
  EXPECT_NO_THROW(build(kDigits, options)) << "a timing was lost";
  set_log_handler({});
  EXPECT_EQ(warnings, "");
  std::filesystem::remove(*options.timing_cache);
}

TEST(ControlFlow, IsRightInSixteenContextsOfOneEngine) {
  constexpr std::string_view kGraph = R"(x: f32[n,128]; count: i64[]
      last = loop(count, true, x, state_count=1, results=[f32[n,128]],
                  body={ i: i64[]; s: f32[n,128]; t = softmax(matmul(matmul(s, s), transpose(s, order=[1,0])), axis=1)
                         return true, t })
      return last as "y")";
  const Engine engine = build_text(kGraph);
  side_by_side(kThreads, [&](int thread) {
    const Tensors inputs = {random_tensor(DType::kF32, {40 + thread, 128}, thread, -0.1, 0.1),
                            tensor_of_ints(DType::kI64, {}, {1 + thread % 2})};
    const TensorMap outputs = engine.create_context().run({{"x", inputs[0]}, {"count", inputs[1]}});
    EXPECT_LT(relative_error(outputs.at("y"), evaluate_graph(parse_graph(kGraph), inputs)[0]), 1e-4);
  });
}

TEST(Cancelling, FromCEndsAStepOnAllItsThreads) {
  const std::vector<std::byte> file =
      build_text("x: f32[2,1]; return reduce(broadcast(x, shape=[2,10000000000000]), axes=[1])").serialize();
  temper_engine* engine = nullptr;
  temper_context* context = nullptr;
  ASSERT_EQ(temper_engine_load_bytes(file.data(), file.size(), "cpu", 2, 0, &engine), TEMPER_OK);
  ASSERT_EQ(temper_context_create(engine, &context), TEMPER_OK);
  std::future<temper_status> run = std::async(std::launch::async, [&] {
    std::array<float, 2> x = {1, 2};
    const std::array<int64_t, 2> shape = {2, 1};
    const temper_tensor input{.name = "x", .dtype = "f32", .rank = 2, .shape = shape.data(), .data = x.data()};
    const temper_tensor* outputs = nullptr;
    return temper_context_run(context, &input, 1, &outputs);
  });
  while (run.wait_for(std::chrono::milliseconds(50)) != std::future_status::ready)
    EXPECT_EQ(temper_context_cancel(context), TEMPER_OK);
  EXPECT_EQ(run.get(), TEMPER_CANCELLED);
  EXPECT_EQ(temper_context_synchronize(context), TEMPER_OK);
  temper_context_release(context);
  temper_engine_release(engine);
}

}  // namespace
}  // namespace temper::testing
