#include "onnxruntime/settings.h"

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <ranges>
#include <string_view>

#include "temper/option_list.h"

namespace temper::ort {
namespace {

// ONNX Runtime keeps provider options among the session's entries, under the provider's name in lower case.
constexpr std::string_view kOptionPrefix = "ep.temperexecutionprovider.";

std::map<std::string, std::string> provider_options(const OrtSessionOptions* session) {
  const Owned<OrtKeyValuePairs> entries(ask(api().GetSessionOptionsConfigEntries, session), api().ReleaseKeyValuePairs);
  const char* const* keys = nullptr;
  const char* const* values = nullptr;
  std::size_t count = 0;
  api().GetKeyValuePairs(entries.get(), &keys, &values, &count);
  std::map<std::string, std::string> options;
  for (std::size_t index = 0; index < count; ++index) {
    const std::string_view key = keys[index];
    if (key.starts_with(kOptionPrefix)) options.emplace(key.substr(kOptionPrefix.size()), values[index]);
  }
  return options;
}

[[noreturn]] void refuse(const std::string& message) { throw Error(ErrorCode::kInvalidArgument, message); }

/// Python's booleans arrive as it prints them.
std::string as_switch(const std::string& value) {
  if (value == "True" || value == "1") return "true";
  return value == "False" || value == "0" ? "false" : value;
}

std::uintptr_t number_in(const std::string& value) {
  std::uintptr_t number = 0;
  const char* const end = value.data() + value.size();
  const auto [stop, error] = std::from_chars(value.data(), end, number);
  if (error != std::errc() || stop != end) refuse('"' + value + "\" is not a number");
  return number;
}

/// A name can be given only once, so a list or a map has semicolons between its entries.
void set_build_option(BuildOptions& options, const std::string& name, const std::string& value) {
  const auto found = std::ranges::find(build_option_list(), name, &OptionInfo::name);
  const OptionInfo::Kind kind = found == build_option_list().end() ? OptionInfo::Kind::kValue : found->kind;
  if (kind == OptionInfo::Kind::kSwitch) return set_option(options, name, as_switch(value));
  if (kind == OptionInfo::Kind::kValue) return set_option(options, name, value);
  for (const auto entry : std::views::split(value, ';')) set_option(options, name, {entry.begin(), entry.end()});
}

bool changes_the_model(const BuildOptions& options) {
  return options.weights || options.random_weights || !options.fields.empty() || !options.outputs.empty() ||
         options.io_type != IoType::kModel || options.io_layout != Layout::kRowMajor || !options.port_types.empty() ||
         !options.port_layouts.empty() || !options.states.empty() || options.preprocessing || options.detection ||
         !options.target.empty();
}

void apply(Settings& settings, const std::string& name, const std::string& value) {
  if (name == "device_id") {
    number_in(value);  // ONNX Runtime has chosen the device by it.
  } else if (name == "user_compute_stream") {
    settings.user_compute_stream = reinterpret_cast<void*>(number_in(value));
  } else if (name == "engine_cache") {
    if (value.empty()) refuse("it must be a folder");
    settings.engine_cache = std::filesystem::absolute(value);
  } else if (name == "use_engine_cache") {
    settings.use_engine_cache = as_switch(value) == "true";
    if (!settings.use_engine_cache && as_switch(value) != "false") refuse('"' + value + "\" is not true or false");
  } else {
    set_build_option(settings.build, name, value);
    settings.build_text.emplace(name, value);
    if (changes_the_model(settings.build)) refuse("ONNX Runtime decides the model's inputs, outputs and weights");
  }
}

bool matches(std::string_view pattern, std::string_view name) {
  // Whether the pattern so far matches each prefix of the name.
  std::vector<bool> reached(name.size() + 1);
  reached[0] = true;
  for (const char letter : pattern) {
    std::vector<bool> next(reached.size());
    next[0] = letter == '*' && reached[0];
    for (std::size_t end = 1; end <= name.size(); ++end)
      next[end] = letter == '*' ? reached[end] || next[end - 1]
                                : reached[end - 1] && (letter == '?' || letter == name[end - 1]);
    reached = std::move(next);
  }
  return reached.back();
}

bool has_layer(const Graph& graph, const std::string& pattern) {
  return std::ranges::any_of(graph.nodes, [&](const Node& node) {
    return matches(pattern, node.name) ||
           std::ranges::any_of(node.bodies, [&](const Graph& body) { return has_layer(body, pattern); });
  });
}

bool has_dimension(const std::vector<Shape>& shapes, const std::string& name) {
  return std::ranges::count(std::views::join(shapes), Network::Size(name)) > 0;
}

}  // namespace

void Settings::require_names_in(const Graph& model) const {
  std::vector<Shape> shapes;
  for (const std::string& input : model.inputs) shapes.push_back(model.types.at(input).shape.value_or(Shape()));
  for (const Profile& profile : build.profiles) {
    for (const auto& [name, shape] : profile.shapes)
      if (std::ranges::count(model.inputs, name) == 0) refuse("the model has no input \"" + name + '"');
    for (const auto& [name, range] : profile.dims)
      if (!has_dimension(shapes, name)) refuse("the model has no dimension named \"" + name + '"');
  }
  for (const LayerPrecision& rule : build.layer_precisions)
    if (!has_layer(model, rule.pattern)) refuse("no node of the model matches \"" + rule.pattern + '"');
}

BuildOptions Settings::for_part(const Graph& part, const std::vector<Shape>& shapes) const {
  BuildOptions options = build;
  for (Profile& profile : options.profiles) {
    std::erase_if(profile.shapes, [&](const auto& entry) { return std::ranges::count(part.inputs, entry.first) == 0; });
    std::erase_if(profile.dims, [&](const auto& entry) { return !has_dimension(shapes, entry.first); });
  }
  const auto is_empty = [](const Profile& profile) { return profile.shapes.empty() && profile.dims.empty(); };
  if (std::ranges::all_of(options.profiles, is_empty)) options.profiles.clear();
  std::erase_if(options.layer_precisions, [&](const LayerPrecision& rule) { return !has_layer(part, rule.pattern); });
  return options;
}

Settings read_settings(const OrtSessionOptions* session, const std::string& device) {
  Settings settings;
  for (const auto& [name, value] : provider_options(session)) {
    try {
      apply(settings, name, value);
    } catch (Error& error) {
      error.add_place("provider option \"" + name + '"');
      throw;
    }
  }
  const bool is_on_gpu = device != "cpu";
  if (settings.build.device == "auto" || (settings.build.device == "cuda" && is_on_gpu)) settings.build.device = device;
  return settings;
}

}  // namespace temper::ort
