// An operator that a plugin computes. It is called from the host, as control operators are.
#pragma once

#include "ir/op.h"

namespace temper {

/// It holds all that is needed to make the plugin's instance again. A size of a result that is a symbol which nothing
/// has defined before takes its value from the tensor that the plugin gives.
struct PluginCall {
  static constexpr std::string_view kName = "plugin";
  std::string name;
  std::string version;
  std::string settings;  ///< The plugin's fields, such as `alpha=[0.5], mode="fast"`.
  Types results;

  static void fields(auto& self, auto&& visit) {
    visit("name", self.name);
    visit("version", self.version);
    visit("settings", self.settings);
    visit("results", self.results);
  }
  Types infer(Inference& in) const;
};

}  // namespace temper
