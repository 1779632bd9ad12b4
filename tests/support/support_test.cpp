#include <gmock/gmock.h>

#include <atomic>
#include <cmath>
#include <thread>

#include "support/parallel.h"
#include "support/tensors.h"
#include "testing/errors.h"

namespace temper {
namespace {

using testing::error_of;
using ::testing::HasSubstr;

TEST(Tensor, APermutedViewBecomesDenseInItsNewOrder) {
  const Tensor x = tensor_of_ints(DType::kI16, {2, 3}, {0, 1, 2, 3, 4, 5}).permuted(std::array{1, 0});
  EXPECT_FALSE(x.is_dense());
  EXPECT_EQ(to_ints(x), (Ints{0, 3, 1, 4, 2, 5}));
}

TEST(Tensor, ATransposedMatrixOfSeveralSquaresBecomesDense) {
  constexpr int64_t kRows = 70;
  constexpr int64_t kColumns = 131;
  Ints given;
  Ints expected;
  for (int64_t i = 0; i < kRows * kColumns; ++i) {
    given.push_back(i % 127);
    expected.push_back((i % kRows * kColumns + i / kRows) % 127);
  }
  for (const DType dtype : {DType::kI8, DType::kI16, DType::kI32, DType::kI64})
    EXPECT_EQ(to_ints(tensor_of_ints(dtype, {kRows, kColumns}, given).permuted(std::array{1, 0}).dense()), expected);
}

TEST(Tensor, AbsurdSizesAreErrors) {
  EXPECT_THAT(error_of([] { Tensor::empty(DType::kF32, {2, -1}); }), HasSubstr("[2,-1] has a negative size"));
  EXPECT_THAT(error_of([] { Tensor::empty(DType::kF32, {INT64_MAX, 2}); }), HasSubstr("does not fit in 64 bits"));
  EXPECT_THAT(error_of([] { Tensor::empty(DType::kU8, {int64_t{1} << 60}); }),
              HasSubstr("out_of_memory: out of host memory: 1152921504606846976 bytes"));
}

TEST(RelativeError, OnlyForgivesNansThatAgree) {
  const auto tensor = [](double last) { return tensor_of_doubles(DType::kF64, {3}, {3, 4, last}); };
  EXPECT_EQ(relative_error(tensor(1), tensor(0)), 0.2);
  EXPECT_EQ(relative_error(tensor(NAN), tensor(NAN)), 0);
  EXPECT_TRUE(std::isinf(relative_error(tensor(NAN), tensor(0))));
}

TEST(Quote, KeepsTextAndEscapesWhatATerminalWouldObey) {
  EXPECT_EQ(quote("é\"\x1b[2J\xc2\x9b\xff"), "\"é\\\"\\x1b[2J\\xc2\\x9b\\xff\"");
}

TEST(Error, GathersPlacesOnTheWayOut) {
  const auto inner = [] { at_place([] { return "node"; }, [] { fail(Code::kInvalidModel, "found {}", 3); }); };
  EXPECT_EQ(error_of([&] { at_place([] { return "file"; }, inner); }), "invalid_model: file: node: found 3");
}

TEST(Tensor, ALargeOneIsConvertedWhole) {
  constexpr int64_t kCount = (3 << 20) + 5;
  const Tensor x = Tensor::empty(DType::kF32, {kCount});
  const std::span<float> values = x.elements<float>();
  for (int64_t i = 0; i < kCount; ++i) values[i] = static_cast<float>(i % 2039);
  EXPECT_TRUE(identical(convert(convert(x, DType::kF16), DType::kF32), x));
}

TEST(RunJobs, RunsEachOnceAndPassesOnAFailure) {
  std::atomic<int> total = 0;
  run_jobs(100, 4, [&](int i) { total += i; });
  EXPECT_EQ(total, 4950);
  const auto job = [](int i) {
    if (i == 7) fail(Code::kDevice, "seven");
  };
  EXPECT_EQ(error_of([&] { run_jobs(100, 4, job); }), "device: seven");
}

TEST(RunJobs, HaveTheCallingThreadDoErrandsEvenAfterOneFails) {
  const std::thread::id caller = std::this_thread::get_id();
  int errands = 0;
  const auto job = [&](int i) {
    on_calling_thread([&] {
      EXPECT_EQ(std::this_thread::get_id(), caller);
      ++errands;
      if (i == 50) fail(Code::kDevice, "fifty");
    });
  };
  run_jobs(5, 3, [&](int) { run_jobs(10, 4, job); });
  EXPECT_EQ(errands, 50);
  EXPECT_EQ(error_of([&] { run_jobs(100, 8, job); }), "device: fifty");
}

TEST(JobPool, WorksWhileItsOwnerDoesAndKeepsASlotForEachThread) {
  std::weak_ptr<void> left;
  std::atomic<int> done = 0;
  {
    JobPool pool(1);
    pool.add([&] { left = *slot_of_job_thread() = std::make_shared<int>(7); });
    pool.add([&] { done = *static_cast<int*>(slot_of_job_thread()->get()); });
    while (done == 0) std::this_thread::yield();
    EXPECT_EQ(done, 7);
    EXPECT_EQ(slot_of_job_thread(), nullptr);
  }
  EXPECT_TRUE(left.expired());
}

TEST(JobPool, EndsByDoingTheErrandsOfRunningJobsAndDroppingTheRest) {
  std::atomic<bool> has_started = false;
  int errands = 0;
  {
    JobPool pool(1);
    for (int i = 0; i < 3; ++i) {
      pool.add([&] {
        has_started = true;
        on_calling_thread([&] { ++errands; });
      });
    }
    while (!has_started) std::this_thread::yield();
  }
  EXPECT_EQ(errands, 1);
}

}  // namespace
}  // namespace temper
