#include "import/layers/unread.h"

#include <algorithm>
#include <cctype>

#include "support/log.h"

namespace temper {
namespace {

bool names_match(std::string_view names, std::string_view wanted) {
  while (!names.empty()) {
    const std::string_view name = names.substr(0, names.find(' '));
    if (name.ends_with('*') ? wanted.starts_with(name.substr(0, name.size() - 1)) : wanted == name) return true;
    names.remove_prefix(std::min(name.size() + 1, names.size()));
  }
  return false;
}

/// As a word for the shell, which must not expand a star or split at a space.
std::string waiver_flag(const std::string& layer, const std::string& field) {
  const std::string word = text("{}.{}={}", layer, field, kWaiver);
  const auto is_plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || std::string_view("_./:=-").find(static_cast<char>(letter)) != std::string::npos;
  };
  return "--set " + (std::ranges::all_of(word, is_plain) ? word : quote(word));
}

}  // namespace

bool is_listed(std::span<const NoEffect> list, std::string_view type, std::string_view field) {
  return std::ranges::any_of(
      list, [&](const NoEffect& entry) { return names_match(entry.fields, field) && names_match(entry.types, type); });
}

std::string input_field(int index) { return text("input{}", index); }

Unread::Unread(const ImportOptions& options) : takes_waivers_(true), imports_whole_model_(options.outputs.empty()) {
  for (const auto& [target, value] : options.corrections) {
    if (value == kWaiver) is_waiver_used_[target] = target.starts_with("*.");
  }
}

void Unread::add(const std::string& layer, const std::string& type, const std::string& field, std::string description) {
  for (const std::string& target : {text("{}.{}", layer, field), "*." + field}) {
    if (const auto waiver = is_waiver_used_.find(target); waiver != is_waiver_used_.end()) {
      waiver->second = true;
      return;
    }
  }
  Finding& finding = findings_[{type, field}];
  finding.layers.insert(layer);
  if (*finding.layers.begin() == layer) finding.description = std::move(description);
}

void Unread::add(const Layer& layer, const std::string& type,
                 const std::function<bool(std::string_view)>& has_no_effect) {
  layer.fields.require_corrections_read();
  for (const std::string& field : layer.fields.unread()) {
    if (!has_no_effect(field)) add(layer.name, type, field, "field " + quote(field));
  }
  for (int index = 0; index < layer.input_count(); ++index) {
    if (layer.inputs[index] && !layer.inputs_read->contains(index) && !has_no_effect(input_field(index)))
      add(layer.name, type, input_field(index), text("input {}", index));
  }
}

std::string Unread::summary() const {
  std::string lines = "Temper does not know what these mean, and they may change the result:";
  for (const auto& [key, finding] : findings_) {
    const auto& [type, field] = key;
    const std::string& first = *finding.layers.begin();
    const size_t others = finding.layers.size() - 1;
    lines += text("\n  {} of {} in layer {}; if it has no effect, {}", finding.description, quote(type), quote(first),
                  takes_waivers_ ? "waive it with " + waiver_flag(first, field) : "leave it out");
    if (takes_waivers_ && others > 0)
      lines += text(", or with {} for that and {} more", waiver_flag("*", field), others);
  }
  return lines;
}

void Unread::require_waivers_used() const {
  for (const auto& [target, is_used] : is_waiver_used_) {
    if (is_used) continue;
    const std::string message =
        text("cannot ignore {}: the model has no such field, or Temper knows what it means", quote(target));
    if (imports_whole_model_) throw Error(Code::kInvalidArgument, message);
    log(LogLevel::kWarning, "{}, or the chosen outputs do not need its layer", message);
  }
}

void Unread::report_after(const std::function<void()>& import) const {
  try {
    import();
  } catch (Error& error) {
    if (!findings_.empty()) error.add_note(summary());
    throw;
  }
  if (!findings_.empty()) throw Error(Code::kUnsupported, summary());
  require_waivers_used();
}

}  // namespace temper
