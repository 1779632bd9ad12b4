#include "plugins/registry.h"

#include <atomic>
#include <map>
#include <mutex>
#include <span>

#include "support/fail.h"
#include "support/os/library.h"

namespace temper::plugins {
namespace {

struct Registry {
  std::mutex mutex;
  std::map<std::string, std::map<std::string, const temper_plugin*>> by_name_and_version;
  std::atomic<bool> are_all_capturable = false;
};

Registry& registry() {
  static auto* const instance = new Registry;  // Engines may outlive static objects.
  return *instance;
}

bool is_well_formed(const temper_field& field) {
  return field.name != nullptr && field.kind >= TEMPER_FIELD_INTEGERS && field.kind <= TEMPER_FIELD_TEXT &&
         (field.count <= 0 || field.values != nullptr);
}

void check(const temper_plugin* plugin) {
  if (plugin == nullptr) fail(Code::kInvalidArgument, "the plugin is null");
  // Only the version and the name have the same offsets in every ABI, so nothing else may be read until the version is
  // checked.
  if (plugin->name == nullptr) fail(Code::kInvalidArgument, "a plugin has no name");
  if (plugin->abi < 1 || plugin->abi > TEMPER_PLUGIN_ABI) {
    throw Error(Code::kUnsupported, text("plugin {} was built for plugin ABI {}, but this release of Temper has ABI {}",
                                         quote(plugin->name), plugin->abi, TEMPER_PLUGIN_ABI))
        .add_note("compile it again with this release's headers");
  }
  bool is_whole = plugin->version != nullptr && plugin->create != nullptr && plugin->describe != nullptr &&
                  (plugin->field_count == 0 || (plugin->field_count > 0 && plugin->fields != nullptr));
  for (int i = 0; is_whole && i < plugin->field_count; ++i) is_whole = is_well_formed(plugin->fields[i]);
  if (!is_whole) {
    fail(Code::kInvalidArgument, "plugin {} needs a version, `create`, `describe`, and fields with names and kinds",
         quote(plugin->name));
  }
}

}  // namespace

void add(const temper_plugin* plugin) {
  check(plugin);
  const std::scoped_lock lock(registry().mutex);
  registry().by_name_and_version[plugin->name][plugin->version] = plugin;
}

void load_library(const std::filesystem::path& path) {
  at_place([&] { return path.string(); },
           [&] {
             std::string failure;
             void* const library = os::load_library(path, os::Binding::kNow, failure);
             if (library == nullptr) fail(Code::kFile, "cannot load the plugin library: {}", failure);
             const auto list = reinterpret_cast<decltype(&temper_plugins)>(os::find_symbol(library, "temper_plugins"));
             if (list == nullptr) {
               throw Error(Code::kInvalidArgument, "the library has no function temper_plugins")
                   .add_note(
                       "TEMPER_PLUGINS(...) defines it; one for TensorRT must be compiled again, against "
                       "the folder that `temper doctor --tensorrt-root` prints");
             }
             for (const temper_plugin* const* plugin = list(); plugin != nullptr && *plugin != nullptr; ++plugin)
               add(*plugin);
           });
}

std::vector<std::string> names() {
  const std::scoped_lock lock(registry().mutex);
  std::vector<std::string> result;
  for (const auto& [name, versions] : registry().by_name_and_version) result.push_back(name);
  return result;
}

std::vector<std::string> versions(const std::string& name) {
  const std::scoped_lock lock(registry().mutex);
  std::vector<std::string> result;
  if (const auto named = registry().by_name_and_version.find(name); named != registry().by_name_and_version.end())
    for (const auto& [version, plugin] : named->second) result.push_back(version);
  return result;
}

const temper_plugin& find(const std::string& name, const std::string& version) {
  const std::scoped_lock lock(registry().mutex);
  std::vector<std::string> others;
  if (const auto named = registry().by_name_and_version.find(name); named != registry().by_name_and_version.end()) {
    if (named->second.contains(version)) return *named->second.at(version);
    for (const auto& [other, plugin] : named->second) others.push_back(quote(other));
  }
  throw Error(Code::kMissingPlugin, text("plugin {} is needed in version {}, but {}", quote(name), quote(version),
                                         others.empty() ? "is not loaded" : "is only there in " + join(others, ", ")))
      .add_note("load its library with --plugin, or with load_plugins in the API");
}

bool is_capturable(const temper_plugin& plugin) {
  return registry().are_all_capturable || (plugin.abi >= 2 && (plugin.flags & TEMPER_PLUGIN_CAPTURABLE) != 0);
}

void capture_all(bool is_enabled) { registry().are_all_capturable = is_enabled; }

}  // namespace temper::plugins
