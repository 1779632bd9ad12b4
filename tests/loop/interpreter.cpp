#include "loop/interpreter.h"

#include <algorithm>
#include <cstring>

#include "ir/reference/scalar.h"
#include "support/tensors.h"

namespace temper::testing {
namespace {

using loop::Instruction;
using Kind = Instruction::Kind;

struct Number {
  double real = 0;
  int64_t whole = 0;
};

Number read(DType dtype, const void* data, int64_t index) {
  return is_float(dtype) ? Number{load_as_double(dtype, data, index)} : Number{0, load_as_int(dtype, data, index)};
}

void write(Number value, DType from, DType to, void* data, int64_t index) {
  if (is_float(from)) {
    store_double(to, data, index, value.real);
  } else if (from == DType::kU64 && is_float(to)) {
    store_double(to, data, index, static_cast<double>(static_cast<std::uint64_t>(value.whole)));
  } else {
    store_int(to, data, index, value.whole);
  }
}

Number convert(Number value, DType from, DType to, DType read_as) {
  int64_t bits = 0;
  write(value, from, to, &bits, 0);
  return read(read_as, &bits, 0);
}

Number apply(ScalarOp op, DType dtype, Number x, Number y) {
  if (!is_float(dtype)) return convert({0, reference::apply(op, dtype, x.whole, y.whole)}, dtype, dtype, dtype);
  const double result = reference::apply(op, dtype, x.real, y.real);
  return is_comparison(op) ? Number{0, static_cast<int64_t>(result)} : convert({result}, dtype, dtype, dtype);
}

class Interpreter {
 public:
  Interpreter(const loop::Program& program, const Tensors& inputs, Bindings bindings, const Tensor& product)
      : program_(program),
        inputs_(inputs),
        bindings_(std::move(bindings)),
        product_(product),
        registers_(program.code.size()) {}

  ProgramRun run() {
    for (int input = 0; input < count_of(program_.inputs); ++input) {
      TEMPER_CHECK(program_.inputs[input].span_elements.evaluate(bindings_) == inputs_.at(input).element_count());
    }
    for (const loop::Buffer& buffer : program_.outputs) {
      run_.outputs.push_back(Tensor::zeros(buffer.dtype, {buffer.span_elements.evaluate(bindings_)}));
      is_stored_.emplace_back(run_.outputs.back().element_count());
    }
    run_.stored.resize(program_.outputs.size());
    for_each_point(program_.parallel, 0, [&] {
      run_point();
      ++point_;
    });
    return run_;
  }

 private:
  // A variable only has a value inside its loop, so code that is wrongly outside throws.
  void for_each_point(const std::vector<loop::Axis>& axes, int axis, const std::function<void()>& body) {
    if (axis == count_of(axes)) return body();
    const std::string& name = axes[axis].variable.as_symbol()->name;
    const int64_t extent = axes[axis].extent.evaluate(bindings_);
    for (int64_t at = 0; at < extent; ++at) {
      bindings_[name] = at;
      for_each_point(axes, axis + 1, body);
    }
    bindings_.erase(name);
  }

  void run_point() {
    for (int at = 0; at < count_of(program_.code); ++at) {
      const Instruction& instruction = program_.code[at];
      if (!instruction.is_inner) registers_[at] = instruction.kind == Kind::kReduce ? reduce(at) : compute(instruction);
    }
    store(false);
    if (std::none_of(program_.stores.begin(), program_.stores.end(), [](const auto& s) { return s.is_inner; })) return;
    for_each_point(program_.reduced, 0, [&] {
      run_inner_code(count_of(program_.code));
      store(true);
    });
  }

  void run_inner_code(int end) {
    for (int at = 0; at < end; ++at) {
      if (program_.code[at].is_inner) registers_[at] = compute(program_.code[at]);
    }
  }

