#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <set>
#include <thread>

#include "api/build.h"
#include "api/state.h"
#include "ir/text.h"
#include "runtime/routine.h"
#include "support/tensors.h"
#include "temper/temper.h"
#include "testing/errors.h"

namespace temper {
namespace {

using ::testing::ElementsAre;
using testing::fails_with;
using ::testing::HasSubstr;

BuildOptions untuned() { return {.device = "cpu", .threads = 2, .time_budget_seconds = 0, .use_timing_cache = false}; }

Engine build_text(std::string_view graph, const BuildOptions& options = untuned()) {
  return build_imported([&](const ImportOptions&) { return Model{parse_graph(graph)}; }, options);
}

Engine doubler() { return build_text("x: f32[n]; y = mul(x, 2); return y"); }

Tensor floats(const std::vector<double>& values) {
  return tensor_of_doubles(DType::kF32, {std::ssize(values)}, values);
}

/// The engine as another machine would have written it.
std::vector<std::byte> with_foreign_plan(const Engine& engine) {
  EngineContents contents = engine.state().loaded->held.copy();
  auto plan = std::make_shared<Plan>(*contents.plans.at(0).plan);
  plan->device_fingerprint = "another device";
  contents.plans[0].plan = plan;
  return engine_of({HeldEngine(contents), engine.state().loaded->executables}).serialize();
}

class CapturedLog {
 public:
  CapturedLog() {
    set_log_handler([this](LogLevel, std::string_view message) { text += message; });
  }
  ~CapturedLog() { set_log_handler({}); }
  std::string text;
};

TEST(Engine, RunsAfterSavingAndLoading) {
  const Engine engine = Engine::load(doubler().serialize(), {.device = "cpu", .strict = true});
  EXPECT_THAT(to_doubles(engine.run({{"x", floats({1, -3})}}).at("y")), ElementsAre(2, -6));
  EXPECT_THAT(engine.inputs().at(0).shape, ElementsAre(-1));
  EXPECT_THAT(engine.inputs().at(0).dim_names, ElementsAre("n"));
}

TEST(Engine, WithoutAMatchingPlanIsLoweredAgainAndSaysSo) {
  const std::vector<std::byte> bytes = with_foreign_plan(doubler());
  const CapturedLog log;
  const Engine engine = Engine::load(bytes, {.device = "cpu"});
  EXPECT_THAT(log.text, HasSubstr("only for \"another device\"; lowering its portable graph again"));
  EXPECT_THAT(to_doubles(engine.run({{"x", floats({4})}}).at("y")), ElementsAre(8));
  EXPECT_THAT([&] { Engine::load(bytes, {.device = "cpu", .strict = true}); },
              fails_with(Code::kUnsupported, "no plan"));
}

TEST(Engine, BuildingFromAnEngineAddsAPlanAndKeepsTheOthers) {
  const std::vector<std::byte> once = build(with_foreign_plan(doubler()), untuned()).serialize();
  EXPECT_EQ(Engine::load(once, {.device = "cpu", .strict = true}).state().loaded->held.plans().size(), 2);
  EXPECT_EQ(build(once, untuned()).serialize(), once);
}

TEST(Engine, KeepsADecodersLengthOutOfTheStepsThatAppendAndAttend) {
  BuildOptions options = untuned();
  options.states = {{"present", "past"}};
  const Engine engine = build_text(
      "x: f32[1,n,1,4]; past: f32[1,p,1,4]; present = concat(past, tanh(x), axis=1);"
      "y = attention(x, present, present, causal=true); return y, present",
      options);
  std::vector<std::string_view> steady;
  for (const Segment& segment : engine.state().loaded->executables[0]->main().segments) {
    if (std::count(segment.symbols.begin(), segment.symbols.end(), "p") > 0) continue;
    for (const CompiledStep& step : segment.steps) steady.push_back(step.problem.kind());
  }
  EXPECT_THAT(steady, ::testing::IsSupersetOf({"scatter", "attention"}));
}

TEST(Engine, LogsTheRowsOfAllStaticCachesInOneSegment) {
  BuildOptions options = untuned();
  options.states = {{"a2", "a"}, {"b2", "b"}};
  const Engine engine = build_text(
      "x: f32[n,8]; at: i64[n,1]; a: f32[64,8]; b: f32[64,8]; a2 = scatter(a, x, at, from=[-1,1]);"
      "s = reduce(a2, combine=sum, axes=[0]); b2 = scatter(b, mul(x, s), at, from=[-1,1]);"
      "y = reduce(b2, combine=sum, axes=[0]); return y, a2, b2",
      options);
  const Routine& main = engine.state().loaded->executables[0]->main();
  EXPECT_EQ(main.segments.size(), 2);
  EXPECT_THAT(main.updated_inputs, ElementsAre(-1, -1, 3, -1, 5, -1));
}

TEST(Engine, ContextsExchangeTheirStates) {
  BuildOptions options = untuned();
  options.states = {{"present", "past"}};
  const auto recorder = [&] {
    return build_text("x: f32[n]; past: f32[p]; present = concat(past, x, axis=0); y = neg(present); return y, present",
                      options);
  };
  const Engine engine = recorder();
  Context worker = engine.create_context();
  Context waiting = engine.create_context();
  const auto run = [&](double x) { return to_doubles(worker.run({{"x", floats({x})}}).at("y")); };
  run(1);
  swap_states(worker, waiting);
  EXPECT_THAT(run(2), ElementsAre(-2));
  swap_states(waiting, worker);
  EXPECT_THAT(run(3), ElementsAre(-1, -3));
  EXPECT_THAT(to_doubles(waiting.read_states().at("past")), ElementsAre(2));
  EXPECT_NEAR(state_memory_bytes(worker, {{"x", {126}}}), 128 * 4, 8);
  EXPECT_NEAR(state_memory_bytes(worker, {{"x", {127}}}), 256 * 4, 8);
  Context stranger = recorder().create_context();
  EXPECT_THAT([&] { swap_states(stranger, worker); }, fails_with(Code::kInvalidArgument, "different engines"));
}

TEST(Engine, IgnoringPlansLoadsNoneOfThem) {
  const Engine engine = Engine::load(with_foreign_plan(doubler()), {.device = "cpu", .ignore_plans = true});
  EXPECT_EQ(engine.serialize(), doubler().serialize());
}

TEST(Engine, ABuildCanBeCancelledAtEachReportOfProgress) {
  // A slow stage repeats its report, so reports are told apart by what they say, and not counted.
  std::set<std::pair<std::string, int>> reports;
  BuildOptions options = untuned();
  options.progress = [&](std::string_view stage, int done, int) {
    reports.emplace(stage, done);
    return true;
  };
  build("examples/digits/digits.onnx", options);
  ASSERT_GE(reports.size(), 3);
  for (const auto& last : reports) {
    options.progress = [&](std::string_view stage, int done, int) {
      return stage != last.first || done != last.second;
    };
    EXPECT_THAT([&] { build("examples/digits/digits.onnx", options); }, fails_with(Code::kCancelled, "cancelled"));
  }
}

TEST(Engine, SixteenThreadsShareOne) {
  const Engine engine = doubler();
  std::vector<std::jthread> threads;
  for (int id = 0; id < 16; ++id) {
    threads.emplace_back([&engine, id] {
      Context own = engine.create_context();
      const TensorMap inputs = {{"x", floats(std::vector<double>(1000 + id, id))}};
      for (int repeat = 0; repeat < 50; ++repeat)
        EXPECT_EQ(to_doubles((repeat % 2 == 0 ? engine.run(inputs) : own.run(inputs)).at("y")),
                  std::vector<double>(1000 + id, 2 * id));
    });
  }
}

TEST(Engine, IsFreedWithItsLastHandle) {
  std::weak_ptr<const LoadedEngine> loaded;
  {
    const Engine engine = doubler();
    engine.run({{"x", floats({1})}});
    loaded = engine.state().loaded;
  }
  EXPECT_TRUE(loaded.expired());
}

TEST(Context, OutlivesItsEngineAndItsOutputsOutliveIt) {
  std::optional<Context> context = doubler().create_context();
  const TensorMap first = context->run({{"x", floats({1})}});
  context->run({{"x", floats({5})}});
  context.reset();
  EXPECT_THAT(to_doubles(first.at("y")), ElementsAre(2));
}

TEST(Context, EnqueueReadsAndWritesTheCallersMemory) {
  std::array<float, 2> x = {1, 2};
  std::array<float, 2> y = {};
  Context context = doubler().create_context();
  EXPECT_THAT([&] { context.enqueue(nullptr); }, fails_with(Code::kInvalidArgument, "nothing is bound"));
  const TensorMap inputs = {{"x", Tensor::view(DType::kF32, {2}, x.data())}};
  EXPECT_THAT([&] { context.bind(inputs, {}); }, fails_with(Code::kInvalidArgument, "output \"y\" is not bound"));
  context.bind(inputs, {{"y", Tensor::view(DType::kF32, context.output_shapes({{"x", {2}}}).at("y"), y.data())}});
  context.enqueue(nullptr);
  x[1] = 10;
  context.run({{"x", floats({7, 7, 7})}});
  context.enqueue(nullptr);
  EXPECT_THAT(y, ElementsAre(2, 20));
}

TEST(Context, NamesWhatIsWrongAndStaysUsable) {
  Context context = doubler().create_context();
  EXPECT_THAT([&] { context.run({}); }, fails_with(Code::kInvalidArgument, "input \"x\" is missing"));
  EXPECT_THAT([&] { context.run({{"z", floats({1})}}); },
              fails_with(Code::kInvalidArgument, "no input named \"z\"; it has \"x\""));
  EXPECT_THAT([&] { context.run({{"x", Tensor::zeros(DType::kI32, {1})}}); },
              fails_with(Code::kInvalidArgument, "i32"));
  TensorMap small = {{"y", floats({0})}};
  EXPECT_THAT([&] { context.run({{"x", floats({1, 2})}}, small); }, fails_with(Code::kInvalidArgument, "\"y\""));
  EXPECT_THAT(to_doubles(context.run({{"x", floats({3})}}).at("y")), ElementsAre(6));
}

TEST(Context, ChannelsLastTensorsKeepTheirShapeAndChangeTheirStrides) {
  BuildOptions options = untuned();
  options.io_layout = Layout::kChannelsLast;
  const Engine engine = build_text("x: f32[1,2,1,3]; y = add(x, f32[1,2,1,1]{10,20}); return y", options);
  EXPECT_THAT(engine.outputs().at(0).shape, ElementsAre(1, 2, 1, 3));
  const TensorMap inputs = {{"x", tensor_of_doubles(DType::kF32, {1, 2, 1, 3}, {1, 2, 3, 4, 5, 6})}};
  const Tensor y = engine.run(inputs).at("y");
  EXPECT_THAT(to_doubles(y.dense()), ElementsAre(11, 12, 13, 24, 25, 26));
  EXPECT_THAT(std::span(static_cast<const float*>(y.data()), 3), ElementsAre(11, 24, 12));

  TensorMap row_major = {{"y", Tensor::empty(DType::kF32, {1, 2, 1, 3})}};
  EXPECT_THAT([&] { engine.create_context().run(inputs, row_major); },
              fails_with(Code::kInvalidArgument, "channels-last order"));
  EXPECT_THAT([&] { engine.run({{"x", Tensor::zeros(DType::kF32, {1, 1, 3, 2})}}); },
              fails_with(Code::kInvalidArgument, "needs [1,2,1,3]"));
}

}  // namespace
}  // namespace temper
