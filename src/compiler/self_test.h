// The self-test of `temper/self_test.h`, which documents these.
#pragma once

#include "temper/self_test.h"

namespace temper {

SelfTest run_self_test(const SelfTestOptions& options);
TacticCheck check_named_tactic(const std::string& tactic, const std::string& device);

}  // namespace temper
