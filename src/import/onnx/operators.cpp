#include "import/onnx/operators.h"

#include "import/onnx/operators/strings.h"

namespace temper::onnx {

Items Operator::import(Builder& b, const Call& node) const {
  if (only_moves_strings(node)) return move_strings(b, node, *this);
  if (const auto* importer = std::get_if<Importer<Value>>(&importer_)) return {(*importer)(b, node)};
  if (const auto* importer = std::get_if<Importer<Items>>(&importer_)) return (*importer)(b, node);
  const Values values = std::get<Importer<Values>>(importer_)(b, node);
  return {values.begin(), values.end()};
}

const std::vector<Family>& families() {
  static const std::vector<Family> all = {
      {"", "Arithmetic and logic", arithmetic_operators()},
      {"", "Activations", activation_operators()},
      {"", "Casts", cast_operators()},
      {"", "Constants and ranges", generator_operators()},
      {"", "Shapes", reshaping_operators()},
      {"", "Slicing and padding", slicing_operators()},
      {"", "Gathers and scatters", indexing_operators()},
      {"", "Reductions", reduction_operators()},
      {"", "Matrices", matrix_operators()},
      {"", "Convolutions", convolution_operators()},
      {"", "Pooling", pooling_operators()},
      {"", "Normalisation", normalization_operators()},
      {"", "Resizing", resize_operators()},
      {"", "Sampling and regions", sampling_operators()},
      {"", "Sorting and selecting", selection_operators()},
      {"", "Attention", attention_operators()},
      {"", "Linear attention", linear_attention_operators()},
      {"", "Recurrent layers", recurrent_operators()},
      {"", "Quantisation", quantization_operators()},
      {"", "Packed codes", packing_operators()},
      {"", "Signals", signal_operators()},
      {"", "Losses", loss_operators()},
      {"", "Random numbers", random_operators()},
      {"", "Strings", string_operators()},
      {"", "Tokens", text_operators()},
      {"", "Control flow", control_operators()},
      {"", "Sequences and optionals", sequence_operators()},
      {"ai.onnx.preview", "Attention", preview_operators()},
      {"com.microsoft", "Fused layers", fused_operators()},
      {"com.microsoft", "Fused attention", fused_attention_operators()},
      {"com.microsoft", "Quantised layers", fused_quantized_operators()},
      {"temper", "Decoders", paged_attention_operators()},
      {"trt", "Quantisation", trt_quantization_operators()},
  };
  return all;
}

Items import_as(std::string_view op, Builder& b, const Call& node, Items inputs) {
  const Operator* found = find_operator({.op = std::string(op)});
  TEMPER_CHECK(found != nullptr);
  return found->import(b, node.with_inputs(std::move(inputs)));
}

const Operator* find_operator(const NodeDef& node) {
  static const auto by_name = [] {
    std::map<std::pair<std::string_view, std::string_view>, const Operator*> table;
    for (const Family& family : families()) {
      for (const Operator& op : family.operators) table[{family.domain, op.name()}] = &op;
    }
    return table;
  }();
  // TensorRT's parser looks at no domain, so its operators come in several.
  const bool is_tensorrts = node.op.starts_with("TRT_") || node.domain == "TRT";
  const auto found = by_name.find({is_tensorrts ? std::string_view("trt") : node.domain, node.op});
  return found == by_name.end() ? nullptr : found->second;
}

}  // namespace temper::onnx
