// Loops and conditionals, as ONNX's Loop and If.
#include "tensorrt/network/emitter.h"

namespace temper::tensorrt {
namespace {

bool enters_region(const LayerState& layer) {
  return layer.type == LayerType::kRECURRENCE || layer.type == LayerType::kITERATOR ||
         layer.type == LayerType::kCONDITIONAL_INPUT;
}

Operand as_scalar(Emitter& e, const Operand& x, DType dtype) { return e.reshape(e.cast(x, dtype), e.list({})); }

/// The slice of an iterator's input for one trip.
Operand slice_for_trip(Emitter& e, const LayerState& iterator, Operand trip) {
  const auto& settings = iterator.as<IIteratorLayer>();
  const Operand x = e.lowering.operand(*iterator.inputs[0]);
  const int axis = e.axis(settings.getAxis(), x);
  if (settings.getReverse()) trip = e.op("Sub", {e.op("Sub", {e.size(x, axis), e.integer(1)}), trip});
  return e.op("Gather", {x, trip}, {{"axis", axis}});
}

const TensorState* trip_limit(const Region& loop, TripLimit kind) {
  const TensorState* found = nullptr;
  for (const LayerState* layer : loop.layers_of(LayerType::kTRIP_LIMIT)) {
    if (layer->as<ITripLimitLayer>().getTripLimit() != kind) continue;
    if (found != nullptr) fail(Code::kInvalidArgument, "it has two trip limits of one kind");
    found = layer->inputs[0];
  }
  return found;
}

void define_entries(Emitter& e, const Region& loop, const Operands& carried, const Operand& trip) {
  const std::vector<LayerState*> recurrences = loop.layers_of(LayerType::kRECURRENCE);
  for (size_t i = 0; i < carried.size(); ++i) e.lowering.define(*recurrences[i]->outputs[0], carried[i]);
  for (const LayerState* iterator : loop.layers_of(LayerType::kITERATOR))
    e.lowering.define(*iterator->outputs[0], slice_for_trip(e, *iterator, trip));
}

/// TensorRT tests the condition before each trip, and ONNX takes it from the trip before. So it is lowered apart, on
/// the values that the next trip will see. Iterators are not read, since there may be no next slice.
Operand condition_for(Emitter& e, const Region& loop, const TensorState& condition, const Operands& carried) {
  Lowering test(e.lowering, loop);
  Emitter inner(test, loop.name);
  const std::vector<LayerState*> recurrences = loop.layers_of(LayerType::kRECURRENCE);
  for (size_t i = 0; i < carried.size(); ++i) test.define(*recurrences[i]->outputs[0], carried[i]);
  test.network().mark_output(as_scalar(inner, test.operand(condition), DType::kBool).name);
  const Network& branch = test.network();
  return e.op("If", {e.scalar(1, DType::kBool)},
              {{"then_branch", std::cref(branch)}, {"else_branch", std::cref(branch)}});
}

/// `stacked` has the trips on its first axis.
Operand concatenation(Emitter& e, const LayerState& output, Operand stacked) {
  const auto& settings = output.as<ILoopOutputLayer>();
  if (settings.getLoopOutput() == LoopOutput::kREVERSE)
    stacked = e.op("Slice", {stacked, e.list({-1}), e.list({INT64_MIN}), e.list({0}), e.list({-1})});
  if (output.has_input(1)) {
    const Operand length = e.unsqueeze(as_scalar(e, e.lowering.operand(*output.inputs[1]), DType::kI64), {0});
    const Operand padding = e.join_lists({e.list({0}), e.op("Sub", {length, e.sizes(stacked, 0, 1)})});
    stacked = e.reshape(e.op("Pad", {stacked, padding, {}, e.list({0})}),
                        e.join_lists({length, e.sizes(stacked, 1, stacked.rank())}));
  }
  Sizes order = in_order(stacked.rank() - 1, 1);
  order.insert(order.begin() + e.axis(settings.getAxis(), stacked), 0);
  return e.transpose(stacked, order);
}

void lower_loop(Emitter& e, const Region& loop) {
  const TensorState* const count = trip_limit(loop, TripLimit::kCOUNT);
  const TensorState* const condition = trip_limit(loop, TripLimit::kWHILE);
  if (count == nullptr && condition == nullptr) fail(Code::kInvalidArgument, "the loop has no trip limit");
  const std::vector<LayerState*> recurrences = loop.layers_of(LayerType::kRECURRENCE);
  Operands first;
  for (const LayerState* recurrence : recurrences) {
    if (!recurrence->has_input(1))
      fail(Code::kInvalidArgument, "recurrence {} has no next value: set its input 1", quote(recurrence->name));
    first.push_back(e.lowering.operand(*recurrence->inputs[0]));
  }

  Lowering body(e.lowering, loop);
  Emitter inner(body, loop.name);
  const Operand trip = body.add_parameter("trip", {{.dtype = DType::kI64}});
  const Operand goes_on = body.add_parameter("goes_on", {{.dtype = DType::kBool}});
  Operands carried;
  for (const Operand& value : first) carried.push_back(body.add_parameter("carried", value));
  define_entries(inner, loop, carried, trip);
  Operands next;
  for (size_t i = 0; i < first.size(); ++i)
    next.push_back(inner.cast(body.operand(*recurrences[i]->inputs[1]), first[i].dtype));
  body.network().mark_output(condition != nullptr ? condition_for(inner, loop, *condition, next).name : goes_on.name);
  for (const Operand& value : next) body.network().mark_output(value.name);

  const std::vector<LayerState*> outputs = loop.layers_of(LayerType::kLOOP_OUTPUT);
  std::vector<int> positions;
  int result_count = static_cast<int>(first.size());
  for (const LayerState* output : outputs) {
    if (output->as<ILoopOutputLayer>().getLoopOutput() != LoopOutput::kLAST_VALUE) {
      body.network().mark_output(body.name_of(*output->inputs[0]));
      positions.push_back(result_count++);
      continue;
    }
    const auto found = std::ranges::find(recurrences, output->inputs[0]->producer);
    if (found == recurrences.end())
      fail(Code::kInvalidArgument, "{} is a last value, so its input must be a recurrence's", quote(output->name));
    positions.push_back(static_cast<int>(found - recurrences.begin()));
  }

  Operands operands = {count != nullptr ? as_scalar(e, e.lowering.operand(*count), DType::kI64) : Operand(),
                       condition != nullptr ? condition_for(e, loop, *condition, first) : Operand()};
  operands.insert(operands.end(), first.begin(), first.end());
  const Operands results = e.ops(result_count, "Loop", operands, {{"body", std::cref(body.network())}});
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Operand& result = results[positions[i]];
    e.lowering.define(*outputs[i]->outputs[0],
                      positions[i] < std::ssize(first) ? result : concatenation(e, *outputs[i], result));
  }
}

void lower_conditional(Emitter& e, const Region& conditional) {
  const std::vector<LayerState*> conditions = conditional.layers_of(LayerType::kCONDITION);
  if (conditions.size() != 1) fail(Code::kInvalidArgument, "it has {} conditions, but needs one", conditions.size());
  const std::vector<LayerState*> outputs = conditional.layers_of(LayerType::kCONDITIONAL_OUTPUT);
  Lowering branches[] = {{e.lowering, conditional}, {e.lowering, conditional}};
  for (const int side : {0, 1}) {
    for (const LayerState* output : outputs)
      branches[side].network().mark_output(branches[side].name_of(*output->inputs[side]));
  }
  const Operands results =
      e.ops(static_cast<int>(outputs.size()), "If",
            {as_scalar(e, e.lowering.operand(*conditions[0]->inputs[0]), DType::kBool)},
            {{"then_branch", std::cref(branches[0].network())}, {"else_branch", std::cref(branches[1].network())}});
  for (size_t i = 0; i < outputs.size(); ++i) e.lowering.define(*outputs[i]->outputs[0], results[i]);
}

}  // namespace

