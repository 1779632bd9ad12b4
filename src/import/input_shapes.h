// The shapes of a model's inputs: what it declares, with the user's overrides applied. Shared by all formats.
#pragma once

#include "import/import.h"

namespace temper {

struct DeclaredDim {
  int64_t size = -1;  ///< Negative if it is not fixed.
  std::string name;   ///< Open dimensions of one name are equal. May be empty.
};

using DeclaredShape = std::optional<std::vector<DeclaredDim>>;

struct DeclaredInput {
  std::string name;
  DeclaredShape shape;  ///< Nothing if even the rank is unknown: the user must then give a shape.
};

/// `INPUT_AXIS`, as the name of a dimension. It gets a `_` in front if it would be one of the compiler's own names.
std::string axis_name(std::string_view input, int64_t axis);

/// One shape for each input, of constants and bare symbols. An open dimension without a name gets its
/// `axis_name`. A shape that the user gives for one input also settles its named dimensions in the others.
std::vector<Shape> resolve_input_shapes(const std::vector<DeclaredInput>& inputs, const ImportOptions& options);

}  // namespace temper
