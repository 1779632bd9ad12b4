#include "import/layers/plugins.h"

#include <algorithm>

#include "import/built_in_plugins.h"
#include "plugins/instance.h"
#include "plugins/registry.h"

namespace temper {
namespace {

std::string plugin_names() {
  Words names = plugins::names();
  for (const auto& [name, function] : built_in_plugins()) names.push_back(name);
  return join(names, ", ");
}

bool is_registered(std::string_view name) {
  const Words names = plugins::names();
  return std::find(names.begin(), names.end(), name) != names.end();
}

Values apply_registered(const temper_plugin& plugin, const Layer& layer) {
  plugins::Settings given;
  for (const temper_field& field : std::span(plugin.fields, plugin.field_count)) {
    if (!layer.fields.has(field.name)) continue;
    given[field.name] = field.kind == TEMPER_FIELD_INTEGERS ? plugins::Setting(layer.fields.integers(field.name))
                        : field.kind == TEMPER_FIELD_REALS  ? plugins::Setting(layer.fields.reals(field.name))
                                                            : plugins::Setting(layer.fields.word(field.name));
  }
  return plugins::Instance(plugin, plugins::with_defaults(std::move(given), plugin)).apply(layer.b, layer.all_inputs());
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
  // Plugins are found by name and version alone, and any input's values may decide a shape.
  fields.dismiss({"plugin_namespace", "tensorrt_plugin_shape_input_indices"});
  if (is_registered(name)) {
    return [&plugin = plugins::find(name, version)](const Layer& layer) { return apply_registered(plugin, layer); };
  }
  LayerFunction function = find_in(built_in_plugins(), name);
  if (function && std::ranges::count(built_in_versions(name), version) == 0) {
    fail(Code::kMissingPlugin, "plugin {} is needed in version {}, but only {} is there", quote(name), quote(version),
         join(built_in_versions(name), " or "));
  }
  if (!function && fields.has("plugin")) {
    fail(Code::kMissingPlugin, "there is no plugin {}; there are {}", quote(name), plugin_names());
  }
  return function;
}

bool has_plugin(std::string_view name) { return built_in_plugins().contains(name) || is_registered(name); }

void fail_unknown_layers(const std::vector<UnknownLayer>& layers) {
  std::map<std::string, Words> names_by_type;
  for (const UnknownLayer& layer : layers) names_by_type[layer.type].push_back(quote(layer.name));
  Words kinds;
  for (const auto& [type, names] : names_by_type) kinds.push_back(text("{} ({})", quote(type), some_names(names)));
  // Such a layer has no type of its own: the application supplied its plugin, so the user must bind one.
  const bool needs_binding = names_by_type.contains("IPlugin");
  Error error(needs_binding ? Code::kMissingPlugin : Code::kUnsupported,
              text("there are layers of types that neither Temper nor a plugin provides: {}", join(kinds, ", ")));
  error.add_note(text("say what a layer is with --set {0}.plugin=NAME, and give its fields with --set {0}.FIELD=VALUE",
                      layers.front().name));
  error.add_note(text("NAME is one of {}{}", plugin_names(), needs_binding ? ", or a type of Caffe layer" : ""));
  error.add_note("or load a plugin with --plugin LIB, or stop before these layers with --output-tensor");
  throw error;
}

}  // namespace temper
