#include "backends/cpu/gemm/operands.h"

#include <algorithm>
#include <map>
#include <utility>

#include "backends/cpu/simd/kernels.h"
#include "support/host_memory.h"
#include "support/weight_loans.h"

namespace temper::cpu {
namespace {

/// Copies input 0, seen through `from`, to output 0 as f32, seen through `to_strides`.
loop::Program copy_program(const BoundView& from, const Ints& to_strides) {
  using Kind = loop::Instruction::Kind;
  loop::Program program{.inputs = {{from.dtype}}, .outputs = {{DType::kF32}}};
  loop::Instruction load{
      .kind = Kind::kLoad, .dtype = is_float(from.dtype) ? DType::kF32 : from.dtype, .index = from.offset};
  loop::Store store{.value = 1};
  for (int axis = 0; axis < from.rank(); ++axis) {
    if (to_strides[axis] == 0) continue;
    const Dim variable = Dim::index(text("i{}", axis), from.shape[axis]);
    program.parallel.push_back({variable, from.shape[axis]});
    load.index += variable * from.strides[axis];
    store.index += variable * to_strides[axis];
  }
  program.code = {load, {.kind = Kind::kMap, .operands = {0}, .op = ScalarOp::kCast}};
  program.stores = {store};
  return program;
}

}  // namespace

BoundView::BoundView(const View& view, const Bindings& bindings)
    : input(view.input),
      dtype(view.dtype),
      shape(evaluate(view.shape, bindings)),
      strides(evaluate(view.strides, bindings)),
      offset(view.offset.evaluate(bindings)) {}

int64_t BoundView::matrix_offset(int64_t matrix) const {
  int64_t result = 0;
  for (int axis = rank() - 3; axis >= 0 && matrix != 0; --axis) {
    result += matrix % shape[axis] * strides[axis];
    matrix /= shape[axis];
  }
  return result;
}

void* BoundView::address(const Arguments& arguments) const {
  return static_cast<std::byte*>(arguments.inputs[input]) + offset * dtype_size_bytes(dtype);
}

bool fits_f32(DType dtype) {
  return dtype == DType::kF32 || is_narrow_float(dtype) || dtype == DType::kI8 || dtype == DType::kU8;
}

bool is_fixed_constant(const Problem& problem, const View& view) {
  return problem.constants[view.input] && problem.constants[view.input]->is_dense() && static_sizes(view.shape) &&
         static_sizes(view.strides) && view.offset.is_constant();
}

bool visits_each_once(const BoundView& view, int64_t element_count) {
  std::map<int64_t, int64_t> sizes;  // By stride.
  for (int axis = 0; axis < view.rank(); ++axis) {
    const bool moves = view.shape[axis] != 1 && view.strides[axis] != 0;
    if (moves && !sizes.emplace(view.strides[axis], view.shape[axis]).second) return false;
  }
  int64_t visited = 1;
  for (const auto& [stride, size] : sizes)
    if (stride != std::exchange(visited, visited * size)) return false;
  return view.offset == 0 && visited == element_count && checked_product(view.shape) > 0;
}

bool is_only_use(const View& w, const View& x, const Epilogue& epilogue) {
  const std::vector<loop::Instruction>& code = epilogue.program.code;
  return x.input != w.input && std::none_of(code.begin(), code.end(), [&](const loop::Instruction& instruction) {
           return instruction.kind == loop::Instruction::Kind::kLoad && instruction.buffer == w.input;
         });
}

FloatOperand::FloatOperand(const Host& host, const BoundView& view, Need need, WorkspaceLayout& workspace)
    : view_(view) {
  const bool is_adjacent = view.stride_from_end(1) == 1 || view.size_from_end(1) == 1;
  if (view.dtype == DType::kF32 && (is_adjacent || need == Need::kAnyStrides)) return;
  if (checked_product(view.shape) == 0) return;
  int64_t count = 1;
  for (int axis = view.rank() - 1; axis >= 0; --axis) {
    const bool stays_broadcast = view.strides[axis] == 0 && axis < view.rank() - 1;
    view_.strides[axis] = stays_broadcast ? 0 : std::exchange(count, checked_mul(count, view.shape[axis]));
  }
  copy_.emplace(host, loop::specialise(copy_program(view, view_.strides), {}), workspace);
  copied_ = workspace.add<float>(count);
}

const float* FloatOperand::prepare(const Arguments& arguments) const {
  if (!copy_) return static_cast<const float*>(view_.address(arguments));
  void* const copied = copied_.in(arguments.workspace);
  copy_->run({arguments.inputs.subspan(view_.input, 1), {&copied, 1}, arguments.workspace});
  return static_cast<const float*>(copied);
}

WeightSource::WeightSource(const Host& host, const Problem& problem, const View& w, bool is_only_use, Packing packing,
                           SharedWeights* shared)
    : host_(host), view_(w), packing_(std::move(packing)) {
  if (!is_fixed_constant(problem, w)) return;
  const Tensor& input = *problem.constants[w.input];
  const BoundView view(w, {});
  if (packing_.pack_narrow && map_kernels(host.instructions).cast(view.dtype, DType::kF32) != nullptr)
    dtype_ = view.dtype;
  has_whole_input_ = view.dtype == dtype_ && visits_each_once(view, input.element_count());

  WorkspaceLayout layout;
  const FloatOperand operand(host, view, FloatOperand::Need::kAnyStrides, layout);
  constant_bytes_ = checked_mul(packing_.measure(operand.view()), dtype_size_bytes(dtype_));
  if (is_only_use && pack_in_place(input)) return;
  const auto pack = [&] {
    std::vector<void*> inputs(problem.inputs.size());
    inputs[w.input] = input.data();
    Memory packed = allocate_host(constant_bytes_);
    if (dtype_ != DType::kF32) {
      packing_.pack_narrow(view, view.address({inputs}), packed.get());
    } else {
      const Memory workspace = allocate_host(layout.size_bytes());
      packing_.pack(operand.view(), operand.prepare({inputs, {}, workspace.get()}), static_cast<float*>(packed.get()));
    }
    return packed;
  };
  constant_ = shared == nullptr ? pack()
                                : shared->get(text("{} of {} {}{} {} {}", packing_.name, input.data(), view.dtype,
                                                   bracketed(view.shape), bracketed(view.strides), view.offset),
                                              pack);
}

bool WeightSource::pack_in_place(const Tensor& input) {
  const bool fits =
      constant_bytes_ == input.size_bytes() && reinterpret_cast<std::uintptr_t>(input.data()) % kCacheLineBytes == 0;
  if (!has_whole_input_ || !fits || !packing_.prepare_in_place || !WeightLoans::offers(input)) return false;
  const std::function<void()> pack = packing_.prepare_in_place(BoundView(view_, {}), input.data());
  constant_ = Memory(input.owner(), input.data());
  if (!pack || !WeightLoans::borrow(input, unpacker())) return false;
  pack();
  return true;
}

std::function<void(void* to)> WeightSource::unpacker() const {
  if (!has_whole_input_ || !packing_.unpack) return {};
  return [unpack = packing_.unpack, view = BoundView(view_, {}), packed = constant_](void* to) {
    unpack(view, packed.get(), to);
  };
}

WeightSource::Bound::Bound(const WeightSource& source, const Bindings& bindings, WorkspaceLayout& workspace)
    : source_(source) {
  if (source.is_constant()) return;
  operand_.emplace(source.host_, BoundView(source.view_, bindings), FloatOperand::Need::kAnyStrides, workspace);
  arranged_ = workspace.add<float>(source.packing_.measure(operand_->view()));
}

const float* WeightSource::Bound::prepare(const Arguments& arguments) const {
  if (!operand_) return static_cast<const float*>(source_.constant_.get());
  auto* arranged = arranged_.in<float>(arguments.workspace);
  source_.packing_.pack(operand_->view(), operand_->prepare(arguments), arranged);
  return arranged;
}

std::span<const std::byte> WeightSource::Bound::constant_bytes() const {
  return {static_cast<const std::byte*>(source_.constant_.get()), static_cast<size_t>(source_.constant_bytes_)};
}

}  // namespace temper::cpu
