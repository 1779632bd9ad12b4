// TensorFlow's operators, whose fields are their attributes. UFF's are defined in terms of these.
#pragma once

#include "import/layers/formulas.h"
#include "import/layers/layer.h"

namespace temper::tensorflow {

/// Null if there is none.
LayerFunction find_operator(std::string_view name);

/// Whether an attribute, or an input as `input_field` names it, may go unread.
bool has_no_effect(std::string_view op, std::string_view field);

/// By the attribute `data_format`.
bool is_channels_first(const Layer& layer);

LayerTable math_operators();
LayerTable array_operators();
LayerTable indexing_operators();
LayerTable image_operators();
LayerTable recurrent_operators();

}  // namespace temper::tensorflow
