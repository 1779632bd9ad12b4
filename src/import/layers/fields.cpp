#include "import/layers/fields.h"

#include <algorithm>
#include <cmath>

#include "import/layers/message.h"

namespace temper {
namespace {

[[noreturn]] void fail_field(const std::string& name, std::string_view wanted, std::string_view found) {
  fail(Code::kInvalidModel, "field {} must be {}, but is {}", quote(name), wanted, found);
}

template <class T>
T single(const std::string& name, const std::vector<T>& values, const std::optional<T>& fallback) {
  if (values.size() > 1) fail_field(name, "one value", bracketed(values));
  if (values.empty() && !fallback) fail(Code::kInvalidModel, "field {} is missing", quote(name));
  return values.empty() ? *fallback : values[0];
}

int64_t whole_number(const std::string& name, double value) {
  if (value != std::trunc(value) || std::abs(value) >= 0x1p63) fail_field(name, "an integer", text("{}", value));
  return static_cast<int64_t>(value);
}

double real_number(const std::string& name, const std::string& word) {
  const std::optional<double> value = parse_real(word);
  if (!value) fail_field(name, "a number", quote(word));
  return *value;
}

std::string_view trim(std::string_view word, std::string_view marks) {
  word.remove_prefix(std::min(word.find_first_not_of(marks), word.size()));
  return word.substr(0, word.find_last_not_of(marks) + 1);
}

}  // namespace

void Fields::append(const std::string& name, std::string word) {
  std::get<Words>(values_.try_emplace(name, Words{}).first->second).push_back(std::move(word));
}

void Fields::correct(const std::string& name, std::string_view written) {
  Words words;
  for (written = trim(written, " []()"); !written.empty();) {
    const size_t comma = std::min(written.find(','), written.size());
    words.emplace_back(trim(written.substr(0, comma), " "));
    written.remove_prefix(std::min(comma + 1, written.size()));
  }
  values_[name] = std::move(words);
  corrected_.insert(name);
}

const FieldValue* Fields::find(const std::string& name) const {
  asked_.insert(name);
  const auto found = values_.find(name);
  return found != values_.end() ? &found->second : nullptr;
}

Ints Fields::integers(const std::string& name, Ints fallback) const {
  const FieldValue* value = find(name);
  if (value == nullptr) return fallback;
  if (const auto* ints = std::get_if<Ints>(value)) return *ints;
  Ints result;
  if (const auto* reals = std::get_if<Reals>(value)) {
    for (const double real : *reals) result.push_back(whole_number(name, real));
    return result;
  }
  for (const std::string& word : std::get<Words>(*value)) {
    const std::optional<int64_t> integer = parse_integer(word);
    result.push_back(integer ? *integer : whole_number(name, real_number(name, word)));
  }
  return result;
}

Reals Fields::reals(const std::string& name, Reals fallback) const {
  const FieldValue* value = find(name);
  if (value == nullptr) return fallback;
  if (const auto* reals = std::get_if<Reals>(value)) return *reals;
  if (const auto* ints = std::get_if<Ints>(value)) return {ints->begin(), ints->end()};
  Reals result;
  for (const std::string& word : std::get<Words>(*value)) result.push_back(real_number(name, word));
  return result;
}

int64_t Fields::integer(const std::string& name, std::optional<int64_t> fallback) const {
  return single(name, integers(name), fallback);
}

int64_t Fields::count(const std::string& name, std::optional<int64_t> fallback) const {
  const int64_t value = integer(name, fallback);
  if (value < 1) fail_field(name, "at least 1", text("{}", value));
  return value;
}

bool Fields::flag(const std::string& name, bool fallback) const {
  return integer(name, static_cast<int64_t>(fallback)) != 0;
}

double Fields::real(const std::string& name, std::optional<double> fallback) const {
  return single(name, reals(name), fallback);
}

std::string Fields::word(const std::string& name, std::optional<std::string> fallback) const {
  const FieldValue* value = find(name);
  if (value == nullptr) return single(name, Words{}, fallback);
  if (const auto* words = std::get_if<Words>(value)) return single(name, *words, fallback);
  return join(reals(name), ",");
}

int Fields::choice(const std::string& name, const Words& names, std::optional<int> fallback) const {
  if (fallback && !has(name)) return *fallback;
  const std::string given = word(name);
  Words known;
  for (int i = 0; i < count_of(names); ++i) {
    if (names[i].empty()) continue;
    if (given == names[i] || parse_integer(given) == i) return i;
    known.push_back(names[i]);
  }
  fail_field(name, "one of " + join(known, ", "), quote(given));
}

Words Fields::unread() const {
  Words names;
  for (const auto& [name, value] : values_) {
    if (!asked_.contains(name)) names.push_back(name);
  }
  return names;
}

void Fields::require_corrections_read() const {
  for (const std::string& name : corrected_) {
    if (asked_.contains(name)) continue;
    fail(Code::kInvalidArgument, "there is no field {} to set; the layer reads {}", quote(name), join(asked_, ", "));
  }
}

Corrections::Corrections(const ImportOptions& options) {
  for (const auto& [target, value] : options.corrections) {
    if (value == kWaiver) continue;
    const size_t dot = target.rfind('.');  // A layer's name may have dots, but a field's has none.
    if (dot == std::string::npos) fail(Code::kInvalidArgument, "{} must have the form LAYER.FIELD", quote(target));
    by_layer_[target.substr(0, dot)][target.substr(dot + 1)] = value;
  }
}

std::map<std::string, std::string> Corrections::take(const std::string& layer) {
  const auto found = by_layer_.find(layer);
  if (found == by_layer_.end()) return {};
  applied_.insert(layer);
  return found->second;
}

void Corrections::require_all_applied() const {
  for (const auto& [layer, fields] : by_layer_) {
    if (applied_.contains(layer)) continue;
    fail(Code::kInvalidArgument, "cannot set {}: the model has no layer {} with fields to set",
         quote(layer + "." + fields.begin()->first), quote(layer));
  }
}

}  // namespace temper