std::unordered_set<const LayerState*> layers_inside(const Region& region) {
  std::vector<const LayerState*> pending;
  for (const LayerState* layer : region.boundary)
    if (enters_region(*layer)) pending.push_back(layer);
  std::unordered_set<const LayerState*> inside;
  while (!pending.empty()) {
    const LayerState* const layer = pending.back();
    pending.pop_back();
    if ((layer->region == &region && !enters_region(*layer)) || !inside.insert(layer).second) continue;
    for (const TensorState* output : layer->outputs)
      pending.insert(pending.end(), output->readers.begin(), output->readers.end());
    // A region with one foot inside is nested.
    if (layer->region != nullptr && layer->region != &region)
      pending.insert(pending.end(), layer->region->boundary.begin(), layer->region->boundary.end());
  }
  return inside;
}

void lower_region(Lowering& lowering, const Region& region) {
  Emitter e(lowering, region.name);
  e.require_explicit_batch();
  if (region.layers_of(LayerType::kLOOP_OUTPUT).empty()) return lower_conditional(e, region);
  lower_loop(e, region);
}

Operand stand_in_for(Lowering& lowering, const LayerState& entry) {
  const Operand x = lowering.operand(*entry.inputs[0]);
  if (entry.type == LayerType::kCONDITIONAL_INPUT) return x;
  if (!lowering.is_scratch() || lowering.is_inside_region()) {
    fail(Code::kInvalidArgument,
         "it is read where it has no value: outside its loop, or if it is an iterator, by the loop's condition");
  }
  Emitter e(lowering, entry.name, &entry);
  if (entry.type == LayerType::kRECURRENCE) return lowering.add_parameter(entry.name, x);
  return slice_for_trip(e, entry, lowering.add_parameter("trip", {{.dtype = DType::kI64}}));
}

}  // namespace temper::tensorrt
