// The self-test's models. Every tactic has at least one, and one more for each kind of kernel that it makes.
#pragma once

#include <string_view>
#include <vector>

#include "backends/device.h"

namespace temper {

struct SelfTestModel {
  std::string_view tactic;
  std::string_view name;
  std::string_view graph;  ///< As `ir/text.h` reads it. Its inputs, and its weights such as `f16[8,4]#1`, are random.
};

std::vector<SelfTestModel> self_test_models(const Device& device, std::string_view tactic);

}  // namespace temper
