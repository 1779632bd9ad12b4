// The plugins that this process has been given. Thread-safe; nothing is ever unloaded.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "temper/plugin_abi.h"

namespace temper::plugins {

/// Throws if it is for another ABI, or is incomplete.
void add(const temper_plugin* plugin);
void load_library(const std::filesystem::path& path);

/// Each name once, in order.
std::vector<std::string> names();
std::vector<std::string> versions(const std::string& name);
/// Throws `kMissingPlugin`, with the versions that there are.
const temper_plugin& find(const std::string& name, const std::string& version);

/// Whether the plugin's author, or the user for all of them, has made the promise `TEMPER_PLUGIN_CAPTURABLE`.
bool is_capturable(const temper_plugin& plugin);
void capture_all(bool is_enabled);

}  // namespace temper::plugins
