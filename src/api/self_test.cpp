#include "temper/self_test.h"

#include "compiler/self_test.h"
#include "support/boundary.h"

namespace temper {

SelfTest self_test(const SelfTestOptions& options) {
  return guarded([&] { return run_self_test(options); });
}

TacticCheck check_tactic(const std::string& tactic, const std::string& device) {
  return guarded([&] { return check_named_tactic(tactic, device); });
}

}  // namespace temper
