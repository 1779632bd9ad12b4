#include "plugins/settings.h"

#include <algorithm>

#include "ir/text/literal_reader.h"

namespace temper::plugins {
namespace {

std::span<const temper_field> fields_of(const temper_plugin& plugin) {
  return {plugin.fields, static_cast<size_t>(plugin.field_count)};
}

template <class List>
List default_of(const temper_field& field) {
  const auto* first = static_cast<const typename List::value_type*>(field.values);
  return List(first, first + field.count);
}

std::string value_text(const std::string& value) { return quote(value); }

template <class Number>
std::string value_text(const std::vector<Number>& values) {
  return bracketed(values);
}

}  // namespace

Settings with_defaults(Settings given, const temper_plugin& plugin) {
  for (const temper_field& field : fields_of(plugin)) {
    if (given.contains(field.name)) continue;
    if (field.count < 0) fail(Code::kInvalidModel, "field {} is missing", quote(field.name));
    given[field.name] = field.kind == TEMPER_FIELD_INTEGERS ? Setting(default_of<Ints>(field))
                        : field.kind == TEMPER_FIELD_REALS  ? Setting(default_of<std::vector<double>>(field))
                                                            : Setting(default_of<std::string>(field));
  }
  return given;
}

std::string print_settings(const Settings& settings) {
  std::vector<std::string> parts;
  for (const auto& [name, setting] : settings) {
    parts.push_back(text("{}={}", graph_text::is_word(name) ? name : quote(name),
                         std::visit([](const auto& value) { return value_text(value); }, setting)));
  }
  return join(parts, ", ");
}

Settings parse_settings(std::string_view source, const temper_plugin& plugin) {
  using graph_text::LiteralReader;
  graph_text::Tokens tokens(source);
  const LoadWeight no_weights;
  LiteralReader literals(tokens, no_weights);
  Settings settings;
  tokens.list_until("", [&] {
    const std::string name = tokens.take_name();
    const std::span<const temper_field> fields = fields_of(plugin);
    const auto field =
        std::find_if(fields.begin(), fields.end(), [&](const temper_field& each) { return each.name == name; });
    if (field == fields.end())
      fail(Code::kMissingPlugin, "the engine sets field {}, which the plugin lacks", quote(name));
    tokens.expect("=");
    settings[name] = field->kind == TEMPER_FIELD_INTEGERS ? Setting(literals.list(&LiteralReader::integer))
                     : field->kind == TEMPER_FIELD_REALS  ? Setting(literals.list(&LiteralReader::real))
                                                          : Setting(tokens.take_name());
  });
  return with_defaults(std::move(settings), plugin);
}

}  // namespace temper::plugins
