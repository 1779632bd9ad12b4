#include <gmock/gmock.h>
#include <unistd.h>

#include <fstream>

#include "ir/text.h"
#include "loop/fusion.h"
#include "plan/past_choices.h"
#include "plan/planner.h"
#include "plan/rigged_device.h"
#include "plan/shortlist.h"
#include "plan/timing_cache.h"
#include "runtime/session.h"
#include "temper/log.h"
#include "testing/errors.h"

namespace temper {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

class Tuner : public ::testing::Test {
 protected:
  void SetUp() override {
    set_log_handler([this](LogLevel, std::string_view message) { warnings_ += std::string(message) + "\n"; });
  }
  void TearDown() override {
    set_log_handler({});
    std::filesystem::remove(cache_);
  }

  Plan plan(std::vector<std::string> configs, const PlanOptions& options = {}) {
    device_->offer(std::move(configs));
    return make_plan(parse_graph("x: f32[100000]; return exp(x)"), *device_, options);
  }

  static std::string choice(const Plan& plan) {
    const Step& step = *plan.graph.nodes.back().op.as<Step>();
    return step.tactic == kLoopTactic ? step.tactic : step.config;
  }

  std::string cache_text() const {
    std::ifstream file(cache_);
    return {std::istreambuf_iterator<char>(file), {}};
  }

