// The quantising operators that Model Optimizer and Transformer Engine write for TensorRT, in the domain `trt`.
#include <algorithm>

#include "import/onnx/operators.h"
#include "import/onnx/operators/quantization.h"
#include "support/tensors.h"

namespace temper::onnx {
namespace {

/// A tensor cut into equal blocks: each axis becomes one of blocks, and one within a block.
class BlockGrid {
 public:
  BlockGrid(Value x, const Shape& block) : whole_(x.shape()) {
    for (int axis = 0; axis < x.rank(); ++axis) {
      const Dim count = block[axis] == x.dim(axis) ? 1 : floor_div(x.dim(axis), block[axis]);
      x.builder().require_equal(count * block[axis], x.dim(axis), "whole blocks cover {} elements of an axis of {}");
      counts_.push_back(count);
      if (block[axis] != 1) inner_axes_.push_back(count_of(cut_) + 1);
      cut_.push_back(count);
      parameter_.push_back(count);
      if (block[axis] == 1) continue;
      cut_.push_back(block[axis]);
      parameter_.emplace_back(1);
    }
  }

  /// As f32, with the shape that scales have.
  Value largest_magnitudes(Builder& b, Value x) const {
    return b.reshape(b.reduce(Combine::kMax, b.abs(b.reshape(b.cast(x, DType::kF32), cut_)), inner_axes_), counts_);
  }

  /// `Quantize` or `Dequantize`, with a scale for each block. `codes` is the narrow type.
  Value apply(Builder& b, const Op& op, Value x, Value scale, DType codes) const {
    require_rank(scale, count_of(counts_), "the scale");
    for (int axis = 0; axis < scale.rank(); ++axis)
      b.require_equal(scale.dim(axis), counts_[axis], "there are scales for {} blocks, but the input has {}");
    return b.reshape(b.add(op, {b.reshape(x, cut_), b.reshape(scale, parameter_), b.scalar(0, codes)}), whole_);
  }

