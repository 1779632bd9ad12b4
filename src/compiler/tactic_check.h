// The part of the self-test that runs kernels: one tactic on its models, against the reference evaluator.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "backends/device.h"
#include "temper/self_test.h"

namespace temper {

/// It takes the candidate with the best estimate. Without `runs_kernels` it only compiles, which a target can do.
TacticCheck check_tactic_on(const std::shared_ptr<Device>& device, const Tactic& tactic, bool runs_kernels = true);

/// A message as one line of limited length, with each path cut down to its last name.
std::string fit_for_report(std::string_view message);

}  // namespace temper
