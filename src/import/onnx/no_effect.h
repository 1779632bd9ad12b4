// The attributes and inputs that an operator's importer may leave unread.
#pragma once

#include "import/onnx/model.h"

namespace temper::onnx {

/// `field` is an attribute, or an input as `input_field` names it.
bool has_no_effect(const NodeDef& node, std::string_view field);

}  // namespace temper::onnx
