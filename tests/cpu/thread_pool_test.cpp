#include "backends/cpu/thread_pool.h"

#include <gtest/gtest.h>
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <stdexcept>
#include <thread>

#include "backends/cpu/cpu_device.h"

namespace temper::cpu {
namespace {

bool runs_each_task_once(ThreadPool& pool, int tasks) {
  std::vector<std::atomic<int>> runs(tasks);
  std::vector<std::atomic<bool>> is_busy(pool.size());
  std::atomic<bool> clashed = false;
  pool.run(tasks, [&](int64_t task, int thread) {
    if (is_busy.at(thread).exchange(true)) clashed = true;
    ++runs.at(task);
    is_busy[thread] = false;
  });
  return !clashed && std::all_of(runs.begin(), runs.end(), [](const auto& count) { return count == 1; });
}

/// Two tasks that each wait for the other can only end on two threads.
bool has_a_worker(ThreadPool& pool) {
  std::atomic<int> arrived = 0;
  std::atomic<bool> met = true;
  pool.run(2, [&](int64_t /*task*/, int /*thread*/) {
    ++arrived;
    for (int waits = 0; arrived < 2 && waits < 10000; ++waits)
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    if (arrived < 2) met = false;
  });
  return met;
}

bool holds_in_a_child(const std::function<bool()>& claim) {
  const pid_t child = fork();
  if (child == 0) _exit(claim() ? 0 : 1);
  int status = -1;
  waitpid(child, &status, 0);
  return status == 0;
}

TEST(ThreadPool, RunsEachTaskOnce) {
  ThreadPool pool(4);
  for (int round = 0; round < 2000; ++round) ASSERT_TRUE(runs_each_task_once(pool, round % 37));
}

TEST(ThreadPool, WakesWorkersThatFellAsleep) {
  ThreadPool pool(2);
  EXPECT_TRUE(has_a_worker(pool));
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  EXPECT_TRUE(has_a_worker(pool));
}

TEST(ThreadPool, ServesManyCallersAtOnce) {
  ThreadPool pool(3);
  std::vector<std::jthread> callers;
  callers.reserve(4);
  for (int i = 0; i < 4; ++i) {
    callers.emplace_back([&] {
      for (int round = 0; round < 500; ++round) ASSERT_TRUE(runs_each_task_once(pool, 16));
    });
  }
}

TEST(ThreadPool, CarriesAnExceptionToTheCallerAndGoesOn) {
  ThreadPool pool(3);
  EXPECT_THROW(pool.run(30,
                        [](int64_t task, int /*thread*/) {
                          if (task % 7 == 6) throw std::range_error("task");
                        }),
               std::range_error);
  EXPECT_TRUE(runs_each_task_once(pool, 30));
}

TEST(ThreadPool, HasWorkersAgainAfterAFork) {
  auto pool = std::make_unique<ThreadPool>(2);
  ASSERT_TRUE(has_a_worker(*pool));
  EXPECT_TRUE(holds_in_a_child([&] { return has_a_worker(*pool); }));
  EXPECT_TRUE(holds_in_a_child([&] { return pool.reset(), true; }));
}

TEST(ThreadPool, WorksAloneWhenNoThreadCanStart) {
  EXPECT_TRUE(holds_in_a_child([] {
    pthread_attr_t huge_stack;
    pthread_attr_init(&huge_stack);
    pthread_attr_setstacksize(&huge_stack, size_t{1} << 60);
    pthread_setattr_default_np(&huge_stack);
    ThreadPool pool(4);
    return runs_each_task_once(pool, 20);
  }));
}

TEST(CpuDevice, RefusesAnAbsurdNumberOfThreads) {
  EXPECT_THROW(open_cpu_device(-1), Error);
  EXPECT_THROW(open_cpu_device(1 << 20), Error);
}

}  // namespace
}  // namespace temper::cpu
