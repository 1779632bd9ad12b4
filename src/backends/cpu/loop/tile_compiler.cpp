// From a loop program to operations on tiles.
#include <algorithm>

#include "backends/cpu/loop/access.h"
#include "backends/cpu/loop/tile_memory.h"
#include "backends/cpu/loop/tile_program.h"
#include "backends/cpu/simd/row_folds.h"

namespace temper::cpu {
namespace {

using Instruction = loop::Instruction;
using OpKind = TileOp::Kind;

class TileCompiler {
 public:
  TileCompiler(const loop::Program& program, const Bindings& bindings, Tiling tiling, InstructionSet set)
      : program_(program), bindings_(bindings), set_(set), registers_(program.code.size(), kNoValue) {
    result_.tiling = std::move(tiling);
    result_.movement = &movement_kernels(set);
    for (const loop::Axis& axis : all_axes(program)) variables_.push_back(axis.variable);
  }

  TileProgram compile() && {
    for (const std::vector<loop::Register>& reductions : reduction_passes(program_)) reduce(reductions);
    store_all(false);
    store_all(true);
    assign_scratch_memory(result_);
    return std::move(result_);
  }

 private:
  const Tiling& tiling() const { return result_.tiling; }
  Spread spread_of(TileValueId value) const { return value == kNoValue ? Spread{} : result_.values[value].spread; }
  Spread whole_tile() const { return {tiling().rows > 1, tiling().columns > 1}; }
  Spread parallel_sides() const {
    return {whole_tile().rows && !tiling().is_reduced(tiling().row_axis),
            whole_tile().columns && !tiling().is_reduced(tiling().column_axis)};
  }
  Spread spread_of(const Address& address) const {
    return spread_of(address.extra) | Spread{whole_tile().rows && address.strides[tiling().row_axis] != 0,
                                             whole_tile().columns && address.strides[tiling().column_axis] != 0};
  }

  /// Adds an operation whose result varies wherever anything that it reads does.
  TileValueId emit(TileOp op, DType dtype) {
    for (const TileValueId operand : op.operands) op.spread = op.spread | spread_of(operand);
    for (const Address& guard : op.guards) op.spread = op.spread | spread_of(guard);
    if (op.address) op.spread = op.spread | spread_of(*op.address);
    op.result = count_of(result_.values);
    result_.values.push_back({op.spread, dtype_size_bytes(dtype)});
    return result_.ops.emplace_back(std::move(op)).result;
  }

  TileValueId map(MapFunction function, std::vector<TileValueId> operands, DType dtype) {
    return emit({.kind = OpKind::kMap, .operands = std::move(operands), .function = function}, dtype);
  }

  TileValueId cast(TileValueId value, DType from, DType to, Spread spread = {}) {
    const MapFunction function = find_cast(set_, from, to);
    return emit(
        {.kind = OpKind::kMap, .spread = spread, .operands = {value}, .function = function, .from = from, .to = to},
        to);
  }

  TileValueId convert(TileValueId value, DType from, DType to) { return from == to ? value : cast(value, from, to); }

  TileValueId constant(DType dtype, double float_value, int64_t int_value) {
    TileOp op{.kind = OpKind::kConstant};
    if (is_float(dtype)) {
      store_double(dtype, &op.constant_bits, 0, float_value);
    } else {
      store_int(dtype, &op.constant_bits, 0, int_value);
    }
    return emit(std::move(op), dtype);
  }

  TileValueId index_map(ScalarOp op, TileValueId a, TileValueId b) {
    if (a == kNoValue || b == kNoValue) return std::max(a, b);
    return map(find_map(set_, op, DType::kI64), {a, b}, DType::kI64);
  }

  TileValueId index_value(const Dim& dim) {
    for (const auto& [known, value] : indices_) {
      if (known == dim) return value;
    }
    TileValueId value = kNoValue;
    if (const Atom* atom = dim.as_atom(); atom != nullptr && atom->kind != Atom::Kind::kSymbol) {
      value = index_value(atom->operands[0]);
      for (const Dim& operand : std::span(atom->operands).subspan(1)) {
        value = map(find_index_map(atom->kind), {value, index_value(operand)}, DType::kI64);
      }
    } else {
      value = emit({.kind = OpKind::kIndex, .address = address_of(dim)}, DType::kI64);
    }
    return indices_.emplace_back(dim, value).second;
  }

