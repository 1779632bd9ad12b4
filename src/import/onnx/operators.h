// The table of ONNX operators. Each family is one file in `operators/`, and `docs/reference/operators.md` is printed
// from here.
#pragma once

#include "import/onnx/call.h"

namespace temper::onnx {

inline constexpr int64_t kNewestOpset = 29;

class Operator {
 public:
  /// A result that is not wanted may be null.
  template <class Results>
  using Importer = Results (*)(Builder& b, const Call& node);

  /// `limits` is for the manual: what of the specification is not covered.
  Operator(std::string_view name, Importer<Value> importer, std::string_view limits = {})
      : name_(name), importer_(importer), limits_(limits) {}
  Operator(std::string_view name, Importer<Values> importer, std::string_view limits = {})
      : name_(name), importer_(importer), limits_(limits) {}
  Operator(std::string_view name, Importer<Items> importer, std::string_view limits = {})
      : name_(name), importer_(importer), limits_(limits) {}

  std::string_view name() const { return name_; }
  std::string_view limits() const { return limits_; }
  Items import(Builder& b, const Call& node) const;

 private:
  std::string_view name_;
  std::variant<Importer<Value>, Importer<Values>, Importer<Items>> importer_;
  std::string_view limits_;
};

using Operators = std::vector<Operator>;

struct Family {
  std::string_view domain;
  std::string_view title;
  Operators operators;
};

const std::vector<Family>& families();
/// Null if there is none for the node.
const Operator* find_operator(const NodeDef& node);
/// Applies the `ai.onnx` operator `op` to other inputs, with the node's attributes.
Items import_as(std::string_view op, Builder& b, const Call& node, Items inputs);

Operators activation_operators();
Operators arithmetic_operators();
Operators attention_operators();
Operators cast_operators();
Operators control_operators();
Operators convolution_operators();
Operators fused_attention_operators();
Operators fused_operators();
Operators fused_quantized_operators();
Operators generator_operators();
Operators indexing_operators();
Operators linear_attention_operators();
Operators loss_operators();
Operators matrix_operators();
Operators normalization_operators();
Operators packing_operators();
Operators paged_attention_operators();
Operators pooling_operators();
Operators preview_operators();
Operators quantization_operators();
Operators random_operators();
Operators recurrent_operators();
Operators reduction_operators();
Operators reshaping_operators();
Operators resize_operators();
Operators sampling_operators();
Operators selection_operators();
Operators sequence_operators();
Operators signal_operators();
Operators slicing_operators();
Operators string_operators();
Operators text_operators();
Operators trt_quantization_operators();

}  // namespace temper::onnx
