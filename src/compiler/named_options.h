// Options by name and from text, as temper/option_list.h has them. How a value is read follows from its type and form.
#pragma once

#include "temper/option_list.h"

namespace temper {

/// `Options` is `BuildOptions` or `LoadOptions`.
template <class Options>
std::vector<OptionInfo> describe_options();
template <class Options>
void set_named_option(Options& options, std::string_view name, std::string_view value);

}  // namespace temper
