// How every importer resolves a layer that its format does not have.
#pragma once

#include "import/layers/layer.h"

namespace temper {

/// The plugin that a field `plugin` names, or else the one named `type`, in the version that a field `plugin_version`
/// gives. The user's come before the built-in ones.
/// Null if there is no such name; another version, or a `plugin` that does not exist, throws `kMissingPlugin`.
LayerFunction find_plugin(std::string_view type, const Fields& fields);

/// In any version.
bool has_plugin(std::string_view name);

struct UnknownLayer {
  std::string name;
  std::string type;
};

/// Lists them by type, and says how to supply a plugin.
[[noreturn]] void fail_unknown_layers(const std::vector<UnknownLayer>& layers);

}  // namespace temper