  Address address_of(const Dim& symbolic) {
    const Dim dim = bindings_.empty() ? symbolic : symbolic.substitute(bindings_);
    Address address{dim.offset(), Ints(variables_.size())};
    std::vector<TileValueId> irregular;
    for (const Term& term : dim.terms()) {
      if (term.factors.size() == 1 && term.factors[0]->kind == Atom::Kind::kSymbol) {
        address.strides[axis_named(term.factors[0]->name)] += term.coefficient;
        continue;
      }
      TileValueId product = term.coefficient == 1 ? kNoValue : constant(DType::kI64, 0, term.coefficient);
      for (const AtomRef& atom : term.factors) {
        product = index_map(ScalarOp::kMul, product, index_value(Dim::from_atom(atom)));
      }
      irregular.push_back(product);
    }
    require_no_overflow(address.offset, address.strides, tiling().extents);
    // Adding the terms that vary along the fewest sides first keeps the intermediate values small for longer.
    std::stable_sort(irregular.begin(), irregular.end(), [&](TileValueId a, TileValueId b) {
      return std::pair(spread_of(a).columns, spread_of(a).rows) < std::pair(spread_of(b).columns, spread_of(b).rows);
    });
    for (const TileValueId term : irregular) address.extra = index_map(ScalarOp::kAdd, address.extra, term);
    return address;
  }

  int axis_named(const std::string& name) const {
    for (int axis = 0; axis < count_of(variables_); ++axis) {
      const Atom* symbol = variables_[axis].as_symbol();
      if (symbol != nullptr && symbol->name == name) return axis;
    }
    fail(Code::kInternal, "a loop program uses {}, which has no value", name);
  }

  std::vector<Address> guards_of(const Instruction& instruction) {
    std::vector<Address> guards;
    for (const Dim& guard : instruction.guards) guards.push_back(address_of(guard));
    return guards;
  }

  /// In the buffer's own type.
  TileValueId load(const Instruction& instruction) {
    Address address = address_of(instruction.index);
    for (const loop::Register offset : instruction.operands) {
      address.extra = index_map(ScalarOp::kAdd, address.extra, registers_[offset]);
    }
    const DType stored = program_.inputs[instruction.buffer].dtype;
    TileOp op{
        .kind = OpKind::kLoad, .buffer = instruction.buffer, .address = address, .guards = guards_of(instruction)};
    if (address.extra != kNoValue)
      op.buffer_count = program_.inputs[instruction.buffer].span_elements.substitute(bindings_).constant().value_or(0);
    return emit(std::move(op), stored);
  }

  TileValueId check(const Instruction& instruction, std::vector<TileValueId> operands) {
    Spread spread;
    for (const TileValueId operand : operands) spread = spread | spread_of(operand);
    result_.ops.push_back({.kind = OpKind::kCheck,
                           .spread = spread,
                           .operands = std::move(operands),
                           .check = instruction.op,
                           .check_number = static_cast<int>(instruction.int_value)});
    return result_.ops.back().operands[0];
  }

  TileValueId apply(const Instruction& instruction) {
    std::vector<TileValueId> operands;
    for (const loop::Register operand : instruction.operands) operands.push_back(registers_[operand]);
    const DType dtype = program_.code[instruction.operands.back()].dtype;
    if (instruction.kind == Instruction::Kind::kNarrow) {
      return cast(cast(operands[0], dtype, instruction.narrow), instruction.narrow, instruction.dtype);
    }
    if (is_check(instruction)) return check(instruction, std::move(operands));
    if (instruction.op == ScalarOp::kCast) return convert(operands[0], dtype, instruction.dtype);
    if (instruction.op == ScalarOp::kBitcast) return operands[0];
    const OpKind kind = instruction.op == ScalarOp::kSelect ? OpKind::kSelect : OpKind::kMap;
    return emit({.kind = kind, .operands = std::move(operands), .function = find_map(set_, instruction.op, dtype)},
                instruction.dtype);
  }

  TileValueId translate(const Instruction& instruction) {
    switch (instruction.kind) {
      case Instruction::Kind::kConstant:
        return constant(instruction.dtype, instruction.float_value, instruction.int_value);
      case Instruction::Kind::kIndex:
        return index_value(instruction.index);
      case Instruction::Kind::kInRange:
        return emit({.kind = OpKind::kInRange, .guards = guards_of(instruction)}, DType::kBool);
      case Instruction::Kind::kLoad:
        return convert(load(instruction), program_.inputs[instruction.buffer].dtype, instruction.dtype);
      case Instruction::Kind::kAccumulator:
        return emit({.kind = OpKind::kAccumulator, .spread = whole_tile()}, instruction.dtype);
      default:
        return apply(instruction);
    }
  }

  /// Translates what the targets need and is missing, apart from inner values unless `inner`.
  void compute(const std::vector<loop::Register>& targets, bool inner) {
    std::vector<bool> is_needed(program_.code.size());
    for (const loop::Register target : targets) is_needed[target] = true;
    for (int i = count_of(is_needed) - 1; i >= 0; --i) {
      is_needed[i] = is_needed[i] && registers_[i] == kNoValue;
      if (!is_needed[i]) continue;
      for (const loop::Register operand : program_.code[i].operands) is_needed[operand] = true;
    }
    for (int i = 0; i < count_of(is_needed); ++i) {
      if (is_needed[i] && (inner || !program_.code[i].is_inner)) registers_[i] = translate(program_.code[i]);
    }
  }

