#include "compiler/port_formats.h"

#include "support/dtype.h"
#include "support/fail.h"

namespace temper {
namespace {

constexpr std::string_view kTypeField = ".port_type";
constexpr std::string_view kLayoutField = ".port_layout";

}  // namespace

PortFormats::PortFormats(const BuildOptions& options) {
  for (const auto& [field, value] : options.fields) {
    const std::string port = field.substr(0, field.rfind('.'));
    if (field.ends_with(kTypeField)) {
      const std::optional<DType> dtype = parse_dtype(value);
      if (!dtype)
        fail(Code::kInvalidArgument, "{} is {}, but must be a type such as f16 or i32", quote(field), quote(value));
      types.emplace(port, *dtype);
    } else if (field.ends_with(kLayoutField)) {
      if (value != "channels-last")
        fail(Code::kInvalidArgument, "{} is {}, but can only be channels-last", quote(field), quote(value));
      channels_last.insert(port);
    } else {
      layer_fields.emplace(field, value);
    }
  }
}

std::map<std::string, std::string> without_port_types(std::map<std::string, std::string> fields) {
  std::erase_if(fields, [](const auto& entry) { return entry.first.ends_with(kTypeField); });
  return fields;
}

}  // namespace temper
