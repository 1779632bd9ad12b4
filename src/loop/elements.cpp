#include "loop/elements.h"

#include <algorithm>
#include <set>

namespace temper::loop {
namespace {

/// Operands come before their users.
bool is_computed_from(const Program& program, Register value, Register source) {
  std::set<Register> pending = {value};
  while (!pending.empty() && *pending.rbegin() > source) {
    const auto& operands = program.code[pending.extract(std::prev(pending.end())).value()].operands;
    pending.insert(operands.begin(), operands.end());
  }
  return pending.contains(source);
}

}  // namespace

void add_range_guards(const std::vector<Dim>& coordinates, const Shape& shape, Guards& guards) {
  for (int axis = 0; axis < count_of(shape); ++axis) {
    for (Dim guard : {coordinates[axis], shape[axis] - 1 - coordinates[axis]}) {
      if (!provably(less_equal(0, guard))) guards.push_back(std::move(guard));
    }
  }
}

bool Elements::Request::operator<(const Request& other) const {
  if (value != other.value) return value < other.value;
  return compare_forms(offset_and_guards, other.offset_and_guards) < 0;
}

Elements::Elements(const Graph& body, ProgramWriter& writer) : body_(body), writer_(writer) {
  for (int input = 0; input < count_of(body.inputs); ++input) buffers_.emplace(body.inputs[input].value, input);
}

Register Elements::at(ValueId value, const Position& position, const Guards& guards) {
  Request request{value, guards};
  request.offset_and_guards.push_back(position.offset);
  if (const auto found = known_.find(request); found != known_.end()) return found->second;
  const Register result = compute(value, position, guards);
  known_.emplace(std::move(request), result);
  return result;
}

Register Elements::compute(ValueId value, const Position& position, const Guards& guards) {
  const TensorType& type = body_.type(value);
  if (is_known_empty(type.shape)) return writer_.zero(type.dtype);
  const Node* node = body_.producer(value);
  if (node == nullptr) return load(value, position.offset, guards);

  const Op& op = node->op;
  if (op.is<Map>()) {
    std::vector<Register> operands;
    operands.reserve(node->inputs.size());
    for (int i = 0; i < count_of(node->inputs); ++i) operands.push_back(operand_at(*node, i, position, guards));
    return apply(*node, std::move(operands), guards);
  }
  if (const auto* constant = op.as<Constant>()) {
    TEMPER_CHECK(constant->value.element_count() == 1);
    return writer_.constant(constant->value);
  }
  if (const auto* dims = op.as<Dims>()) return of_dims(*dims, position.offset);
  if (const auto* iota = op.as<Iota>()) return evaluate(position.coordinates[iota->axis]);
  if (op.is<Concat>()) return of_concat(*node, position, guards);
  if (op.is<Gather>()) return of_gather(*node, position, guards);

  const Shape& from = body_.type(node->inputs.at(0)).shape;
  if (op.is<Reshape>()) return at(node->inputs[0], reshaped(position, type.shape, from), guards);
  const std::optional<Reindex> reindex = as_reindex(op, from);
  TEMPER_CHECK(reindex.has_value());
  return of_reindex(*node, *reindex, position, guards);
}

Register Elements::operand_at(const Node& node, int operand, const Position& position, const Guards& guards) {
  const ValueId value = node.inputs[operand];
  return at(value, unbroadcast(position, body_.type(node.outputs[0]).shape, body_.type(value).shape), guards);
}

Register Elements::apply(const Node& node, std::vector<Register> operands, const Guards& guards) {
  const Map& map = *node.op.as<Map>();
  if (is_check(map.op)) return check(node, std::move(operands), guards);
  if (map.op == ScalarOp::kCast) return writer_.cast(operands[0], map.to);
  if (map.op == ScalarOp::kBitcast) return writer_.bitcast(operands[0], map.to);
  return wrapped(writer_.map(map.op, std::move(operands)), body_.type(node.outputs[0]).dtype);
}

Register Elements::check(const Node& node, std::vector<Register> operands, const Guards& guards) {
  const ScalarOp op = node.op.as<Map>()->op;
  // An overflow can be told from an existing infinity only before the value is rounded.
  const bool is_rounded =
      is_overflow_check(op) && writer_.program().code[operands[0]].kind == Instruction::Kind::kNarrow;
  if (is_rounded) operands[0] = writer_.program().code[operands[0]].operands[0];
  // Where a guard fails the operand may be anything, so one that passes takes its place.
  const Register passing = op == ScalarOp::kCheckIndex     ? operands[1]
                           : op == ScalarOp::kCheckDivisor ? writer_.integer(1)
                                                           : writer_.zero(DType::kF32);
  operands[0] = writer_.map(ScalarOp::kSelect, {all_hold(guards), operands[0], passing});
  const DType dtype = writer_.dtype(operands[0]);
  const Register result = writer_.add({.kind = Instruction::Kind::kMap,
                                       .dtype = dtype,
                                       .operands = std::move(operands),
                                       .op = op,
                                       .int_value = body_.values[node.outputs[0]].producer});
  return is_rounded ? writer_.cast(result, DType::kF16) : result;
}

Register Elements::wrapped(Register value, DType dtype) {
  return is_integer(dtype) ? writer_.cast(value, dtype) : value;
}

Register Elements::load(ValueId value, const Dim& offset, const Guards& guards) {
  const int buffer = buffers_.at(value);
  const Dim& span = writer_.program().inputs[buffer].span_elements;
  const Dim known = without_gathered_terms(offset);
  std::optional<Register> extra;
  if (known != offset) extra = evaluate(offset - known);
  const bool is_safe = guards.empty() || (!extra && provably(less_equal(0, offset)) && provably(less(offset, span)));
  if (is_safe) return writer_.load(buffer, known, {}, extra);

  // A load inside the reduced loops knows that they are not empty.
  const std::vector<Axis>& reduced = writer_.program().reduced;
  const bool is_inner = varies_along(known, reduced);
  const auto is_implied = [&](const Dim& guard) {
    return is_inner &&
           std::any_of(reduced.begin(), reduced.end(), [&](const Axis& a) { return a.extent == guard + 1; });
  };
  Guards plain;
  Guards from_data;
  for (const Dim& guard : guards) {
    if (!is_implied(guard)) (is_gathered(guard) ? from_data : plain).push_back(guard);
  }
  if (from_data.empty()) return writer_.load(buffer, known, std::move(plain), extra);

  // Guards cannot depend on data, so where a data-dependent condition fails, the load reads the first element instead.
  plain.push_back(span - 1);
  const Register index = writer_.map(ScalarOp::kSelect, {all_hold(guards), evaluate(offset), writer_.integer(0)});
  return writer_.load(buffer, 0, std::move(plain), index);
}

Register Elements::of_dims(const Dims& dims, const Dim& offset) {
  Register result = evaluate(dims.values.front());
  for (int at = 1; at < count_of(dims.values); ++at) {
    if (dims.values[at] == dims.values[at - 1]) continue;
    result = writer_.map(ScalarOp::kSelect, {all_hold({offset - at}), evaluate(dims.values[at]), result});
  }
  return writer_.cast(result, dims.dtype);
}

Register Elements::padded(ValueId value, const Position& position, const Guards& inside, Register fill, Guards guards) {
  if (is_known_empty(body_.type(value).shape)) return fill;
  guards.insert(guards.end(), inside.begin(), inside.end());
  return writer_.map(ScalarOp::kSelect, {all_hold(inside), at(value, position, guards), fill});
}

Register Elements::of_reindex(const Node& node, const Reindex& reindex, const Position& position,
                              const Guards& guards) {
  const Shape& shape = body_.type(node.inputs[0]).shape;
  const Position source = position_in(shape, reindex.index_at(position.coordinates));
  if (node.inputs.size() == 1) return at(node.inputs[0], source, guards);

  Guards inside;
  add_range_guards(source.coordinates, shape, inside);
  const Shape& fill_shape = body_.type(node.inputs[1]).shape;
  const Register fill = at(node.inputs[1], {std::vector<Dim>(fill_shape.size()), 0}, guards);
  return padded(node.inputs[0], source, inside, fill, guards);
}

Register Elements::of_concat(const Node& node, const Position& position, const Guards& guards) {
  const int axis = node.op.as<Concat>()->axis;
  std::vector<ValueId> parts = node.inputs;
  std::erase_if(parts, [&](ValueId part) { return body_.type(part).dim(axis) == 0; });

  std::optional<Register> result;
  std::vector<Dim> coordinates = position.coordinates;
  for (int number = 0; number < count_of(parts); ++number) {
    const Shape& shape = body_.type(parts[number]).shape;
    Guards inside = guards;
    if (number > 0) inside.push_back(coordinates[axis]);
    if (number + 1 < count_of(parts)) inside.push_back(shape[axis] - 1 - coordinates[axis]);
    const Register part = at(parts[number], position_in(shape, coordinates), inside);
    result = result ? writer_.map(ScalarOp::kSelect, {all_hold({coordinates[axis]}), part, *result}) : part;
    coordinates[axis] += -shape[axis];
  }
  return result ? *result : writer_.zero(body_.type(node.outputs[0]).dtype);
}

Register Elements::of_gather(const Node& node, const Position& position, const Guards& guards) {
  const TensorType& data = body_.type(node.inputs[0]);
  const Register zero = writer_.zero(data.dtype);
  if (is_known_empty(data.shape)) return zero;

  std::vector<Dim> coordinates;
  std::vector<Register> indices;
  Guards not_empty;
  for (const int from : node.op.as<Gather>()->from) {
    const Dim& size = data.dim(count_of(coordinates));
    if (from != kIndexed) {
      coordinates.push_back(position.coordinates[from]);
      continue;
    }
    indices.push_back(operand_at(node, 1 + count_of(indices), position, guards));
    coordinates.push_back(gathered_coordinate(indices.back(), size));
    if (!provably(less(0, size))) not_empty.push_back(size - 1);
  }
  Register element = padded(node.inputs[0], position_in(data.shape, std::move(coordinates)), not_empty, zero, guards);
  if (!has_checks(writer_.program())) return element;
  // Data that is the same all along an axis does not use the index, whose check runs only if something does.
  for (const Register index : indices) {
    if (is_computed_from(writer_.program(), element, index)) continue;
    const Register never = writer_.map(ScalarOp::kLess, {writer_.cast(index, DType::kI64), writer_.integer(INT64_MIN)});
    element = writer_.map(ScalarOp::kSelect, {never, writer_.cast(index, writer_.dtype(element)), element});
  }
  return element;
}

Dim Elements::gathered_coordinate(Register index, const Dim& size) {
  if (size == 1 && !has_checks(writer_.program())) return 0;  // A check runs only if its result is used.
  const Register at_most = writer_.map(ScalarOp::kMin, {writer_.cast(index, DType::kI64), evaluate(size - 1)});
  const Register clamped = writer_.map(ScalarOp::kMax, {at_most, writer_.integer(0)});
  const std::string name = text("@g{}", clamped);
  gathered_.emplace(name, clamped);
  // An index's extent would let the simplifier take the size to be positive, which here it need not be.
  return provably(less(0, size)) ? Dim::index(name, size) : Dim::symbol(name);
}

bool Elements::is_gathered(const Dim& dim) const {
  bool found = false;
  if (!gathered_.empty()) dim.for_each_symbol([&](const Atom& symbol) { found |= gathered_.contains(symbol.name); });
  return found;
}

Dim Elements::without_gathered_terms(const Dim& dim) const {
  if (!is_gathered(dim)) return dim;
  std::vector<Term> terms;
  for (const Term& term : dim.terms()) {
    if (!is_gathered(Dim::from_terms({term}, 0))) terms.push_back(term);
  }
  return Dim::from_terms(std::move(terms), dim.offset());
}

Register Elements::evaluate(const Dim& dim) {
  const Dim known = without_gathered_terms(dim);
  const Dim from_data = dim - known;
  std::optional<Register> sum;
  if (known != 0 || from_data == 0) sum = writer_.index(known);
  for (const Term& term : from_data.terms()) {
    Dim scale = term.coefficient;
    std::optional<Register> product;
    for (const AtomRef& factor : term.factors) {
      if (!is_gathered(Dim::from_atom(factor))) {
        scale *= Dim::from_atom(factor);
      } else {
        product = product ? writer_.map(ScalarOp::kMul, {*product, evaluate(*factor)}) : evaluate(*factor);
      }
    }
    if (scale != 1) product = writer_.map(ScalarOp::kMul, {product.value(), writer_.index(scale)});
    sum = sum ? writer_.map(ScalarOp::kAdd, {*sum, product.value()}) : product;
  }
  return sum.value();
}

Register Elements::evaluate(const Atom& atom) {
  if (atom.kind == Atom::Kind::kSymbol) return gathered_.at(atom.name);
  TEMPER_CHECK(atom.kind != Atom::Kind::kBroadcast);
  const Register a = evaluate(atom.operands[0]);
  const Register b = evaluate(atom.operands[1]);
  if (atom.kind == Atom::Kind::kMin) return writer_.map(ScalarOp::kMin, {a, b});
  if (atom.kind == Atom::Kind::kMax) return writer_.map(ScalarOp::kMax, {a, b});

  Register quotient = writer_.map(ScalarOp::kDiv, {a, b});
  if (atom.operands[0].bounds().min < 0 || atom.operands[1].bounds().min < 0) {
    // Division rounds towards zero, which is one too high where the remainder and the divisor differ in sign.
    const Register signs = writer_.map(
        ScalarOp::kMul,
        {writer_.map(ScalarOp::kSign, {writer_.map(ScalarOp::kRem, {a, b})}), writer_.map(ScalarOp::kSign, {b})});
    quotient = writer_.map(ScalarOp::kAdd, {quotient, writer_.map(ScalarOp::kMin, {signs, writer_.integer(0)})});
  }
  if (atom.kind == Atom::Kind::kFloorDiv) return quotient;
  return writer_.map(ScalarOp::kSub, {a, writer_.map(ScalarOp::kMul, {quotient, b})});
}

Register Elements::all_hold(const Guards& guards) {
  Guards plain = guards;
  std::erase_if(plain, [&](const Dim& guard) { return is_gathered(guard); });
  Register result = writer_.in_range(std::move(plain));
  for (const Dim& guard : guards) {
    if (!is_gathered(guard)) continue;
    const Register holds = writer_.map(ScalarOp::kLessEqual, {writer_.integer(0), evaluate(guard)});
    result = writer_.map(ScalarOp::kSelect, {result, holds, writer_.zero(DType::kBool)});
  }
  return result;
}

}  // namespace temper::loop
