#include "compiler/recipe.h"

#include <tuple>

#include "compiler/option_entries.h"
#include "engine/encoding.h"

namespace temper {
namespace {

/// Engines store the names of the options' members, and the order of the members of their structs and enums. So a new
/// member of such a struct needs a setting of its own.
void for_each_setting(auto& recipe, const auto& visit) {
  for_each_option<BuildOptions>([&](const OptionEntry& entry, auto member) {
    if constexpr (!kIsCallbackOrPointer<std::remove_cvref_t<decltype(recipe.options.*member)>>) {
      if (entry.effect == OptionEffect::kGraph || entry.effect == OptionEffect::kPlan)
        visit(std::string(entry.member), recipe.options.*member);
    }
  });
  visit("calibration", recipe.calibration);
}

/// Release 0.1 recorded these about the device, on which the portable graph no longer depends.
bool is_retired_setting(std::string_view name) {
  return name == "has_integer_kernels" || name == "bounds_weight_pairs";
}

template <class T, class Wanted>
concept Is = std::same_as<std::remove_const_t<T>, Wanted>;

auto members(Is<Range> auto& x) { return std::tie(x.min, x.opt, x.max); }
auto members(Is<std::array<Range, 2>> auto& x) { return std::tie(x[0], x[1]); }
auto members(Is<Profile> auto& x) { return std::tie(x.shapes, x.dims); }
auto members(Is<LayerPrecision> auto& x) { return std::tie(x.pattern, x.precision); }
auto members(Is<Preprocessing> auto& x) {
  auto& [format, inputs, frame_size, pitch, letterbox, border, antialias, is_bgr, mean, scale] = x;
  return std::tie(format, inputs, frame_size, pitch, letterbox, border, antialias, is_bgr, mean, scale);
}
auto members(Is<Detection> auto& x) {
  auto& [head, output, classes, score, iou, across_classes, candidates, detections] = x;
  return std::tie(head, output, classes, score, iou, across_classes, candidates, detections);
}

template <class T>
void put(Encoder& out, const T& value) {
  if constexpr (std::is_enum_v<T> || std::is_same_v<T, bool>) {
    out.number(static_cast<std::uint8_t>(value));
  } else if constexpr (std::is_arithmetic_v<T>) {
    out.number(value);
  } else if constexpr (std::is_same_v<T, std::string>) {
    out.string(value);
  } else if constexpr (std::is_same_v<T, std::filesystem::path>) {
    out.string(value.string());
  } else if constexpr (std::is_same_v<T, Calibration>) {
    put(out, print_calibration(value));
    put(out, value.sensitive);
    put(out, value.peaks);
  } else if constexpr (requires { members(value); }) {
    std::apply([&](const auto&... each) { (put(out, each), ...); }, members(value));
  } else if constexpr (requires { value.has_value(); }) {
    put(out, value.has_value());
    if (value) put(out, *value);
  } else if constexpr (requires { value.second; }) {
    put(out, value.first);
    put(out, value.second);
  } else {
    out.count(value.size());
    for (const auto& item : value) put(out, item);
  }
}

template <class T>
void get(Decoder& in, T& value) {
  if constexpr (std::is_enum_v<T>) {
    value = static_cast<T>(in.number<std::uint8_t>());
    if (static_cast<std::size_t>(value) >= value_names(value).size())
      fail(Code::kUnsupported, "this release does not know its value");
  } else if constexpr (std::is_same_v<T, bool>) {
    value = in.number<std::uint8_t>() != 0;
  } else if constexpr (std::is_arithmetic_v<T>) {
    value = in.number<T>();
  } else if constexpr (std::is_same_v<T, std::string> || std::is_same_v<T, std::filesystem::path>) {
    value = in.string();
  } else if constexpr (std::is_same_v<T, Calibration>) {
    value = parse_calibration(in.string());
    get(in, value.sensitive);
    get(in, value.peaks);
  } else if constexpr (requires { members(value); }) {
    std::apply([&](auto&... each) { (get(in, each), ...); }, members(value));
  } else if constexpr (requires { value.has_value(); }) {
    if (in.number<std::uint8_t>() != 0) get(in, value.emplace());
  } else if constexpr (std::is_same_v<T, std::set<std::string>>) {
    for (auto left = in.count(); left > 0; --left) value.insert(in.string());
  } else if constexpr (requires { typename T::mapped_type; }) {
    for (auto left = in.count(); left > 0; --left) get(in, value[in.string()]);
  } else {
    for (auto left = in.count(); left > 0; --left) get(in, value.emplace_back());
  }
}

std::map<std::string, std::string> all_settings(const Recipe& recipe) {
  std::map<std::string, std::string> settings;
  for_each_setting(recipe, [&](const std::string& name, const auto& value) {
    Encoder out;
    put(out, value);
    settings[name] = out.finish();
  });
  return settings;
}

}  // namespace

std::map<std::string, std::string> encode_recipe(const Recipe& recipe) {
  std::map<std::string, std::string> settings = all_settings(recipe);
  for (const auto& [name, by_default] : all_settings({}))
    if (settings.at(name) == by_default) settings.erase(name);
  return settings;
}

Recipe decode_recipe(const std::map<std::string, std::string>& settings) {
  const std::map<std::string, std::string> known = all_settings({});
  for (const auto& entry : settings)
    if (!known.contains(entry.first) && !is_retired_setting(entry.first))
      fail(Code::kUnsupported, "the engine was built with {}, which this release lacks\nnote: upgrade Temper",
           quote(entry.first));
  Recipe recipe;
  for_each_setting(recipe, [&](const std::string& name, auto& value) {
    if (!settings.contains(name)) return;
    Decoder in(settings.at(name));
    at_place([&] { return text("the engine's setting {}", quote(name)); }, [&] { get(in, value); });
  });
  recipe.calibration.origin = Calibration::Origin::kEngine;
  return recipe;
}

}  // namespace temper
