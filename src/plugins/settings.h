// The values of a plugin's fields, and the text in which a graph stores them.
#pragma once

#include <map>
#include <string>
#include <variant>

#include "support/integers.h"
#include "temper/plugin_abi.h"

namespace temper::plugins {

/// In the order of the kinds of `temper_field`.
using Setting = std::variant<Ints, std::vector<double>, std::string>;
using Settings = std::map<std::string, Setting>;

/// Adds the default of each field that has no value. Throws if there is none.
Settings with_defaults(Settings given, const temper_plugin& plugin);

std::string print_settings(const Settings& settings);
/// A field that the plugin has gained since gets its default; one that it has lost is an error.
Settings parse_settings(std::string_view source, const temper_plugin& plugin);

}  // namespace temper::plugins
