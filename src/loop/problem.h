// What a step asks of a back end, in the form that tactics read.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "ir/graph.h"
#include "ir/ops.h"
#include "loop/program.h"

namespace temper {

/// An operand read in place from one of the step's inputs, through transposes, slices, reshapes and broadcasts.
struct View {
  int input = 0;
  DType dtype = DType::kF32;
  Shape shape;
  Shape strides;  ///< In elements. An axis that is broadcast has 0; one of size 1 may have any.
  Dim offset;

  bool is_dense() const;
};

/// The common case of an epilogue, `activation(gemm + bias[column] + residual[row, column])`, which libraries can
/// do. The one output has the type of the GEMM, and its rows are `output_row_stride` apart, through all batches.
struct SimpleEpilogue {
  enum class Activation : std::uint8_t { kNone, kRelu, kClamp, kGelu, kGeluTanh, kSigmoid, kSilu };
  std::optional<int> bias;      ///< An input: dense, of the output's type.
  std::optional<int> residual;  ///< An input: dense, of the output's type and size.
  Activation activation = Activation::kNone;
  double clamp_low = 0;
  double clamp_high = 0;
  Dim output_row_stride;
};

/// What happens to each element of a GEMM before it is stored.
struct Epilogue {
  /// Has no reduced axes, and exactly three parallel ones, whatever their extents: batch, row and column.
  /// The accumulator is f32 for narrow floats, and otherwise has the GEMM's type.
  loop::Program program;
  std::optional<SimpleEpilogue> simple;

  /// The epilogue as a program of its own, after a kernel that could not do it. The accumulator is read from one more
  /// input, a dense [batch, row, column] of type `stored`.
  loop::Program as_separate_pass(DType stored) const;
};

/// `x` is [batch..., M, K] and `w` is [batch..., N, K], with the same batch axes, which the epilogue sees flattened.
/// Each has stride 1 along one of its last two axes. Batch axes that `w` does not have are folded into the rows where
/// `x` allows it, so a linear layer has none.
struct MatMulProblem {
  View x;
  View w;
  Epilogue epilogue;
};

/// A matmul with group-quantised weights, which are stored as `ir/ops/quantized_weights.h` describes. Each operand is a
/// whole input of the step. The epilogue has one batch.
struct QuantizedMatMulProblem {
  int x = 0;
  int codes = 0;
  int scales = 0;
  std::optional<int> zero_points;
  Dim m;
  int64_t n = 0;
  int64_t k = 0;
  DType code_type = DType::kU4;
  int64_t group_size = 0;
  bool may_quantize_activations = false;
  Shape output_strides;  ///< As in `Step`.
  Epilogue epilogue;
};

/// Both operands are as `Conv` describes, and dense; but on a device that `reads_channel_slices`, `x` may be a range of
/// the channels of a wider image, with fixed bounds at multiples of 16 bytes. The epilogue has one batch, a row for
/// each output pixel of each image, and a column for each output channel. A 1x1 convolution with one group, stride 1
/// and no padding arrives as a `MatMulProblem` instead, and one with a stride, dilation or fixed pad beyond 2^20 as a
/// `LoopProblem`.
struct ConvProblem {
  View x;
  View w;
  Window window;
  int64_t groups = 1;
  bool is_transposed = false;
  Shape output;  ///< [n, spatial..., channels]
  Epilogue epilogue;
};

/// Operands as `Attention` describes; q, k and v have stride 1 along their last axis, and the masks have the full shape
/// with zero strides where they broadcast. The step's one output is the dense result.
struct AttentionProblem {
  View q;
  View k;
  View v;
  std::optional<View> mask;
  Attention op;
  std::optional<View> keep;
};

/// A single `Scatter`, `Scan`, `Sort` or `Suppress`, on the step's dense inputs in the operator's order.
struct PrimitiveProblem {
  Op op;
};

/// There is nothing more to know than `Problem::program`.
struct LoopProblem {};

struct Problem {
  GraphRef body;
  Types inputs;
  Types outputs;
  std::variant<LoopProblem, MatMulProblem, QuantizedMatMulProblem, ConvProblem, AttentionProblem, PrimitiveProblem>
      form;
  /// The whole step as one loop program. A loop, a matmul and a conv always have it, so they can always run, and it is
  /// what their other tactics are checked against.
  std::optional<loop::Program> program;
  /// For each input, its value if it is a constant.
  std::vector<std::optional<Tensor>> constants;
  /// An identifier made from the source layers, for naming kernels.
  std::string name;

  template <class Form>
  const Form* as() const {
    return std::get_if<Form>(&form);
  }
  /// Null unless it is a matmul or a convolution.
  const Epilogue* epilogue() const;
  /// "loop", "matmul", "conv", "attention", or the name of the primitive.
  std::string_view kind() const;
  /// Floating-point operations of the GEMMs, and the bytes of all operands, for comparing a step with its roofline.
  Dim flops() const;
  Dim traffic_bytes() const;
};

/// `node` is a `Step` of `graph`.
Problem describe_step(const Graph& graph, const Node& node);

}  // namespace temper
