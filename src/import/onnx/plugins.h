// ONNX nodes that plugins provide, and the user's corrections to nodes.
#pragma once

#include "import/layers/unread.h"
#include "import/onnx/item.h"
#include "import/onnx/model.h"

namespace temper::onnx {

/// Applies `ImportOptions::corrections` to the nodes of the main graph.
void correct_nodes(ModelDef& model, const ImportOptions& options);

/// Whether the user has bound the node to a plugin, or it is no operator of ours and a plugin has its name.
bool is_plugin(const NodeDef& node);
Items apply_plugin(Builder& b, const NodeDef& node, const Items& inputs, Unread& unread);

}  // namespace temper::onnx
