// Profiles: from what the user says of shapes and dimensions to ranges of the graph's symbols.
#pragma once

#include <functional>
#include <vector>

#include "engine/held_engine.h"
#include "import/import.h"

namespace temper {

using Importer = std::function<Model(const ImportOptions&)>;

struct ProfiledModel {
  Model model;
  std::vector<SymbolRanges> profiles;  ///< At least one.
};

/// A dimension with one size in all profiles becomes a constant. Any other is a symbol that spans all their ranges.
ProfiledModel import_with_profiles(const Importer& import, ImportOptions options, const std::vector<Profile>& profiles);

}  // namespace temper
