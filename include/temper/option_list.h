// The options of temper/options.h by name and as text, for programs that take them from their own users.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "temper/export.h"
#include "temper/options.h"

namespace temper {

/// What an option changes.
enum class OptionEffect : std::uint8_t {
  kNone,    ///< Only how this build or load goes.
  kPlan,    ///< The plans. A refit repeats it.
  kGraph,   ///< The portable graph. A refit repeats it, and an engine refuses it.
  kSource,  ///< The portable graph, through weights or calibration data, which a refit has anew. An engine refuses it.
};

/// An entry of the lists may give these details, in this order:
///
/// - `name`: by default the member's, without a unit such as `_seconds`. Empty means that it cannot be set by name,
///   as functions and pointers cannot.
/// - `flag`: by default `--` and the name with dashes, or `--no-` for a switch that is on. Empty means none.
/// - `form`: by default one that suits the type. An enum needs a `value_names`. SIZE reads `4GiB`, SECONDS may not be
///   negative, and ERROR is above zero. Lower-case words with `|` between them are choices, where a last N is a number.
/// - `needs`: a flag without which this one has no meaning.
/// - `changes`: completes "this is an engine, so its ... cannot change". By default it is the name.
struct OptionInfo {
  enum class Kind : std::uint8_t {
    kSwitch,  ///< "true" or "false"; or "1" or "0".
    kValue,
    kList,  ///< Each value is added.
    kMap,   ///< Each is added: `KEY=VALUE`, or under the name `NAME[KEY]` the value alone.
  };

  std::string name;  ///< Such as "precision", or "detection.classes". They are those of Python's arguments.
  Kind kind = Kind::kValue;
  OptionEffect effect = OptionEffect::kNone;
  std::string form;           ///< Such as "fp32|tf32|fp16|bf16", "N" or "NAME=1:8:32".
  std::string default_value;  ///< Empty if by default it is absent, empty or zero.
  std::string help;
  std::string flag;
  std::string needs;
  std::string group;  ///< For an option of `Preprocessing` or `Detection`, what they are for.
};

TEMPER_API const std::vector<OptionInfo>& build_option_list();
TEMPER_API const std::vector<OptionInfo>& load_option_list();

/// `name` is an option's name or its flag. A wrong name or value throws `kInvalidArgument`, and changes nothing.
///
///     set_option(options, "precision", "fp16");
///     set_option(options, "shapes[image]", "1:8:32x3x224x224");  // Or ("shapes", "image=1:8:32x3x224x224").
///     set_option(options, "profiles[1].dims[batch]", "64");      // Plain `shapes` and `dims` are of profile 0.
///     set_option(options, "preprocessing.format", "bgr");        // Any of its options switches it on.
TEMPER_API void set_option(BuildOptions& options, std::string_view name, std::string_view value);
TEMPER_API void set_option(LoadOptions& options, std::string_view name, std::string_view value);

}  // namespace temper
