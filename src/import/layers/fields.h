// The settings of one layer, by name, from whichever format they came and with the user's corrections applied.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <variant>
#include <vector>

#include "import/import.h"

namespace temper {

using Reals = std::vector<double>;
using Words = std::vector<std::string>;
/// A single value is a list of one.
using FieldValue = std::variant<Ints, Reals, Words>;

/// The correction that does not set a field, but lets it go unread.
inline constexpr std::string_view kWaiver = "ignore";

/// A value converts to the type that it is read as, if it loses nothing: text formats and `--set` only have words.
/// Reading throws `kInvalidModel` if it does not, or if a field without a default is absent. The names that were asked
/// for are remembered, which is how a misspelt field is found.
class Fields {
 public:
  void set(const std::string& name, FieldValue value) { values_[name] = std::move(value); }
  void append(const std::string& name, std::string word);
  /// Replaces a field by the user's text, which is a list if it has commas.
  void correct(const std::string& name, std::string_view written);

  bool has(const std::string& name) const { return find(name) != nullptr; }
  bool is_corrected(const std::string& name) const { return corrected_.contains(name); }
  int64_t integer(const std::string& name, std::optional<int64_t> fallback = {}) const;
  /// An integer that is at least 1.
  int64_t count(const std::string& name, std::optional<int64_t> fallback = {}) const;
  bool flag(const std::string& name, bool fallback) const;
  double real(const std::string& name, std::optional<double> fallback = {}) const;
  std::string word(const std::string& name, std::optional<std::string> fallback = {}) const;
  /// The position in `names` of a value that is given by its name or by that position.
  int choice(const std::string& name, const Words& names, std::optional<int> fallback = {}) const;
  Ints integers(const std::string& name, Ints fallback = {}) const;
  Reals reals(const std::string& name, Reals fallback = {}) const;

  /// Counts fields as read that have no effect on inference.
  void dismiss(std::initializer_list<const char*> names) const { asked_.insert(names.begin(), names.end()); }
  /// Those that are set, but that nobody has asked for.
  Words unread() const;
  /// Throws `kInvalidArgument` if the user corrected a field that nobody has asked for.
  void require_corrections_read() const;

 private:
  const FieldValue* find(const std::string& name) const;

  std::map<std::string, FieldValue> values_;
  std::set<std::string> corrected_;
  mutable std::set<std::string> asked_;
};

/// `ImportOptions::corrections` without the waivers, handed out layer by layer.
class Corrections {
 public:
  explicit Corrections(const ImportOptions& options);

  /// Those of one layer, by field.
  std::map<std::string, std::string> take(const std::string& layer);
  /// Throws `kInvalidArgument` if one names a layer that was never asked about.
  void require_all_applied() const;

 private:
  std::map<std::string, std::map<std::string, std::string>> by_layer_;
  std::set<std::string> applied_;
};

}  // namespace temper
