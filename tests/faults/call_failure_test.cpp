// Each call of the driver, the compiler and the libraries fails in turn. A build makes too many, so only a few of each
// function's do; with `TEMPER_TEST_EVERY_CALL=1`, all.
#include <gmock/gmock.h>

#include <cstdlib>

#include "faults/failing_gpu.h"
#include "ir/text.h"
#include "plan/planner.h"
#include "runtime/session.h"
#include "support/tensors.h"
#include "temper/log.h"
#include "testing/run_graph.h"

namespace temper::testing {
namespace {

using ::testing::AnyOf;
using ::testing::IsSupersetOf;

// A step for each library and one for a generated kernel, in branches that are recorded as such.
constexpr std::string_view kGraph = R"(image: f32[1,3,3,2]; filter: f32[2,2,2,2]; x: f32[2,4]; w: f32[3,4]; b: f32[1,3]
    z: f32[5]; return conv(image, filter), max(add(matmul(x, w), b), 0), exp(z))";

constexpr int kAll = 1'000'000;

class CallFailures : public ::testing::Test {
 protected:
  CallFailures() {
    set_log_handler([](LogLevel, std::string_view) {});
    for (const TensorType& type : graph_.input_types())
      inputs_.push_back(random_tensor(type.dtype, evaluate(type.shape, {}), inputs_.size()));
    expected_ = evaluate_graph(graph_, inputs_);
  }
  ~CallFailures() override { set_log_handler({}); }

  std::shared_ptr<const Plan> plan_on(Device& device, double tuning_seconds) const {
    return std::make_shared<Plan>(
        make_plan(graph_, device, {.tuning_budget_seconds = tuning_seconds, .tactics = {"cublaslt", "cudnn"}}));
  }

  /// With the libraries' tactics, which at these sizes would lose.
  std::shared_ptr<const Plan> library_plan() const {
    Plan plan = *plan_on(*open_failing_gpu(), 0);
    for (Node& node : plan.graph.nodes) {
      if (!node.op.is<Step>()) continue;
      Step step = *node.op.as<Step>();
      const Problem problem = describe_step(plan.graph, node);
      if (problem.as<MatMulProblem>() == nullptr && problem.as<ConvProblem>() == nullptr) continue;
      step.tactic = problem.as<ConvProblem>() != nullptr ? "cudnn" : "cublaslt";
      step.config = "fused,0";
      node.op = step;
    }
    return std::make_shared<Plan>(std::move(plan));
  }

  void run_and_check(Session& session, int count) const {
    for (int run = 0; run < count; ++run) {
      std::vector<std::optional<Tensor>> outputs(expected_.size());
      session.run(inputs_, outputs);
      for (size_t i = 0; i < outputs.size(); ++i) EXPECT_LT(relative_error(*outputs[i], expected_[i]), 1e-5);
    }
  }

  using Action = std::function<void()>;

  /// `attempt` must succeed or give an error of the device. `finish` then uses what it made, and releases it. Returns
  /// the functions that were made to fail.
  static std::vector<std::string> fail_each_call(int most_of_a_function, const Action& attempt, const Action& finish) {
    const auto count_calls = [&] {
      const FailingCall none("", 0);
      attempt();
      return none.counts();
    };
    const CallCounts counts = count_calls();
    finish();
    std::vector<std::string> functions;
    int failures = 0;
    for (const auto& [function, count] : counts) {
      functions.push_back(function);
      const int step = std::getenv("TEMPER_TEST_EVERY_CALL") != nullptr ? 1 : ceil_div(count, most_of_a_function);
      for (int number = 0; number < count && !HasFailure(); number += step, ++failures)
        fail_call(function, number, attempt, finish);
    }
    RecordProperty("failed_calls", failures);
    return functions;
  }

  static void fail_call(const std::string& function, int number, const Action& attempt, const Action& finish) {
    SCOPED_TRACE(text("call {} of {}", number, function));
    const int objects = live_gpu_objects();
    try {
      const FailingCall failure(function, number);
      attempt();
    } catch (const Error& error) {
      EXPECT_THAT(error.code(), AnyOf(Code::kDevice, Code::kOutOfMemory)) << error.what();
    }
    finish();
    // Nothing can be released in a context that cannot be entered.
    EXPECT_LE(live_gpu_objects(), objects + (function == "cuCtxPushCurrent" ? 1 : 0));
  }

  const Graph graph_ = with_weights(parse_graph(kGraph), {"filter", "w", "b"});
  Tensors inputs_;
  Tensors expected_;
};

TEST_F(CallFailures, WhileBuildingGiveAnErrorOrARightPlan) {
  std::shared_ptr<const Plan> plan;
  const std::vector<std::string> failed = fail_each_call(
      3, [&] { plan = plan_on(*open_failing_gpu(), 60); },
      [&] {
        if (!plan) return;
        Session session(std::make_shared<Executable>(std::move(plan), open_failing_gpu(), MissingTactic::kFail));
        run_and_check(session, 1);
      });
  EXPECT_THAT(failed,
              IsSupersetOf({"nvrtcCompileProgram", "cuEventElapsedTime", "cublasLtMatmul", "cudnnBackendExecute"}));
}

TEST_F(CallFailures, WhileLoadingGiveAnErrorOrAFallback) {
  const std::shared_ptr<const Plan> plan = library_plan();
  std::shared_ptr<Executable> executable;
  const std::vector<std::string> failed = fail_each_call(
      kAll, [&] { executable = std::make_shared<Executable>(plan, open_failing_gpu()); },
      [&] {
        if (!executable) return;
        Session session(std::move(executable));
        run_and_check(session, 1);
      });
  EXPECT_THAT(failed, IsSupersetOf({"cuMemAlloc", "cuModuleLoadData", "cublasLtMatmulAlgoGetHeuristic",
                                    "cudnnBackendFinalize"}));
}

TEST_F(CallFailures, WhileRunningLeaveTheSessionUsable) {
  const auto executable = std::make_shared<Executable>(library_plan(), open_failing_gpu(), MissingTactic::kFail);
  std::optional<Session> session;
  // A direct run, a recording, the trials of its two graphs, and a replay of the winner.
  const std::vector<std::string> failed = fail_each_call(
      kAll, [&] { run_and_check(session.emplace(executable), 11); },
      [&] {
        if (session) run_and_check(*session, 3);
        session.reset();
      });
  EXPECT_THAT(failed, IsSupersetOf({"cuGraphLaunch", "cuStreamEndCapture", "cuLaunchKernelEx", "cublasLtMatmul",
                                    "cudnnBackendExecute"}));
}

TEST_F(CallFailures, WhileReleasingAreIgnored) {
  const std::shared_ptr<const Plan> plan = library_plan();
  std::optional<Session> session;
  const auto renew = [&] { run_and_check(session.emplace(std::make_shared<Executable>(plan, open_failing_gpu())), 2); };
  renew();
  EXPECT_THAT(fail_each_call(kAll, [&] { session.reset(); }, renew), IsSupersetOf({"cuMemFree", "cuGraphExecDestroy"}));
}

}  // namespace
}  // namespace temper::testing
