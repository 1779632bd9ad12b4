#include "cli/json.h"

#include <nlohmann/json.hpp>

#include "temper/files.h"

namespace temper::cli {
namespace {

struct Converter {
  using Result = nlohmann::ordered_json;

  Result operator()(const auto& scalar) const { return scalar; }
  Result operator()(const Json::Array& array) const {
    Result result = Result::array();
    for (const Json& item : array) result.push_back(std::visit(*this, item.value));
    return result;
  }
  Result operator()(const Json::Object& object) const {
    Result result = Result::object();
    for (const auto& [key, item] : object) result[key] = std::visit(*this, item.value);
    return result;
  }
};

}  // namespace

std::string Json::str() const {
  return std::visit(Converter(), value).dump(2, ' ', true, nlohmann::ordered_json::error_handler_t::replace);
}

void write_json(const std::string& path, const Json& json) {
  const std::string content = json.str();
  write_output_file(path, std::array<std::string_view, 2>{content, "\n"});
}

}  // namespace temper::cli