  std::shared_ptr<testing::RiggedDevice> device_ = std::make_shared<testing::RiggedDevice>();
  std::filesystem::path cache_ = std::filesystem::temp_directory_path() / text("temper-timings-{}", getpid());
  std::string warnings_;
};

TEST_F(Tuner, TakesTheFastestAndNotTheFirst) {
  EXPECT_EQ(choice(plan({"slow", "quick"})), "quick");
  EXPECT_EQ(warnings_, "");
}

TEST_F(Tuner, RanksWithAHandicapButReportsTheTimeThatWasMeasured) {
  EXPECT_EQ(choice(plan({"handicapped", "slow"})), "handicapped");
  const Plan beaten = plan({"handicapped", "quick"});
  EXPECT_EQ(choice(beaten), "quick");
  const Trial& trial = beaten.trials.begin()->second.front();
  EXPECT_EQ(trial.config, "handicapped");
  EXPECT_EQ(trial.time_us, 1);
}

TEST_F(Tuner, NamesAStepThatIsFarOverItsFloor) {
  device_->unit_us = 100;
  plan({"slow", "quick"});
  EXPECT_EQ(warnings_, "");
  plan({"slow"});
  EXPECT_THAT(warnings_, HasSubstr("this loop takes 100% of a run, and 12 times as long as the device's peaks allow"));
}

TEST_F(Tuner, KeepsASecondTacticOnAShortlistThatIsCut) {
  device_->offer({"a", "b", "c"});
  const Graph steps = fuse(parse_graph("x: f32[100000]; return exp(x)"), {});
  const Problem problem = describe_step(steps, steps.nodes.back());
  const Bindings sizes;
  const TacticContext context{sizes};
  const Choices choices = gather_choices(*device_, problem, context, {});
  EXPECT_THAT(shortlist_of(choices.by_estimate, 2), ElementsAre(0, 3));
}

TEST_F(Tuner, GivesASecondRoundOnlyToTacticsThatCameCloseOrFailed) {
  const Tactic& loop = *device_->tactics()[0];
  const std::array tactics = {testing::RiggedTactic(loop), testing::RiggedTactic(loop), testing::RiggedTactic(loop),
                              testing::RiggedTactic(loop)};
  std::vector<Choice> choices;
  for (int i = 0; i < 8; ++i) choices.push_back({&tactics[i % 4], {"", 1}});
  EXPECT_THAT(next_round(choices, {}), ElementsAre(0, 1, 2, 3, 4));

  std::vector<Trial> trials(choices.size());
  trials[0].time_us = 30;
  trials[4].time_us = 10;
  trials[1].time_us = 14;
  trials[2].time_us = 16;
  trials[3].rejected = "it failed";
  EXPECT_THAT(next_round(choices, trials), ElementsAre(5, 7));
  trials[5].time_us = trials[7].time_us = 20;
  EXPECT_THAT(next_round(choices, trials), ElementsAre());
}

TEST_F(Tuner, TimesNothingAndKeepsPastChoicesWhenOnlyWeightsChange) {
  const auto product_times = [](std::string_view gain) {
    return parse_graph(text("x: f32[8,16]; w: f32[4,16]; return mul(matmul(x, w), {})", gain));
  };
  device_->offer({"slow", "quick"});
  ASSERT_EQ(choice(make_plan(product_times("2"), *device_, {.tuning_budget_seconds = 0})), "slow");
  const Plan past = make_plan(product_times("2"), *device_, {});
  device_->timings = 0;
  EXPECT_EQ(choice(PastChoices(past).carry_over(product_times("2")).value()), "quick");
  // A weight of one element is part of its step.
  EXPECT_FALSE(PastChoices(past).carry_over(product_times("3")));
  EXPECT_EQ(choice(make_plan(product_times("3"), *device_, {.past = &past})), "quick");
  EXPECT_EQ(device_->timings, 0);
}

TEST_F(Tuner, DropsWhatIsFastButWrongWithAWarning) {
  EXPECT_EQ(choice(plan({"slow", "idle", "wrong", "overrunning", "failing", "uncompilable"})), "slow") << warnings_;
  EXPECT_THAT(warnings_, HasSubstr("rigged(idle) is dropped: its output is off by inf"));
  EXPECT_THAT(warnings_, HasSubstr("rigged(wrong) is dropped: its output is off by 0.7"));
  EXPECT_THAT(warnings_, HasSubstr("rigged(overrunning) is dropped: it wrote outside its output"));
  EXPECT_THAT(warnings_, HasSubstr("rigged(failing) is dropped: the launch failed"));
  EXPECT_THAT(warnings_, HasSubstr("rigged(uncompilable) is dropped: the compiler crashed"));
}

TEST_F(Tuner, WithoutABudgetTakesTheLowestEstimate) {
  EXPECT_EQ(choice(plan({"slow", "quick"}, {.tuning_budget_seconds = 0})), "slow");
  EXPECT_EQ(device_->timings, 0);
}

TEST_F(Tuner, TimesNothingTwiceUnlessThereIsANewChoice) {
  plan({"slow", "quick"}, {.timing_cache = cache_});
  device_->timings = 0;
  EXPECT_EQ(choice(plan({"slow", "quick"}, {.timing_cache = cache_})), "quick");
  EXPECT_EQ(device_->timings, 0);
  EXPECT_EQ(choice(plan({"slow", "quick", "new"}, {.timing_cache = cache_})), "new");
}

TEST_F(Tuner, FinishesAProblemThatAnEarlierBudgetCutShort) {
  std::string whole;
  std::vector<Trial> trials = plan({"slow", "quick"}, {.timing_cache_content = &whole}).trials.begin()->second;
  std::ranges::find(trials, "quick", &Trial::config)->time_us = 0;
  TimingCache(cache_).add(std::stoull(whole.substr(whole.find('\t'))), trials);

  EXPECT_EQ(choice(plan({"slow", "quick"}, {.tuning_budget_seconds = 0, .timing_cache = cache_})), "slow");
  EXPECT_EQ(choice(plan({"slow", "quick"}, {.timing_cache = cache_})), "quick");
  device_->timings = 0;
  EXPECT_EQ(choice(plan({"slow", "quick"}, {.timing_cache = cache_})), "quick");
  EXPECT_EQ(device_->timings, 0);
}

TEST_F(Tuner, SaysWhatTheBudgetLeftUndone) {
  set_log_level(LogLevel::kInfo);
  plan({"slow", "quick"}, {.tuning_budget_seconds = 1e-12});
  set_log_level(LogLevel::kWarning);
  EXPECT_THAT(warnings_, HasSubstr("the time budget is spent; of 1 problems, 1 keep their untuned tactic"));
}

TEST_F(Tuner, TimesEachCandidateOnceWhileLaterOnesCompile) {
  constexpr int kProblems = 40;
  std::string graph;
  std::vector<std::string> results;
  for (int i = 1; i <= kProblems; ++i) {
    graph += text("x{}: f32[{}]; ", i, 1000 + i);
    results.push_back(text("exp(x{})", i));
  }
  graph += text("return {}", join(results, ", "));
  device_->offer({"slow", "uncompilable", "quick"});
  device_->kind = Location::Kind::kCuda;
  set_log_handler([](LogLevel, std::string_view) {});
  int quick_steps = 0;
  const Plan overlapped = make_plan(parse_graph(graph), *device_, {});
  for (const Node& node : overlapped.graph.nodes)
    quick_steps += node.op.is<Step>() && node.op.as<Step>()->config == "quick" ? 1 : 0;
  EXPECT_EQ(quick_steps, kProblems);
  EXPECT_EQ(device_->timings, 3 * kProblems);  // The loop tactic is outclassed after its first.

  const auto cancel = [](std::string_view stage, int done, int /*total*/) {
    if (stage == "tuning" && done == 3) fail(Code::kCancelled, "enough");
  };
  EXPECT_THAT([&] { make_plan(parse_graph(graph), *device_, {.progress = cancel}); },
              testing::fails_with(Code::kCancelled, "enough"));
}

TEST_F(Tuner, OnAGpuSparesAProblemWhatLostForItsTwin) {
  device_->kind = Location::Kind::kCuda;
  device_->offer({"slow", "slowest", "quick", "handicapped"});
  const auto timings_for = [&](int other_length) {
    device_->timings = 0;
    const Plan tuned =
        make_plan(parse_graph(text("x: f32[1000000]; y: f32[{}]; return exp(x), exp(y)", other_length)), *device_, {});
    for (const Node& node : tuned.graph.nodes)
      EXPECT_TRUE(!node.op.is<Step>() || node.op.as<Step>()->config == "quick");
    return device_->timings;
  };
  // Each also times the loop tactic once.
  EXPECT_EQ(timings_for(900'000), 5 + 2);
  EXPECT_EQ(timings_for(100'000), 5 + 5);
}

TEST_F(Tuner, IgnoresADamagedLineOfTheCache) {
  plan({"slow", "quick"}, {.timing_cache = cache_});
  std::string damaged = cache_text();
  damaged.replace(damaged.find("slow\t5"), 6, "slow\t1");
  std::ofstream(cache_) << damaged;
  EXPECT_EQ(choice(plan({"slow", "quick"}, {.timing_cache = cache_})), "quick");
  EXPECT_THAT(warnings_, HasSubstr("1 damaged line(s) of this timing cache are ignored"));
}

TEST_F(Tuner, LeavesAloneAFileThatIsNoCache) {
  std::ofstream(cache_) << "somebody's notes";
  EXPECT_EQ(choice(plan({"slow", "quick"}, {.timing_cache = cache_})), "quick");
  EXPECT_THAT(warnings_, HasSubstr("not a timing cache"));
  EXPECT_EQ(cache_text(), "somebody's notes");
}

TEST_F(Tuner, StopsWhenProgressThrows) {
  const auto cancel = [](std::string_view stage, int, int) {
    if (stage == "tuning") fail(Code::kCancelled, "stopped");
  };
  EXPECT_EQ(testing::error_of([&] { plan({"slow"}, {.progress = cancel}); }), "cancelled: stopped");
}

TEST_F(Tuner, APlansMissingTacticIsReplacedUnlessStrict) {
  const auto stored = std::make_shared<Plan>(plan({"quick"}));
  EXPECT_THAT(testing::error_of([&] { Executable(stored, open_cpu_device(1), MissingTactic::kFail); }),
              HasSubstr("has no tactic \"rigged\""));
  EXPECT_EQ(report(Executable(stored, open_cpu_device(1))).steps[0].tactic, kLoopTactic);
  EXPECT_THAT(warnings_, HasSubstr("instead of \"rigged\""));
}

}  // namespace
}  // namespace temper
