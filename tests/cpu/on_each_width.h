// Running a test once for each instruction set.
#pragma once

#include <gtest/gtest.h>

#include "backends/cpu/cpu_device.h"
#include "testing/run_graph.h"

namespace temper::cpu {

class OnEachWidth : public ::testing::TestWithParam<InstructionSet> {
 protected:
  // Three threads, so that shares are uneven.
  void SetUp() override {
    if (GetParam() > best_instruction_set()) GTEST_SKIP() << "this processor lacks the instructions";
    device_ = open_cpu_device(3, GetParam());
  }

  void check(std::string_view graph, const testing::GraphCase& options = {}) const {
    SCOPED_TRACE(graph);
    testing::expect_matches_reference(device_, graph, options);
  }

  void check_tactic(std::string_view tactic, std::string_view graph, const testing::GraphCase& options = {}) const {
    SCOPED_TRACE(graph);
    testing::expect_tactic_matches_reference(device_, tactic, graph, options);
  }

  std::shared_ptr<Device> device_;
};

#define TEST_ON_EACH_WIDTH(Suite)                                                                            \
  using Suite = OnEachWidth;                                                                                 \
  INSTANTIATE_TEST_SUITE_P(                                                                                  \
      , Suite, ::testing::Values(InstructionSet::kBaseline, InstructionSet::kAvx2, InstructionSet::kAvx512), \
      [](const auto& each) { return std::to_string(128 << static_cast<int>(each.param)) + "Bits"; })

}  // namespace temper::cpu
