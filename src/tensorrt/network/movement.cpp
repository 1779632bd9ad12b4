// Layers that make elements or move them.
#include <algorithm>

#include "tensorrt/network/emitter.h"

namespace temper::tensorrt {
namespace {

Operands constant(Emitter& e) {
  const auto& layer = e.settings<IConstantLayer>();
  const Operand x = e.weights(layer.getWeights(), sizes_of(layer.getDimensions()), WeightsRole::kCONSTANT);
  return {e.batch_axes > 0 ? e.unsqueeze(x, {0}) : x};
}

Operands fill(Emitter& e) {
  const auto& layer = e.settings<IFillLayer>();
  e.require_explicit_batch();
  const Operand shape = e.has(0) ? e.integers(0) : e.list(sizes_of(layer.getDimensions()));
  if (shape.rank() != 1 || shape.shape[0] < 0) fail(Code::kInvalidArgument, "its shape must be a list of fixed length");
  const bool is_linear = layer.getOperation() == FillOperation::kLINSPACE;
  DType dtype = dtype_of(layer.getToType());
  if (is_linear && e.has(1) && dtype == DType::kF32) dtype = e.in(1).dtype;
  const DType wide = is_real(dtype) ? DType::kF32 : DType::kI64;
  const auto parameter = [&](int input, double real, int64_t integer) {
    return e.has(input) ? e.cast(e.in(input), wide) : is_real(dtype) ? e.scalar(real, wide) : e.integer(integer);
  };
  const Operand alpha = parameter(1, layer.getAlpha(), layer.getAlphaInt64());
  const Operand beta = parameter(2, layer.getBeta(), layer.getBetaInt64());
  if (!is_linear) {
    const bool is_uniform = layer.getOperation() == FillOperation::kRANDOM_UNIFORM;
    const Operand noise =
        e.op(is_uniform ? "RandomUniformLike" : "RandomNormalLike", {e.op("ConstantOfShape", {shape})});
    const Operand spread = is_uniform ? e.op("Sub", {beta, alpha}) : beta;
    return {e.cast(e.op("Add", {e.op("Mul", {noise, spread}), alpha}), dtype)};
  }
  // alpha + the sum of beta[axis] * index[axis]
  const int rank = static_cast<int>(shape.shape[0]);
  Operand x = e.reshape(alpha, e.list({}));
  for (int axis = 0; axis < rank; ++axis) {
    Operand index = e.cast(e.count_up_to(e.element(shape, axis)), wide);
    if (axis + 1 < rank) index = e.unsqueeze(index, in_order(rank - axis - 1, 1));
    x = e.op("Add", {x, e.op("Mul", {index, beta.rank() == 0 ? beta : e.element(beta, axis)})});
  }
  return {e.cast(x, dtype)};
}

Operands shape_of(Emitter& e) {
  const Operand x = e.lowering.operand(*e.layer->inputs[0]);
  const Operand shape = e.sizes(x, e.batch_axes, x.rank());
  return {e.batch_axes > 0 ? e.unsqueeze(shape, {0}) : shape};
}

Operand permuted(Emitter& e, const Operand& x, const Permutation& permutation) {
  if (x.rank() - e.batch_axes > Dims::MAX_DIMS) fail(Code::kUnsupported, "it has more than {} axes", Dims::MAX_DIMS);
  Sizes order = in_order(x.rank());
  for (int axis = e.batch_axes; axis < x.rank(); ++axis)
    order[axis] = e.axis(permutation.order[axis - e.batch_axes], x);
  return e.transpose(x, order);
}

Operands shuffle(Emitter& e) {
  const auto& layer = e.settings<IShuffleLayer>();
  Operand x = permuted(e, e.in(0), layer.getFirstTranspose());
  if (e.has(1) || layer.getReshapeDimensions().nbDims >= 0) {
    Operand shape = e.has(1) ? e.integers(1) : e.list(sizes_of(layer.getReshapeDimensions()));
    if (e.batch_axes > 0) shape = e.join_lists({e.sizes(x, 0, 1), shape});
    x = e.op("Reshape", {x, shape}, {{"allowzero", !layer.getZeroIsPlaceholder()}});
  }
  return {permuted(e, x, layer.getSecondTranspose())};
}

Operands change_rank(Emitter& e) {
  e.require_explicit_batch();
  return {e.op(e.layer->type == LayerType::kSQUEEZE ? "Squeeze" : "Unsqueeze", {e.in(0), e.integers(1)})};
}

Operands concatenation(Emitter& e) {
  Operands parts = e.alike();
  for (Operand& part : parts) part = e.for_each_item(part);
  return {e.op("Concat", parts, {{"axis", e.axis(e.settings<IConcatenationLayer>().getAxis(), parts[0])}})};
}

Operands padding(Emitter& e) {
  const auto& layer = e.settings<IPaddingLayer>();
  const Operand x = e.in(0);
  Sizes pads = sizes_of(layer.getPrePaddingNd());
  const int count = static_cast<int>(pads.size());
  for (const int64_t after : sizes_of(layer.getPostPaddingNd())) pads.push_back(after);
  return {e.op("Pad", {x, e.list(pads), {}, e.list(in_order(count, e.axis(-count, x)))})};
}

// ---- Slices

/// One axis of a slice. Each is a scalar.
struct Run {
  Operand start;
  Operand size;
  Operand stride;
};

/// The values of a constant, which are all that is taken for the axes.
Sizes constant_values(const TensorState& tensor) {
  if (tensor.producer == nullptr || tensor.producer->type != LayerType::kCONSTANT || tensor.producer->parsed)
    fail(Code::kUnsupported, "its axes must come from a constant layer");
  const Weights weights = tensor.producer->as<IConstantLayer>().getWeights();
  const auto* const narrow = static_cast<const int32_t*>(weights.values);
  const auto* const wide = static_cast<const int64_t*>(weights.values);
  if (weights.type == DataType::kINT32) return {narrow, narrow + weights.count};
  if (weights.type != DataType::kINT64) fail(Code::kInvalidArgument, "its axes must be integers");
  return {wide, wide + weights.count};
}

/// The positions are computed, which suits any mode and any stride. A strict slice's are checked as they are read.
Operand sampled(Emitter& e, const Operand& x, int axis, const Run& run, SampleMode mode) {
  const Operand wanted = e.op("Add", {run.start, e.op("Mul", {e.count_up_to(run.size), run.stride})});
  const Operand size = e.size(x, axis);
  const Operand last = e.op("Sub", {size, e.integer(1)});
  Operand read = e.op("Clip", {wanted, e.integer(0), last});
  if (mode == SampleMode::kWRAP) read = e.op("Mod", {wanted, size});
  if (mode == SampleMode::kSTRICT_BOUNDS) read = e.op("Where", {e.op("Less", {wanted, e.integer(0)}), size, wanted});
  if (mode == SampleMode::kREFLECT) {
    const Operand phase = e.op("Mod", {wanted, e.op("Max", {e.op("Add", {last, last}), e.integer(1)})});
    read = e.op("Sub", {last, e.op("Abs", {e.op("Sub", {phase, last})})});
  }
  const Operand y = e.op("Gather", {x, read}, {{"axis", axis}});
  if (mode != SampleMode::kFILL) return y;
  Operand is_inside = e.op("Equal", {read, wanted});
  if (axis + 1 < x.rank()) is_inside = e.unsqueeze(is_inside, in_order(x.rank() - axis - 1, 1));
  const Operand filler = e.has(4) ? e.reshape(e.cast(e.in(4), x.dtype), e.list({})) : e.scalar(0, x.dtype);
  return e.op("Where", {is_inside, y, filler});
}

/// For a positive stride. Slice would clamp a run that is too long, which the reshape then refuses.
Operand strided(Emitter& e, const Operand& x, int axis, const Run& run) {
  const auto listed = [&](const Operand& value) { return e.unsqueeze(value, {0}); };
  const Operand end = e.op("Add", {run.start, e.op("Mul", {run.size, run.stride})});
  const Operand y = e.op("Slice", {x, listed(run.start), listed(end), e.list({axis}), listed(run.stride)});
  return e.reshape(y, e.join_lists({e.sizes(x, 0, axis), listed(run.size), e.sizes(x, axis + 1, x.rank())}));
}

Operands slice(Emitter& e) {
  const auto& layer = e.settings<ISliceLayer>();
  Operand x = e.in(0);
  Sizes axes = in_order(x.rank() - e.batch_axes);
  if (layer.getAxes().nbDims >= 0) axes = sizes_of(layer.getAxes());
  if (e.has(5)) axes = constant_values(*e.layer->inputs[5]);
  const auto values = [&](int input, const Dims& dims, std::string_view what) {
    const Operand list = e.has(input) ? e.integers(input) : e.list(sizes_of(dims));
    if (list.shape != Sizes{std::ssize(axes)})
      fail(Code::kInvalidArgument, "its {} must have a value for each of {} axes", what, axes.size());
    return list;
  };
  const Operand starts = values(1, layer.getStart(), "start");
  const Operand sizes = values(2, layer.getSize(), "size");
  const Operand strides = values(3, layer.getStride(), "stride");
  for (int i = 0; i < std::ssize(axes); ++i) {
    const int axis = e.axis(axes[i], x);
    const int64_t start = layer.getStart().d[i % Dims::MAX_DIMS];
    const int64_t size = layer.getSize().d[i % Dims::MAX_DIMS];
    const int64_t stride = layer.getStride().d[i % Dims::MAX_DIMS];
    if (!e.has(2) && size < 0) fail(Code::kInvalidArgument, "its size is {} on axis {}", size, axes[i]);
    bool stays_inside = layer.getMode() == SampleMode::kSTRICT_BOUNDS;
    if (!e.has(1) && !e.has(2) && !e.has(3) && x.shape[axis] >= 0 && size > 0) {
      const auto [least, most] = std::minmax<__int128>({start, start + static_cast<__int128>(size - 1) * stride});
      const bool fits = least >= 0 && most < x.shape[axis];
      if (stays_inside && !fits) {
        fail(Code::kInvalidArgument, "it takes {} elements from {} in steps of {}, but axis {} has {}", size, start,
             stride, axes[i], x.shape[axis]);
      }
      stays_inside = fits;
    }
    const Run run{e.element(starts, i), e.element(sizes, i), e.element(strides, i)};
    const bool is_plain = stays_inside && !e.has(3) && stride > 0 && (e.has(1) || start >= 0);
    x = is_plain ? strided(e, x, axis, run) : sampled(e, x, axis, run, layer.getMode());
  }
  return {x};
}

// ---- Indexing

/// Gather, where the first `batch_rank` axes of the data and of the indices go together.
Operand batched_gather(Emitter& e, const Operand& data, Operand indices, int axis, int batch_rank) {
  if (axis < batch_rank || indices.rank() < batch_rank)
    fail(Code::kInvalidArgument, "its axis and its indices must come after the element-wise axes");
  const auto spread = [&](const Operand& x, const Operand& like) {
    return e.op("Expand", {x, e.join_lists({e.sizes(like, 0, batch_rank), e.sizes(x, batch_rank, x.rank())})});
  };
  Sizes forth = in_order(data.rank());
  std::rotate(forth.begin() + batch_rank, forth.begin() + axis, forth.begin() + axis + 1);
  const int index_rank = indices.rank();
  const Operand y =
      e.op("GatherND", {e.transpose(spread(data, indices), forth), e.unsqueeze(spread(indices, data), {-1})},
           {{"batch_dims", batch_rank}});
  Sizes back = in_order(y.rank());
  std::rotate(back.begin() + batch_rank, back.begin() + index_rank, back.begin() + index_rank + axis - batch_rank);
  return e.transpose(y, back);
}

Operands gather(Emitter& e) {
  const auto& layer = e.settings<IGatherLayer>();
  const Operand data = e.in(0);
  const Operand indices = e.cast(e.in(1), DType::kI64);
  const int batch_rank = layer.getNbElementWiseDims() + e.batch_axes;
  if (layer.getMode() == GatherMode::kND)
    return {e.op("GatherND", {e.for_each_item(data), e.for_each_item(indices)}, {{"batch_dims", batch_rank}})};
  const int axis = e.axis(layer.getGatherAxis(), data);
  if (layer.getMode() == GatherMode::kELEMENT)
    return {e.op("GatherElements", {e.for_each_item(data), e.for_each_item(indices)}, {{"axis", axis}})};
  if (batch_rank == 0) return {e.op("Gather", {data, indices}, {{"axis", axis}})};
  return {batched_gather(e, data, indices, axis, batch_rank)};
}

Operands scatter(Emitter& e) {
  const auto& layer = e.settings<IScatterLayer>();
  e.require_explicit_batch();
  const Operands values = e.alike({e.in(0), e.in(2)});
  const Operands operands = {values[0], e.integers(1), values[1]};
  if (layer.getMode() == ScatterMode::kND) return {e.op("ScatterND", operands)};
  return {e.op("ScatterElements", operands, {{"axis", e.axis(layer.getAxis(), values[0])}})};
}

Operands one_hot(Emitter& e) {
  e.require_explicit_batch();
  return {e.op("OneHot", {e.integers(0), e.integers(2), e.in(1)}, {{"axis", e.settings<IOneHotLayer>().getAxis()}})};
}

Operands reverse_sequence(Emitter& e) {
  const auto& layer = e.settings<IReverseSequenceLayer>();
  e.require_explicit_batch();
  const Operand x = e.in(0);
  const int batch = e.axis(layer.getBatchAxis(), x);
  const int time = e.axis(layer.getSequenceAxis(), x);
  if (batch == time) fail(Code::kInvalidArgument, "its batch and its sequence are both on axis {}", batch);
  Sizes order = {batch, time};
  for (int axis = 0; axis < x.rank(); ++axis)
    if (axis != batch && axis != time) order.push_back(axis);
  Sizes back(order.size());
  for (int axis = 0; axis < x.rank(); ++axis) back[order[axis]] = axis;
  return {e.transpose(
      e.op("ReverseSequence", {e.transpose(x, order), e.integers(1)}, {{"batch_axis", 0}, {"time_axis", 1}}), back)};
}

}  // namespace

LowerTable movement_layers() {
  return {{LayerType::kCONSTANT, constant},
          {LayerType::kFILL, fill},
          {LayerType::kSHAPE, shape_of},
          {LayerType::kSHUFFLE, shuffle},
          {LayerType::kSQUEEZE, change_rank},
          {LayerType::kUNSQUEEZE, change_rank},
          {LayerType::kCONCATENATION, concatenation},
          {LayerType::kPADDING, padding},
          {LayerType::kSLICE, slice},
          {LayerType::kGATHER, gather},
          {LayerType::kSCATTER, scatter},
          {LayerType::kONE_HOT, one_hot},
          {LayerType::kREVERSE_SEQUENCE, reverse_sequence}};
}

}  // namespace temper::tensorrt
