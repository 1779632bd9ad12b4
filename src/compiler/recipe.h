// The build settings that a refittable engine stores, so that a refit can repeat its build.
#pragma once

#include <map>
#include <string>

#include "passes/precision/calibration.h"
#include "temper/options.h"

namespace temper {

struct Recipe {
  BuildOptions options;  ///< Only those with the effect `kGraph` or `kPlan` are kept.
  Calibration calibration;
};

/// By name. What has its default value is left out, so that older releases can read what they can do.
std::map<std::string, std::string> encode_recipe(const Recipe& recipe);
/// Throws `kDamagedEngine`, or `kUnsupported` for a name or a value that this release does not know.
Recipe decode_recipe(const std::map<std::string, std::string>& settings);

}  // namespace temper
