// Users' plugins as plugins of Temper, in two ways.
//
// - A plugin object becomes a layer of the one plugin `kBridgeName`, whose record has its type and its serialised
// state.
// - Each registered creator is a plugin under its own name, with its own fields. That is how importers find it, and how
//   the command does: its `temper_plugins` is found through any library that links to this one.
#pragma once

#include <map>

#include "tensorrt/plugins/user_plugin.h"

namespace temper::tensorrt {

class Lowering;

inline constexpr const char* kBridgeName = "TensorRTPlugin";
inline constexpr const char* kRecordField = "record";

/// The plugin objects of a network or an engine, by the keys in their records.
using PluginTable = std::map<std::string, std::shared_ptr<UserPlugin>>;

/// While it lives, records on this thread mean the objects in the table. Other records go to their creators.
class PluginScope {
 public:
  explicit PluginScope(const PluginTable& table);
  PluginScope(const PluginScope&) = delete;
  PluginScope& operator=(const PluginScope&) = delete;
  ~PluginScope();

 private:
  const PluginTable* outer_;
};

/// Puts the plugin in the lowering's table, and gives its record.
std::string enter_plugin(Lowering& lowering, const std::string& layer, const std::shared_ptr<UserPlugin>& plugin);

/// Makes Temper know the creators that have been registered since the last call.
void publish_creators();
bool is_published(const std::string& name, const std::string& version);

/// Asks the factory for an engine's first-generation plugins. Throws if one of any kind cannot be made.
PluginTable plugins_for_loading(const std::map<std::string, std::string>& metadata, IPluginFactory* factory);

// In `registry.cpp`.
/// Only among those that users registered. Null if there is none.
IPluginCreatorInterface* find_user_creator(const std::string& name, const std::string& version,
                                           const std::string& space);
std::vector<IPluginCreatorInterface*> user_creators();

}  // namespace temper::tensorrt
