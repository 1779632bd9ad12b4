// A JSON value to print. It keeps nlohmann's large header out of the commands.
#pragma once

#include <concepts>
#include <cstdint>
#include <string>
#include <utility>
#include <variant>
#include <vector>

namespace temper::cli {

struct Json {
  using Array = std::vector<Json>;
  using Object = std::vector<std::pair<std::string, Json>>;

  // NOLINTBEGIN(google-explicit-constructor): so that a document reads as a literal.
  Json(std::integral auto number) : value(static_cast<std::int64_t>(number)) {}
  Json(double number) : value(number) {}
  Json(const std::convertible_to<std::string_view> auto& string) : value(std::string(string)) {}
  Json(Array array) : value(std::move(array)) {}
  Json(Object object) : value(std::move(object)) {}
  // NOLINTEND(google-explicit-constructor)

  /// Bytes that are not UTF-8 become U+FFFD.
  std::string str() const;

  std::variant<std::int64_t, double, std::string, Array, Object> value;
};

void write_json(const std::string& path, const Json& json);

template <class Range, class Convert>
Json::Array json_array(const Range& items, Convert&& convert) {
  Json::Array array;
  for (const auto& item : items) array.emplace_back(convert(item));
  return array;
}

template <class Range>
Json::Array json_array(const Range& items) {
  return {items.begin(), items.end()};
}

template <class Map>
Json::Object json_object(const Map& entries) {
  return {entries.begin(), entries.end()};
}

}  // namespace temper::cli
