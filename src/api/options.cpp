#include "compiler/named_options.h"
#include "support/boundary.h"
#include "temper/option_list.h"

namespace temper {

const std::vector<OptionInfo>& build_option_list() {
  static const std::vector<OptionInfo> list = guarded(describe_options<BuildOptions>);
  return list;
}

const std::vector<OptionInfo>& load_option_list() {
  static const std::vector<OptionInfo> list = guarded(describe_options<LoadOptions>);
  return list;
}

void set_option(BuildOptions& options, std::string_view name, std::string_view value) {
  guarded([&] { set_named_option(options, name, value); });
}

void set_option(LoadOptions& options, std::string_view name, std::string_view value) {
  guarded([&] { set_named_option(options, name, value); });
}

}  // namespace temper
