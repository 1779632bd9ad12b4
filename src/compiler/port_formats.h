// The type and the layout of single inputs and outputs. They are given as fields: `{"ids.port_type", "i32"}` and
// `{"image.port_layout", "channels-last"}`.
#pragma once

#include <map>
#include <set>
#include <string>

#include "temper/options.h"

namespace temper {

struct PortFormats {
  explicit PortFormats(const BuildOptions& options);

  std::map<std::string, DType> types;
  std::set<std::string> channels_last;
  /// The other fields, which are the importer's.
  std::map<std::string, std::string> layer_fields;
};

/// The fields without those that give a port a type.
std::map<std::string, std::string> without_port_types(std::map<std::string, std::string> fields);

}  // namespace temper
