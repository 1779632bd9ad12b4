// The plugins that every importer has without a library.
#pragma once

#include <string>
#include <vector>

namespace temper {

/// Their names. Each has only version 1.
std::vector<std::string> built_in_plugins();

}  // namespace temper
