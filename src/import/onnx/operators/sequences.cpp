// Sequences and optionals.
#include "import/onnx/loops.h"
#include "import/onnx/operators.h"

namespace temper::onnx {
namespace {

Items empty_sequence(Builder& /*b*/, const Call& node) { return {Sequence(node.dtype("dtype", DType::kF32), {})}; }

Items construct(Builder& /*b*/, const Call& node) { return {Sequence(node.input(0).dtype(), node.inputs())}; }

Value length(Builder& b, const Call& node) { return b.dim(node.sequence(0).length()); }

Items element_at(Builder& b, const Call& node) { return {node.sequence(0).at(b, node.input(1))}; }

Items insert(Builder& b, const Call& node) {
  return {node.sequence(0).inserted(b, node.optional_input(2), node.input(1))};
}

Items erase(Builder& b, const Call& node) { return {node.sequence(0).erased(b, node.optional_input(1))}; }

Value concatenate_sequence(Builder& b, const Call& node) {
  Sequence sequence = node.sequence(0);
  if (!sequence.list() && !sequence.element_type().sizes) {  // All must have the same rank: the width of the table.
    const Values packed = sequence.pack(b);
    sequence = {{packed[0].dtype(), Ints(node.settle(packed[1].dim(1), kMostOpenRank), -1)}, packed[0], packed[1]};
  }
  return sequence.joined(b, node.integer("axis"), node.flag("new_axis"));
}

Items split_to_sequence(Builder& b, const Call& node) {
  constexpr int64_t kLongestList = 1024;
  const Value x = node.input(0);
  const int axis = node.axis(x.rank(), 0);
  const KeepDims keep = node.has_input(1) || node.flag("keepdims", true) ? KeepDims::kYes : KeepDims::kNo;
  Value lengths = node.has_input(1) ? as_i64(node.input(1)) : b.dim(1);
  std::vector<Dim> sizes;
  if (lengths.rank() == 0) {
    const Dim each = read_dim(b, lengths, {1, Interval::kHighest});
    b.require_at_most(1, each, "a part needs a length of at least {}, but has {}");
    const Dim count = ceil_div(x.dim(axis), each);
    if (count.constant().value_or(kLongestList) >= kLongestList) {
      const Value rest = b.dim(x.dim(axis)) - b.arange(count) * b.dim(each);
      lengths = count * each == x.dim(axis) ? b.broadcast(b.dim(each), {count}) : b.min(rest, b.dim(each));
      return {Sequence::split(b, x, axis, lengths, keep)};
    }
    for (int64_t i = 0; i < count.value(); ++i) sizes.push_back(min(x.dim(axis) - each * i, each));
  } else if (lengths.dim(0).constant().value_or(kLongestList) < kLongestList) {
    sizes = read_dims(b, lengths, kAnySize, kLongestList);
  } else {
    return {Sequence::split(b, x, axis, flatten(lengths), keep)};
  }
  Values parts = split_by_sizes(b, x, axis, sizes);
  for (Value& part : parts) part = keep == KeepDims::kYes ? part : b.squeeze(part, {axis});
  return {Sequence(x.dtype(), parts)};
}

Items map_sequence(Builder& outer, const Call& node) {
  const GraphDef& body = node.graph("body");
  Items results;
  for (const PortDef& output : body.outputs) {
    results.emplace_back(Sequence(find_dtype(output.type.element_code).value_or(DType::kF32), {}));
  }
  const auto build_trip = [&](Builder& b, Value number, Items sequences) {
    Items inputs;
    for (int i = 0; i < node.input_count(); ++i) {
      inputs.push_back(node.item(i).sequence ? node.sequence(i).at(b, number) : node.item(i));
    }
    const Items outputs = node.import_graph(b, body, inputs);
    for (int i = 0; i < count_of(outputs); ++i) sequences[i] = sequences[i].sequence->inserted(b, {}, outputs[i]);
    return Trip{sequences};
  };
  return build_loop(outer, {outer.dim(node.sequence(0).length())}, results, build_trip).states;
}

Item placeholder(Builder& b, const TypeDef& type) {
  if (type.is_sequence) return Sequence(dtype_of(type.element_code), {});
  return b.full(Shape(type.shape ? type.shape->size() : 0, 0), 0, dtype_of(type.element_code));
}

Items make_optional(Builder& b, const Call& node) {
  Item item = node.has_input(0) ? node.item(0) : placeholder(b, node.type("type"));
  item.present = b.scalar(node.has_input(0) ? 1 : 0, DType::kBool);
  return {item};
}

Value has_element(Builder& b, const Call& node) {
  if (node.has_input(0) && node.item(0).present) return node.item(0).present;
  return b.scalar(node.has_input(0) ? 1 : 0, DType::kBool);
}

Items get_element(Builder& b, const Call& node) {
  Item item = node.item(0);
  const Value present = std::exchange(item.present, {});
  return present ? require_condition(b, present, true, "the optional holds nothing", {item}) : Items{item};
}

}  // namespace

Operators sequence_operators() {
  return {
      {"ConcatFromSequence", concatenate_sequence},
      {"Optional", make_optional},
      {"OptionalGetElement", get_element},
      {"OptionalHasElement", has_element},
      {"SequenceAt", element_at},
      {"SequenceConstruct", construct},
      {"SequenceEmpty", empty_sequence},
      {"SequenceErase", erase},
      {"SequenceInsert", insert},
      {"SequenceLength", length},
      {"SequenceMap", map_sequence},
      {"SplitToSequence", split_to_sequence},
  };
}

}  // namespace temper::onnx