  /// Has `consume` use the targets for each tile of the reduced axes. If there is just one, their values are kept.
  template <class Consume>
  void pass(const std::vector<loop::Register>& targets, const Consume& consume) {
    if (tiling().reduced_tiles() == 0) return;
    if (tiling().reduced_tiles() == 1) {
      compute(targets, true);
      return consume();
    }
    compute(targets, false);
    const auto outside = std::pair(registers_, indices_);
    result_.ops.push_back({.kind = OpKind::kBeginPass});
    compute(targets, true);
    consume();
    result_.ops.push_back({.kind = OpKind::kEndPass});
    std::tie(registers_, indices_) = outside;
  }

  TileValueId identity(const Instruction& reduction) {
    const Tensor value = identity_of(reduction.combine, reduction.dtype);
    return constant(reduction.dtype, load_as_double(value.dtype(), value.data(), 0),
                    load_as_int(value.dtype(), value.data(), 0));
  }

  /// The operand of a reduction with the tile's columns combined, if those are reduced.
  TileValueId fold_columns(const Instruction& reduction) {
    const TileValueId operand = registers_[reduction.operands[0]];
    if (whole_tile().columns == parallel_sides().columns) return operand;
    const MapFunction function = find_fold(set_, scalar_op(reduction.combine), reduction.dtype);
    const TileValueId folded =
        emit({.kind = OpKind::kFold, .operands = {operand}, .function = function}, reduction.dtype);
    result_.values[folded].spread.columns = false;
    result_.ops.back().spread.columns = true;
    return folded;
  }

  void reduce(const std::vector<loop::Register>& reductions) {
    const bool folding_suffices = tiling().reduced_tiles() == 1 && whole_tile().rows == parallel_sides().rows;
    std::vector<loop::Register> operands;
    for (const loop::Register index : reductions) {
      const Instruction& reduction = program_.code[index];
      operands.push_back(reduction.operands[0]);
      if (!folding_suffices)
        registers_[index] = cast(identity(reduction), reduction.dtype, reduction.dtype, parallel_sides());
    }
    pass(operands, [&] {
      for (const loop::Register index : reductions) {
        const Instruction& reduction = program_.code[index];
        const TileValueId folded = fold_columns(reduction);
        if (folding_suffices) {
          registers_[index] = folded;
          continue;
        }
        const ScalarOp combine = scalar_op(reduction.combine);
        const bool folds_rows = whole_tile().rows && !parallel_sides().rows && reduction.dtype == DType::kF32;
        result_.ops.push_back(
            {.kind = OpKind::kAccumulate,
             .spread = {whole_tile().rows, parallel_sides().columns},
             .result = registers_[index],
             .operands = {registers_[index], folded},
             .function = folds_rows ? row_fold_kernel(set_, combine) : find_map(set_, combine, reduction.dtype)});
      }
    });
  }

  /// Whether the operation that was just added gives `value`, and could as well write it to `address`.
  bool can_redirect(TileValueId value, const Address& address, Spread spread) const {
    const TileOp& last = result_.ops.back();
    return last.kind == OpKind::kMap && last.result == value && !last.address && last.spread == spread &&
           spread.columns && address.extra == kNoValue && address.strides[tiling().column_axis] == 1;
  }

  /// In the output's type. Narrow floats that are only moved are not widened on the way.
  TileValueId value_to_store(const loop::Store& store) {
    const Instruction& source = program_.code[store.value];
    const DType stored = program_.outputs[store.buffer].dtype;
    if (source.kind == Instruction::Kind::kLoad && registers_[store.value] == kNoValue && source.dtype != stored &&
        program_.inputs[source.buffer].dtype == stored) {
      compute({source.operands.begin(), source.operands.end()}, true);
      return load(source);
    }
    compute({store.value}, true);
    return convert(registers_[store.value], source.dtype, stored);
  }

  void store(const loop::Store& store) {
    const TileValueId value = value_to_store(store);
    const Address address = address_of(store.index);
    const Spread spread = store.is_inner ? whole_tile() : parallel_sides();
    if (!can_redirect(value, address, spread))
      result_.ops.push_back({.kind = OpKind::kStore, .spread = spread, .operands = {value}});
    result_.ops.back().buffer = store.buffer;
    result_.ops.back().address = address;
  }

  void store_all(bool inner) {
    std::vector<loop::Register> values;
    for (const loop::Store& each : program_.stores) {
      if (each.is_inner == inner) values.push_back(each.value);
    }
    const auto store_each = [&] {
      for (const loop::Store& each : program_.stores)
        if (each.is_inner == inner) store(each);
    };
    if (inner && !values.empty()) return pass(values, store_each);
    store_each();
  }

  const loop::Program& program_;
  const Bindings& bindings_;
  InstructionSet set_;
  std::vector<Dim> variables_;
  std::vector<TileValueId> registers_;
  std::vector<std::pair<Dim, TileValueId>> indices_;
  TileProgram result_;
};

}  // namespace

TileProgram TileProgram::compile(const loop::Program& program, const Bindings& bindings, Tiling tiling,
                                 InstructionSet set) {
  return TileCompiler(program, bindings, std::move(tiling), set).compile();
}

}  // namespace temper::cpu
