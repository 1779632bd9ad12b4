// The GPU that these tests run on: the machine's if it has one, and else the fake.
#pragma once

#include <memory>
#include <string_view>

#include "backends/cuda/gpu.h"
#include "testing/run_graph.h"

namespace temper::testing {

bool has_real_gpu();
const std::shared_ptr<const cuda::Gpu>& test_gpu();

/// A device with only the loop tactic, the group norm and the primitives. It proposes a schedule of every kind, however
/// slow.
const std::shared_ptr<Device>& test_device();

/// With the untuned schedule of each step.
void expect_correct(std::string_view graph_text, const GraphCase& options = {});
/// With `on_fake` of each step's schedules, or with all of them on a real GPU.
void expect_schedules_correct(std::string_view graph_text, const GraphCase& options = {}, int on_fake = 3);

}  // namespace temper::testing
