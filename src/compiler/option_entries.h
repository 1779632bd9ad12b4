// Visiting the lists of temper/options.h.
#pragma once

#include <optional>
#include <string_view>
#include <type_traits>

#include "temper/option_list.h"

namespace temper {

/// As it is written in a list. `OptionInfo` explains the details.
struct OptionEntry {
  std::string_view member;
  OptionEffect effect = OptionEffect::kNone;
  std::string_view help;
  std::optional<std::string_view> name;
  std::optional<std::string_view> flag;
  std::string_view form;
  std::string_view needs;
  std::string_view changes;
};

/// Such an option has no text, and is either given or not.
template <class T>
inline constexpr bool kIsCallbackOrPointer =
    requires { typename T::result_type; } || requires { typename T::element_type; };

/// Calls `visit(entry, pointer_to_member)` for each option of that struct.
template <class Options, class Visit>
void for_each_option(const Visit& visit) {
#define TEMPER_VISIT(type, identifier, initial, its_effect, its_help, ...)                                     \
  visit(OptionEntry{.member = #identifier, .effect = OptionEffect::its_effect, .help = its_help, __VA_ARGS__}, \
        &Options::identifier);
  if constexpr (std::is_same_v<Options, BuildOptions>) {
    TEMPER_BUILD_OPTIONS(TEMPER_VISIT)
  } else if constexpr (std::is_same_v<Options, LoadOptions>) {
    TEMPER_LOAD_OPTIONS(TEMPER_VISIT)
  } else if constexpr (std::is_same_v<Options, Preprocessing>) {
    TEMPER_PREPROCESSING_OPTIONS(TEMPER_VISIT)
  } else {
    TEMPER_DETECTION_OPTIONS(TEMPER_VISIT)
  }
#undef TEMPER_VISIT
}

}  // namespace temper
