// The names of options' values, in the order of their enums. Engine files hold the names, so the enums may change.
#pragma once

#include <array>
#include <cstddef>
#include <string_view>

#include "temper/options.h"

namespace temper {

inline constexpr auto kPrecisionNames = value_names(Precision());
inline constexpr auto kLayoutNames = value_names(Layout());

inline std::string_view precision_name(Precision precision) {
  return kPrecisionNames.at(static_cast<std::size_t>(precision));
}
inline std::string_view layout_name(Layout layout) { return kLayoutNames.at(static_cast<std::size_t>(layout)); }

}  // namespace temper