 private:
  Shape whole_;
  Shape counts_;
  Shape cut_;
  Shape parameter_;
  Axes inner_axes_;
};

BlockGrid blocks_along(Value x, int axis, int64_t size) {
  Shape block(x.rank(), 1);
  block[axis] = size;
  return {x, block};
}

/// -1 stands for a whole axis.
BlockGrid blocks_of_shape(const Call& node, Value x) {
  Shape block;
  for (const int64_t size : node.ints("block_shape", x.rank(), {})) {
    if (size < 1 && size != -1) fail(Code::kInvalidModel, "block_shape has the size {}", size);
    block.push_back(size == -1 ? x.dim(count_of(block)) : size);
  }
  return {x, block};
}

/// Without `block_size`, TensorRT takes the blocks from the shape of a scale that has the input's rank.
std::optional<BlockGrid> implied_blocks(const Call& node, Value x, Value scale) {
  if (node.integer("block_size", 0) > 0 || scale.rank() < 2 || scale.rank() != x.rank()) return std::nullopt;
  node.integer("axis", 0);
  Shape block;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (scale.dim(axis) == 0) fail(Code::kInvalidModel, "the scale is empty");
    block.push_back(scale.dim(axis) == x.dim(axis) ? 1 : floor_div(x.dim(axis), scale.dim(axis)));
  }
  return BlockGrid(x, block);
}

/// Exporters that knew no E8M0 wrote those scales as bytes.
Value scale_of(Builder& b, const Call& node) {
  const Value scale = node.input(1);
  return scale.dtype() == DType::kU8 ? b.bitcast(scale, DType::kF8E8M0) : scale;
}

/// These operators are symmetric. A zero point may be given, in whichever type the exporter could write.
Value zero_point_of(Builder& b, const Call& node, DType codes) {
  const Value given = node.optional_input(2);
  if (given && given.dtype() == codes) return given;
  if (given && (given.constant() == nullptr || std::ranges::any_of(to_doubles(*given.constant()), std::identity())))
    fail(Code::kInvalidModel, "the zero point is {} and not zero, but the values are {}", given.dtype(), codes);
  return b.scalar(0, codes);
}

Value quantize_as(Builder& b, const Call& node, DType usual_codes) {
  const Value x = node.input(0);
  const Value scale = scale_of(b, node);
  const DType codes = node.dtype("output_dtype", usual_codes);
  const Value zero_point = zero_point_of(b, node, codes);
  const std::optional<BlockGrid> blocks = zero_point.scalar() == 0.0 ? implied_blocks(node, x, scale) : std::nullopt;
  if (blocks) return blocks->apply(b, Quantize{}, b.cast(x, DType::kF32), b.cast(scale, DType::kF32), codes);
  return quantize_linear(b, node.with_inputs({x, scale, zero_point}));
}

template <DType kCodes>
Value quantize_to(Builder& b, const Call& node) {
  return quantize_as(b, node, kCodes);
}

Value trt_quantize(Builder& b, const Call& node) {
  return quantize_as(b, node, node.has_input(2) ? node.input(2).dtype() : DType::kI8);
}

DType real_type(const Call& node, Value scale) {
  return node.dtype("output_dtype", bit_width(scale.dtype()) >= 16 ? scale.dtype() : DType::kF32);
}

Value dequantize_codes(Builder& b, const Call& node, Value x) {
  if (is_float(x.dtype()) && bit_width(x.dtype()) >= 16) {
    throw Error(Code::kInvalidModel, text("the input is {}, which is no quantised type", x.dtype()))
        .add_note("this node is a placeholder: Model Optimizer's export compresses such weights in a later step");
  }
  const Value scale = scale_of(b, node);
  const Value zero_point = zero_point_of(b, node, x.dtype());
  const std::optional<BlockGrid> blocks = zero_point.scalar() == 0.0 ? implied_blocks(node, x, scale) : std::nullopt;
  if (blocks) return blocks->apply(b, Dequantize{}, x, b.cast(scale, real_type(node, scale)), x.dtype());
  return dequantize_linear(b, node.with_inputs({x, scale, zero_point}));
}

Value trt_dequantize(Builder& b, const Call& node) { return dequantize_codes(b, node, node.input(0)); }

/// Exporters that knew no FP8 wrote it as bytes.
Value dequantize_fp8(Builder& b, const Call& node) {
  const Value x = node.input(0);
  return dequantize_codes(b, node, x.dtype() == DType::kU8 ? b.bitcast(x, DType::kF8E4M3FN) : x);
}

Value quantize_by_block_shape(Builder& b, const Call& node) {
  const Value x = b.cast(node.input(0), DType::kF32);
  return blocks_of_shape(node, x).apply(b, Quantize{}, x, b.cast(scale_of(b, node), DType::kF32),
                                        node.dtype("output_dtype", DType::kF8E4M3FN));
}

Value dequantize_by_block_shape(Builder& b, const Call& node) {
  const Value x = node.input(0);
  const Value scale = scale_of(b, node);
  return blocks_of_shape(node, x).apply(b, Dequantize{}, x, b.cast(scale, real_type(node, scale)), x.dtype());
}

/// The least power of two that is not below `x`, which is f32 and not negative.
Value next_power_of_two(Builder& b, Value x) {
  constexpr int kMantissaValues = 1 << 23;
  const Value bits = b.min(b.bitcast(x, DType::kI32), 254 * kMantissaValues);
  return b.bitcast(b.cast((bits + (kMantissaValues - 1)) / kMantissaValues, DType::kU8), DType::kF8E8M0);
}

struct BlockCodes {
  Value codes;
  Value scales;
  Value steps;  ///< The scales as f32, times the tensor's own.
};

/// Each block's largest magnitude becomes the largest code. With a `tensor_scale`, the scales are relative to it.
BlockCodes quantize_blocks(Builder& b, Value x, const BlockGrid& blocks, DType codes, DType scale_type,
                           Value tensor_scale) {
  if (bit_width(codes) > 8) fail(Code::kInvalidModel, "{} is no quantised type", codes);
  const Value unit = tensor_scale ? as_scalar(b.cast(tensor_scale, DType::kF32)) : b.scalar(1, DType::kF32);
  const Value exact = blocks.largest_magnitudes(b, x) / highest_value(codes);
  const Value scales = scale_type == DType::kF8E8M0 ? next_power_of_two(b, exact / unit)
                       : bit_width(scale_type) > 8  ? b.cast(exact / unit, scale_type)
                                                    : b.add(Quantize{}, {exact, unit, b.scalar(0, scale_type)});
  const Value steps = b.cast(scales, DType::kF32) * unit;
  // A block whose scale is zero dequantises to zeros, unless its codes are NaN.
  const Value divisors = b.select(b.less(0, steps), steps, 1);
  return {blocks.apply(b, Quantize{}, b.cast(x, DType::kF32), divisors, codes), scales, steps};
}

Values quantize_fp4_dynamically(Builder& b, const Call& node) {
  const Value x = node.input(0);
  const BlockGrid blocks = blocks_along(x, node.axis(x.rank(), 1), node.positive("block_size", 16));
  const BlockCodes result =
      quantize_blocks(b, x, blocks, DType::kF4E2M1, node.dtype("scale_type", DType::kF8E4M3FN), node.input(1));
  return {result.codes, result.scales};
}

Values quantize_mxfp8_dynamically(Builder& b, const Call& node) {
  const Value x = node.input(0);
  const BlockGrid blocks = blocks_along(x, node.axis(x.rank(), -1), node.positive("block_size", 32));
  const BlockCodes result =
      quantize_blocks(b, x, blocks, node.dtype("output_dtype", DType::kF8E4M3FN), DType::kF8E8M0, {});
  return {result.codes, result.scales};
}

Values quantize_dynamically_by_block_shape(Builder& b, const Call& node) {
  const Value x = node.input(0);
  const BlockCodes result = quantize_blocks(b, x, blocks_of_shape(node, x), node.dtype("output_type", DType::kF8E4M3FN),
                                            node.dtype("scale_type", DType::kF32), node.optional_input(1));
  return {result.codes, result.scales};
}

/// Weights as they are after NVFP4, whose tensor scale lets the largest block have the largest FP8 scale.
Value round_to_fp4(Builder& b, const Call& node) {
  const Value x = node.input(0);
  require_rank(x, 1, INT32_MAX, "the input");
  const BlockGrid blocks = blocks_along(x, x.rank() - 1, node.positive("block_size", 16));
  const Value largest = b.reduce(Combine::kMax, b.abs(b.cast(x, DType::kF32)), axis_range(0, x.rank()), KeepDims::kNo);
  const Value tensor_scale = largest / highest_value(DType::kF4E2M1) / highest_value(DType::kF8E4M3FN);
  const BlockCodes result = quantize_blocks(b, x, blocks, DType::kF4E2M1, DType::kF8E4M3FN,
                                            b.select(b.less(0, tensor_scale), tensor_scale, 1));
  return b.cast(blocks.apply(b, Dequantize{}, result.codes, result.steps, DType::kF4E2M1), x.dtype());
}

}  // namespace

Operators trt_quantization_operators() {
  return {
      {"DequantizeLinear", trt_dequantize},
      {"QuantizeLinear", trt_quantize},
      {"TRT_BlockDequantize", dequantize_by_block_shape},
      {"TRT_BlockQuantize", quantize_by_block_shape},
      {"TRT_DynamicQuantize", quantize_dynamically_by_block_shape},
      {"TRT_FP4DynamicQuantize", quantize_fp4_dynamically},
      {"TRT_FP4QDQ", round_to_fp4},
      {"TRT_FP8DequantizeLinear", dequantize_fp8},
      {"TRT_FP8QuantizeLinear", quantize_to<DType::kF8E4M3FN>},
      {"TRT_INT4DequantizeLinear", trt_dequantize},
      {"TRT_INT4QuantizeLinear", quantize_to<DType::kI4>},
      {"TRT_MXFP8DequantizeLinear", dequantize_fp8},
      {"TRT_MXFP8DynamicQuantize", quantize_mxfp8_dynamically},
      {"TRT_MXFP8QuantizeLinear", quantize_to<DType::kF8E4M3FN>},
  };
}

}  // namespace temper::onnx
