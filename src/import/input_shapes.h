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

/// One shape for each input, of constants and bare symbols. An open dimension without a name gets the symbol
/// `INPUT_AXIS`. A shape that the user gives for one input also settles its named dimensions in the others.
std::vector<Shape> resolve_input_shapes(const std::vector<DeclaredInput>& inputs, const ImportOptions& options);

}  // namespace temper
