#include "backends/cuda/codegen/body.h"

#include <algorithm>

#include "backends/cuda/codegen/accuracy.h"
#include "loop/overflow_checks.h"

namespace temper::cuda {
namespace {

using Kind = loop::Instruction::Kind;

}  // namespace

std::optional<loop::Register> checked_for_infinity(const loop::Program& program, const loop::Instruction& check) {
  if (check.kind != Kind::kMap || check.op != ScalarOp::kCheckOverflow) return std::nullopt;
  loop::Register value = check.operands[0];
  for (const auto& [op, sign] : {std::pair{ScalarOp::kMin, 1}, {ScalarOp::kMax, -1}}) {
    const loop::Instruction& clamp = program.code[value];
    if (clamp.kind != Kind::kMap || clamp.op != op) return std::nullopt;
    const loop::Instruction& bound = program.code[clamp.operands[1]];
    if (bound.kind != Kind::kConstant || bound.float_value != sign * loop::kBeyondF16) return std::nullopt;
    value = clamp.operands[0];
  }
  return value;
}

bool is_direct_load(const loop::Instruction& instruction) {
  return instruction.kind == Kind::kLoad && instruction.operands.empty();
}

bool is_constant_load(const Problem& problem, const loop::Instruction& instruction) {
  return is_direct_load(instruction) && instruction.buffer < count_of(problem.constants) &&
         problem.constants[instruction.buffer].has_value();
}

Registers stored_registers(const std::vector<loop::Store>& stores) {
  Registers values;
  for (const loop::Store& store : stores) values.push_back(store.value);
  return values;
}

Body::Body(const Lanes& lanes, const IndexPrinter& index, Writer& out)
    : lanes_(&lanes),
      index_(&index),
      out_(&out),
      accuracies_(needed_accuracies(lanes.program())),
      is_defined_(lanes.program().code.size()) {}

Registers Body::missing(const Registers& roots) const {
  std::vector<bool> is_needed(is_defined_.size());
  for (const loop::Register root : roots) is_needed[root] = true;
  Registers result;
  for (loop::Register r = count_of(is_needed) - 1; r >= 0; --r) {
    if (!is_needed[r] || is_defined_[r]) continue;
    result.push_back(r);
    if (at(r).kind == Kind::kReduce) continue;
    for (const loop::Register operand : at(r).operands) is_needed[operand] = true;
  }
  std::reverse(result.begin(), result.end());
  return result;
}

void Body::compute(const Registers& roots) {
  for (const loop::Register r : missing(roots)) {
    const std::string declared = declaration(r, text("r{}", r));
    if (at(r).kind == Kind::kLoad) {
      compute_load(r);
    } else if (lanes_->varies(r)) {
      out_->line("{}; {}{} = {};", declared, for_all_lanes(), (*this)[r], expression(r));
    } else {
      out_->line("const {} = {};", declared, expression(r));
    }
    if (is_check(at(r)) && !is_checked_after_store(r)) print_check(r);
    define(r);
  }
}

// The store then need not wait for the check.
bool Body::is_checked_after_store(loop::Register value) const {
  return is_check(at(value)) && is_overflow_check(at(value).op) &&
         std::ranges::count(lanes_->program().stores, value, &loop::Store::value) > 0;
}

void Body::print_check(loop::Register check) {
  if (check == omitted_check_) return;
  const loop::Instruction& instruction = at(check);
  if (is_overflow_check(instruction.op)) {
    const std::string_view side = instruction.op == ScalarOp::kCheckOverflow           ? "kEither"
                                  : instruction.op == ScalarOp::kCheckPositiveOverflow ? "kPositive"
                                                                                       : "kNegative";
    const bool varies = lanes_->varies(check);
    if (checked_for_infinity(lanes_->program(), instruction))
      return out_->line("check_finite<{}>(status, {}, {}r{});", varies ? lanes_->width() : 1, instruction.int_value,
                        varies ? "" : "&", check);
    return out_->line("check_overflow<Overflow::{}, {}>(status, {}, {}r{});", side, varies ? lanes_->width() : 1,
                      instruction.int_value, varies ? "" : "&", check);
  }
  std::vector<std::string> operands;
  for (const loop::Register operand : instruction.operands) operands.push_back((*this)[operand]);
  out_->line("{}{}(status, {}, {});", for_its_lanes(check), info(instruction.op).name, instruction.int_value,
             join(operands, ", "));
}

std::string Body::declaration(loop::Register value, std::string_view name) const {
  return text("{} {}{}", wide_type(at(value).dtype), name, lanes_->varies(value) ? text("[{}]", lanes_->width()) : "");
}

std::string Body::operator[](loop::Register value) const {
  return text("r{}{}", value, lanes_->varies(value) ? "[lane]" : "");
}

std::string Body::for_all_lanes() const {
  return lanes_->width() > 1 ? text("FOR_EACH(lane, {}) ", lanes_->width()) : "";
}

std::string Body::for_its_lanes(loop::Register value) const { return lanes_->varies(value) ? for_all_lanes() : ""; }

std::string Body::expression(loop::Register value) const {
  const loop::Instruction& instruction = at(value);
  std::vector<std::string> operands;
  for (const loop::Register operand : instruction.operands) operands.push_back((*this)[operand]);
  const DType from = operands.empty() ? instruction.dtype : at(instruction.operands.back()).dtype;
  switch (instruction.kind) {
    case Kind::kConstant:
      return is_float(from) ? float_literal(from, instruction.float_value)
                            : typed_integer_literal(from, instruction.int_value);
    case Kind::kIndex:
      return (*index_)(instruction.index);
    case Kind::kInRange:
      return index_->all_hold(instruction.guards);
    case Kind::kAccumulator:
      if (instruction.buffer > 0) return text("accumulators[{} + lane]", instruction.buffer * lanes_->width());
      return lanes_->varies(value) ? "accumulators[lane]" : "accumulators[0]";
    case Kind::kMap:
      if (is_check(instruction))
        return (*this)[checked_for_infinity(lanes_->program(), instruction).value_or(instruction.operands[0])];
      if (const std::optional<ByteRounding> byte = as_byte_rounding(lanes_->program(), value)) {
        return text("round_to_byte<{}>({}, {}, {}, {})", instruction.dtype, (*this)[byte->source], byte->zero_point,
                    byte->low, byte->high);
      }
      if (instruction.op == ScalarOp::kCast && from == DType::kU8 && instruction.dtype == DType::kF32 &&
          is_fetched_vector_of_bytes(instruction.operands[0])) {
        return text("byte_to_float({}, lane)", fetched_.at(instruction.operands[0]));
      }
      return map_expression(instruction.op, from, instruction.dtype, operands, accuracies_[value]);
    case Kind::kNarrow:
      return text("widen(narrow<{}>({}))", element_type(instruction.narrow), operands[0]);
    default:
      fail(Code::kInternal, "a kernel needs the result of a reduction before it is known");
  }
}

bool Body::is_fetched_vector_of_bytes(loop::Register value) const {
  return fetched_.contains(value) && lanes_->program().inputs[at(value).buffer].dtype == DType::kU8 &&
         lanes_->access(at(value)).kind == Access::Kind::kVector;
}

std::string Body::fetched_type(loop::Register load) const {
  const std::string_view element = element_type(lanes_->program().inputs[at(load).buffer].dtype);
  const Access::Kind kind = lanes_->access(at(load)).kind;
  if (kind == Access::Kind::kUniform) return std::string(element);
  return text("{}<{}, {}>", kind == Access::Kind::kVector ? "Packed" : "Pack", element, lanes_->width());
}

void Body::fetch(loop::Register load, const std::string& into) const {
  const loop::Instruction& instruction = at(load);
  const Access access = lanes_->access(instruction);
  std::string index = (*index_)(access.index);
  if (!instruction.operands.empty()) index += " + " + (*this)[instruction.operands[0]];
  std::string value = text("in{}[{}]", instruction.buffer, index);
  if (access.kind == Access::Kind::kVector) value = text("load_pack<{}>(&{})", lanes_->width(), value);

  const bool is_scattered = access.kind == Access::Kind::kScattered;
  const std::string target = is_scattered ? into + "[lane]" : into;
  const std::string loop = is_scattered ? for_all_lanes() : "";
  if (instruction.guards.empty()) {
    out_->line("{}{} = {};", loop, target, value);
  } else {
    out_->line("{} = {{}};", into);
    out_->line("{}if ({}) {} = {};", loop, index_->all_hold(instruction.guards), target, value);
  }
}

void Body::compute_load(loop::Register load) {
  const auto found = fetched_.find(load);
  const std::string fetched = found != fetched_.end() ? found->second : text("fetched{}", load);
  if (found == fetched_.end()) {
    out_->line("{} {};", fetched_type(load), fetched);
    fetch(load, fetched);
  }
  const std::string declared = declaration(load, text("r{}", load));
  if (lanes_->varies(load)) {
    out_->line("{}; unpack(r{}, {});", declared, load, fetched);
  } else {
    out_->line("const {} = widen({});", declared, fetched);
  }
}

void Body::store(const loop::Store& store, std::string_view place) {
  print_store(store, place);
  if (is_checked_after_store(store.value)) print_check(store.value);
}

void Body::print_store(const loop::Store& store, std::string_view place) {
  const Access access = lanes_->access(store);
  const std::string target =
      place.empty() ? text("out{}[{}]", store.buffer, (*index_)(access.index)) : std::string(place);
  if (access.kind != Access::Kind::kVector) {
    const bool by_lane = access.kind == Access::Kind::kScattered || lanes_->varies(store.value);
    out_->line("{}assign({}, {});", by_lane ? for_all_lanes() : "", target, (*this)[store.value]);
  } else if (const std::optional<loop::Register> unclamped = as_saturating_store(lanes_->program(), store);
             unclamped && is_defined_[*unclamped] && lanes_->varies(*unclamped)) {
    out_->line("store_pack(saturating(&{}), r{});", target, *unclamped);
  } else if (const std::optional<loop::Register> unrectified = before_relu(
                 lanes_->program(), store.value == omitted_check_ ? at(store.value).operands[0] : store.value);
             unrectified && is_defined_[*unrectified] && lanes_->varies(*unrectified) &&
             lanes_->program().outputs[store.buffer].dtype == DType::kF16) {
    out_->line("store_pack(rectified(&{}), r{});", target, *unrectified);
  } else if (const std::optional<CappedRelu> relu = as_capped_relu(lanes_->program(), store);
             relu && is_defined_[relu->operand] && lanes_->varies(relu->operand)) {
    out_->line("store_capped_relu(&{}, r{}, {});", target, relu->operand, float_literal(DType::kF32, relu->cap));
  } else if (lanes_->varies(store.value)) {
    out_->line("store_pack(&{}, r{});", target, store.value);
  } else {
    out_->line("{{ {} all[{}]; {}all[lane] = r{}; store_pack(&{}, all); }}", wide_type(at(store.value).dtype),
               lanes_->width(), for_all_lanes(), store.value, target);
  }
}

}  // namespace temper::cuda
