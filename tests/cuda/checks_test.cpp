// Run-time checks in generated kernels.
#include <gmock/gmock.h>

#include <cmath>

#include "cuda/test_gpu.h"
#include "ir/text.h"
#include "plan/planner.h"
#include "runtime/session.h"
#include "support/tensors.h"

namespace temper::testing {
namespace {

using ::testing::HasSubstr;

class Checked {
 public:
  explicit Checked(std::string_view source)
      : session_(std::make_shared<const Executable>(
            std::make_shared<const Plan>(make_plan(parse_graph(source), *test_device(),
                                                   {.tuning_budget_seconds = 0, .overflow = OverflowPolicy{}})),
            test_device())) {}

  /// The error of a run, if any, whose input is `usual` but for one element.
  std::string run(DType dtype, double usual, double odd, const RunSettings& settings = {}) {
    std::vector<double> values(64, usual);
    values[37] = odd;
    std::vector<std::optional<Tensor>> outputs(1);
    try {
      session_.run(Tensors{tensor_of_doubles(dtype, {64}, values)}, outputs, settings);
    } catch (const Error& error) {
      return error.what();
    }
    return {};
  }
  Session& session() { return session_; }

 private:
  Session session_;
};

constexpr std::string_view kIndices = "i: i64[64]; return check_index(i, -3, 9)";

TEST(Checks, ReportAnIndexInLaunchedAndInRecordedRuns) {
  Checked checked(kIndices);
  for (int round = 0; round < 3; ++round) {
    EXPECT_EQ(checked.run(DType::kI64, -3, 9), "");
    EXPECT_THAT(checked.run(DType::kI64, 0, 10), HasSubstr("index 10 is out of range: it must be from -3 to 9"));
    EXPECT_THAT(checked.run(DType::kI64, 0, -4), HasSubstr("index -4 is"));
    EXPECT_THAT(checked.run(DType::kI64, 0, 1e18), HasSubstr("an index is"));
  }
}

TEST(Checks, ReportADivisorOfZero) {
  Checked checked("i: i64[64]; return div(7, check_divisor(i))");
  EXPECT_EQ(checked.run(DType::kI64, 1, -1), "");
  EXPECT_THAT(checked.run(DType::kI64, 1, 0), HasSubstr("divided by zero"));
}

TEST(Checks, ReportExactlyTheFiniteValuesThatRoundToInfinity) {
  for (const std::string_view value : {"x", "max(x, 0)", "min(x, 0)"}) {
    Checked checked(text("x: f32[64]; return cast({}, to=f16)", value));
    for (const double sign : {1, -1}) {
      const bool is_clamped = value == (sign > 0 ? "min(x, 0)" : "max(x, 0)");
      for (const double fine : {0.0, 65519.996, double{INFINITY}, double{NAN}})
        EXPECT_EQ(checked.run(DType::kF32, 1, sign * fine), "") << value << ' ' << sign * fine;
      for (const double large : {65520.0, 3.4e38})
        EXPECT_EQ(checked.run(DType::kF32, INFINITY, sign * large).empty(), is_clamped) << value << ' ' << sign * large;
    }
  }
}

TEST(Checks, AFaultOfARunThatIsNotWaitedForComesFromTheNextCall) {
  Checked checked(kIndices);
  EXPECT_EQ(checked.run(DType::kI64, 0, 10, {.outputs = RunSettings::Outputs::kOnDevice, .wait = false}), "");
  checked.session().synchronize();
  EXPECT_THAT(checked.run(DType::kI64, 0, 0), AllOf(HasSubstr("index 10"), HasSubstr("an earlier run")));
  EXPECT_EQ(checked.run(DType::kI64, 0, 0), "");
}

TEST(Checks, AFaultWhileTimingIsForgotten) {
  Checked checked(kIndices);
  checked.session().time_runs(Tensors{tensor_of_doubles(DType::kI64, {64}, std::vector<double>(64, 10))}, 2);
  EXPECT_EQ(checked.run(DType::kI64, 0, 0), "");
}

}  // namespace
}  // namespace temper::testing
