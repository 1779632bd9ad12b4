#include "backends/cuda/driver/nvrtc_worker.h"

#include <gmock/gmock.h>
#include <sys/wait.h>
#include <unistd.h>

#include <fstream>
#include <latch>

#include "backends/cuda/driver/nvrtc.h"
#include "backends/cuda/driver/nvrtc_call.h"
#include "backends/cuda/worker/protocol.h"
#include "support/parallel.h"
#include "testing/errors.h"

namespace temper::testing {
namespace {

class NvrtcWorkers : public ::testing::Test {
 protected:
  void TearDown() override {
    std::filesystem::remove(script_);
    EXPECT_EQ(waitpid(-1, nullptr, WNOHANG), -1) << "a process was left behind";
  }

  std::filesystem::path script(std::string_view commands) const {
    std::ofstream(script_) << "#!/bin/sh\n" << commands << "\n";
    std::filesystem::permissions(script_, std::filesystem::perms::owner_all);
    return script_;
  }

  static std::string greet(const std::string& greeting) {
    return text(R"(printf '\{:03o}\0\0\0{}')", greeting.size(), greeting);
  }

  const cuda::Library& nvrtc_ = cuda::open_library(cuda::LibraryId::kNvrtc);
  const std::string kernel_ = "extern \"C\" __global__ void twice(float* x) { x[threadIdx.x] *= 2; }";
  std::filesystem::path script_ = std::filesystem::temp_directory_path() / text("temper-worker-{}", getpid());
};

TEST_F(NvrtcWorkers, GiveTheCodeAndTheErrorsOfTheLibrary) {
  cuda::NvrtcWorker worker(nvrtc_);
  EXPECT_THAT([&] { worker.compile(nvrtc_, "int x = nonsense;", "sm_80"); },
              fails_with(Code::kInternal, "\"nonsense\" is undefined"));
  const std::string longer_than_a_pipe = kernel_ + std::string(1 << 20, ' ');
  for (const char* target : {"sm_80", "compute_75"})
    EXPECT_EQ(worker.compile(nvrtc_, longer_than_a_pipe, target), cuda::call_nvrtc(nvrtc_, kernel_, target));
}

TEST_F(NvrtcWorkers, ServeJobsThatCompileAtOnceAndEndWithThem) {
  constexpr int kThreads = 5;
  const std::string expected = cuda::compile_with_nvrtc(kernel_, "sm_80");
  std::latch all_running(kThreads);
  run_jobs(kThreads, kThreads, [&](int) {
    all_running.arrive_and_wait();
    for (int i = 0; i < 2; ++i) EXPECT_EQ(cuda::compile_with_nvrtc(kernel_, "sm_80"), expected);
  });
}

TEST_F(NvrtcWorkers, AreReplacedIfTheyDie) {
  cuda::NvrtcWorker worker(nvrtc_,
                           script(text("ln -sf '{}' \"$0\"; {}; kill -9 $$", cuda::installed_nvrtc_worker().string(),
                                       greet(worker_greeting(nvrtc_)))));
  EXPECT_EQ(worker.compile(nvrtc_, kernel_, "sm_80"), cuda::call_nvrtc(nvrtc_, kernel_, "sm_80"));
}

TEST_F(NvrtcWorkers, ThatDieTwiceAreAnError) {
  cuda::NvrtcWorker worker(nvrtc_, script(greet(worker_greeting(nvrtc_)) + "; kill -9 $$"));
  EXPECT_THAT([&] { worker.compile(nvrtc_, kernel_ + std::string(1 << 20, ' '), "sm_80"); },
              fails_with(Code::kDevice, "was ended by signal 9\nnote: the system may be short of memory"));
}

TEST_F(NvrtcWorkers, SayWhyTheyCannotStart) {
  const auto starting = [](const cuda::Library& nvrtc, const std::filesystem::path& program) {
    return [=] { const cuda::NvrtcWorker worker(nvrtc, program); };
  };
  EXPECT_THAT(starting(nvrtc_, script_), fails_with(Code::kFile, "cannot start"));
  EXPECT_THAT(starting(nvrtc_, script("exit 3")), fails_with(Code::kDevice, "exited with status 3 as it started"));
  EXPECT_THAT(starting(nvrtc_, script(greet("temper 0.0"))), fails_with(Code::kDevice, "says \"temper 0.0\""));
  EXPECT_THAT(starting({.path = "/absent/libnvrtc.so"}, cuda::installed_nvrtc_worker()),
              fails_with(Code::kDevice, "/absent/libnvrtc.so"));
}

}  // namespace
}  // namespace temper::testing
