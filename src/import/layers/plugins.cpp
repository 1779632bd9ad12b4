#include "import/layers/plugins.h"

#include "import/detection/tensorrt.h"

namespace temper {
namespace {

std::string plugin_names() {
  Words names;
  for (const auto& [name, function] : tensorrt_plugins()) names.push_back(name);
  return join(names, ", ");
}

std::string some_names(const Words& names) {
  constexpr size_t kMostShown = 4;
  if (names.size() <= kMostShown) return join(names, ", ");
  return text("{} and {} more", join(std::span(names).first(kMostShown), ", "), names.size() - kMostShown);
}

}  // namespace

LayerFunction find_plugin(std::string_view type, const Fields& fields) {
  const std::string name = fields.word("plugin", std::string(type));
  const std::string version = fields.word("plugin_version", "1");
  LayerFunction function = find_in(tensorrt_plugins(), name);
  if (function && version != "1") {
    fail(Code::kMissingPlugin, "plugin {} is needed in version {}, but only 1 is there", quote(name), quote(version));
  }
  if (!function && fields.has("plugin")) {
    fail(Code::kMissingPlugin, "there is no plugin {}; there are {}", quote(name), plugin_names());
  }
  return function;
}

bool has_plugin(std::string_view name) { return tensorrt_plugins().contains(name); }

void fail_unknown_layers(const std::vector<UnknownLayer>& layers) {
  std::map<std::string, Words> names_by_type;
  for (const UnknownLayer& layer : layers) names_by_type[layer.type].push_back(quote(layer.name));
  Words kinds;
  for (const auto& [type, names] : names_by_type) kinds.push_back(text("{} ({})", quote(type), some_names(names)));
  // Such a layer is no type of its own, but a gap that the application filled.
  const bool needs_binding = names_by_type.contains("IPlugin");
  Error error(needs_binding ? Code::kMissingPlugin : Code::kUnsupported,
              text("there are layers of types that neither Temper nor a plugin provides: {}", join(kinds, ", ")));
  error.add_note(text("say what a layer is with --set {0}.plugin=NAME, and give its fields with --set {0}.FIELD=VALUE",
                      layers.front().name));
  error.add_note(text("NAME is one of {}{}", plugin_names(), needs_binding ? ", or a type of Caffe layer" : ""));
  error.add_note("or stop before these layers with --output-tensor");
  throw error;
}

}  // namespace temper
