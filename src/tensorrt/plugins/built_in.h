// The plugins that Temper has itself, as objects of TensorRT's API.
#pragma once

#include "tensorrt/plugins/fields.h"

namespace temper::tensorrt {

/// An operator of `temper::Network`, with its attributes.
struct BuiltIn {
  std::string type;
  std::string version = "1";
  Network::Attributes fields;
};

/// The caller destroys it.
IPluginV2* make_built_in(BuiltIn plugin);
/// One for each name and version, which lives as long as the process.
std::vector<IPluginCreator*> built_in_creators();

}  // namespace temper::tensorrt