  Number reduce(int at) {
    const Instruction& instruction = program_.code[at];
    const DType dtype = is_float(instruction.dtype) ? DType::kF64 : instruction.dtype;
    Number total = read(dtype, identity_of(instruction.combine, dtype).data(), 0);
    for_each_point(program_.reduced, 0, [&] {
      run_inner_code(at);
      total = apply(scalar_op(instruction.combine), dtype, total, registers_[instruction.operands[0]]);
    });
    return convert(total, dtype, instruction.dtype, instruction.dtype);
  }

  bool guards_hold(const Instruction& instruction) const {
    return std::all_of(instruction.guards.begin(), instruction.guards.end(),
                       [&](const Dim& guard) { return guard.evaluate(bindings_) >= 0; });
  }

  Number compute(const Instruction& instruction) {
    TEMPER_CHECK(!is_narrow_float(instruction.dtype) &&
                 (instruction.dtype == DType::kBool || bit_width(instruction.dtype) >= 8));
    switch (instruction.kind) {
      case Kind::kConstant:
        return {instruction.float_value, instruction.int_value};
      case Kind::kIndex:
        return {0, instruction.index.evaluate(bindings_)};
      case Kind::kInRange:
        return {0, guards_hold(instruction) ? 1 : 0};
      case Kind::kLoad:
        return guards_hold(instruction) ? load(instruction) : Number{};
      case Kind::kAccumulator:
        TEMPER_CHECK(point_ < product_.element_count());
        return read(product_.dtype(), product_.data(), point_);
      case Kind::kNarrow:
        return convert(registers_[instruction.operands[0]], instruction.dtype, instruction.narrow, instruction.narrow);
      default:
        return map(instruction);
    }
  }

  Number load(const Instruction& instruction) const {
    const int64_t extra = instruction.operands.empty() ? 0 : registers_[instruction.operands[0]].whole;
    const int64_t index = instruction.index.evaluate(bindings_) + extra;
    const Tensor& input = inputs_[instruction.buffer];
    if (index < 0 || index >= input.element_count()) {
      fail(Code::kInternal, "load of element {} of {} in input {}", index, input.element_count(), instruction.buffer);
    }
    return read(program_.inputs[instruction.buffer].dtype, input.data(), index);
  }

  Number map(const Instruction& instruction) const {
    const std::vector<loop::Register>& operands = instruction.operands;
    const Number first = registers_[operands.front()];
    const DType from = program_.code[operands.back()].dtype;
    if (instruction.op == ScalarOp::kCast) return convert(first, from, instruction.dtype, instruction.dtype);
    if (instruction.op == ScalarOp::kBitcast) return convert(first, from, from, instruction.dtype);
    TEMPER_CHECK(operands.size() == 1 || program_.code[operands[operands.size() - 2]].dtype == from);
    if (instruction.op == ScalarOp::kSelect) return registers_[operands[first.whole != 0 ? 1 : 2]];
    return apply(instruction.op, from, first, registers_[operands.back()]);
  }

  void store(bool is_inner) {
    for (const loop::Store& store : program_.stores) {
      if (store.is_inner != is_inner) continue;
      TEMPER_CHECK(is_inner || !program_.code[store.value].is_inner);
      const int64_t index = store.index.evaluate(bindings_);
      const Tensor& output = run_.outputs[store.buffer];
      if (index < 0 || index >= output.element_count() || is_stored_[store.buffer][index]) {
        fail(Code::kInternal, "store to element {} of {} in output {}", index, output.element_count(), store.buffer);
      }
      is_stored_[store.buffer][index] = true;
      ++run_.stored[store.buffer];
      write(registers_[store.value], program_.code[store.value].dtype, output.dtype(), output.data(), index);
    }
  }

  const loop::Program& program_;
  const Tensors& inputs_;
  Bindings bindings_;
  const Tensor& product_;
  std::vector<Number> registers_;
  std::vector<std::vector<bool>> is_stored_;
  ProgramRun run_;
  int64_t point_ = 0;
};

}  // namespace

ProgramRun interpret(const loop::Program& program, const Tensors& inputs, const Bindings& bindings,
                     const Tensor& product) {
  return Interpreter(program, inputs, bindings, product).run();
}

}  // namespace temper::testing
