#include "backends/cuda/kernels/gemm_layer.h"

#include <algorithm>

#include "backends/cuda/codegen/body.h"
#include "backends/cuda/kernels/region_tactics.h"
#include "loop/epilogue_reader.h"

namespace temper::cuda {
namespace {

using InstructionKind = loop::Instruction::Kind;

loop::Program& epilogue_of(Problem& problem) {
  auto* matmul = std::get_if<MatMulProblem>(&problem.form);
  return matmul != nullptr ? matmul->epilogue.program : std::get<ConvProblem>(problem.form).epilogue.program;
}

/// If the result is the sums and at most a bias: that input, or else -1.
std::optional<int> sole_addend(const GemmLayer& layer) {
  const loop::Program& program = *layer.gemm.epilogue;
  if (!stores_densely(program, layer.gemm.mma.a)) return std::nullopt;
  loop::Register value = program.stores[0].value;
  if (is_check(program.code[value]))
    value = checked_for_infinity(program, program.code[value]).value_or(program.code[value].operands[0]);
  if (program.code[value].kind == InstructionKind::kAccumulator) return -1;
  const std::optional<EpilogueBias> bias = find_bias(layer.part->problem, program);
  if (!bias || bias->sum != value) return std::nullopt;
  return loop::EpilogueReader(program).as_column_input(bias->load, layer.gemm.mma.a);
}

/// Follows a value through the additions that are its only use.
loop::Register outermost_sum(const loop::Program& program, loop::Register value) {
  for (;;) {
    Registers users;
    for (loop::Register r = 0; r < count_of(program.code); ++r)
      users.insert(users.end(), std::ranges::count(program.code[r].operands, value), r);
    if (users.size() != 1 || std::ranges::count(program.stores, value, &loop::Store::value) > 0 ||
        loop::EpilogueReader(program).as_map(users[0], ScalarOp::kAdd) == nullptr)
      return value;
    value = users[0];
  }
}

/// The layer's one load of that buffer, if it is only added to the sums.
std::optional<loop::Register> added_load(const GemmLayer& layer, int buffer) {
  const loop::Program& program = *layer.gemm.epilogue;
  Registers loads;
  Registers accumulators;
  for (loop::Register r = 0; r < count_of(program.code); ++r) {
    const loop::Instruction& instruction = program.code[r];
    if (instruction.kind == InstructionKind::kAccumulator) accumulators.push_back(r);
    if (instruction.kind == InstructionKind::kLoad && layer.part->inputs[instruction.buffer] == buffer)
      loads.push_back(r);
  }
  if (loads.size() != 1 || accumulators.size() != 1 || layer.part->inputs[layer.gemm.a.input] == buffer ||
      !loop::EpilogueReader(program).as_full_input(loads[0], layer.gemm.mma.a) ||
      outermost_sum(program, loads[0]) != outermost_sum(program, accumulators[0]))
    return std::nullopt;
  return loads[0];
}

/// Two convolutions share their kernel's sizes, so they must also have the same pixels.
bool have_same_output(const Gemm& a, const Gemm& b) {
  if (a.mma.a != b.mma.a || a.columns != b.columns || a.rows() != b.rows()) return false;
  return a.rank == 0 || b.rank == 0 ||
         (a.images == b.images && a.x.output == b.x.output && a.y.output == b.y.output && a.z.output == b.z.output);
}

template <class List>
void append_all(List& to, const List& from) {
  to.insert(to.end(), from.begin(), from.end());
}

}  // namespace

std::optional<GemmLayer> layer_of(RegionPart part) {
  auto kept = std::make_shared<const RegionPart>(std::move(part));
  const std::optional<Gemm> gemm = narrow_gemm_of(*kept);
  if (!gemm || gemm->groups != 1) return std::nullopt;
  return GemmLayer{std::move(kept), *gemm};
}

std::optional<GemmLayer> sum_of(const RegionPart& first, const RegionPart& second) {
  const std::optional<GemmLayer> earlier = layer_of(first);
  const std::optional<GemmLayer> later = layer_of(second);
  if (!earlier || !later || first.is_needed_outside() || !have_same_output(earlier->gemm, later->gemm))
    return std::nullopt;
  const std::optional<int> bias = sole_addend(*earlier);
  const std::optional<loop::Register> load = added_load(*later, first.first_output);
  if (!bias || !load) return std::nullopt;

  // The second step takes the first's inputs after its own, and loads the first's bias in the place of its result.
  RegionPart both = second;
  const int offset = count_of(second.inputs);
  loop::Program& program = epilogue_of(both.problem);
  append_all(both.inputs, first.inputs);
  append_all(both.problem.inputs, first.problem.inputs);
  append_all(both.problem.constants, first.problem.constants);
  append_all(program.inputs, earlier->gemm.epilogue->inputs);
  const loop::Axis& column = program.parallel[2];
  program.code[*load] = *bias < 0 ? loop::Instruction{}
                                  : loop::Instruction{.kind = InstructionKind::kLoad,
                                                      .buffer = offset + *bias,
                                                      .index = column.extent == 1 ? Dim(0) : column.variable};
  GemmLayer sum = layer_of(std::move(both)).value();
  Gemm addend = earlier->gemm;
  addend.a.input += offset;
  addend.b.input += offset;
  addend.epilogue = sum.gemm.epilogue;
  addend.epilogue_activations = sum.gemm.epilogue_activations;
  if (addend.rank > sum.gemm.rank) std::swap(addend, sum.gemm);
  sum.addend = std::move(addend);
  return sum;
}

std::variant<GemmWorkload, std::string> find_workload(const GpuInfo& gpu, const Problem& region, const GemmLayer& layer,
                                                      const TacticContext& context) {
  auto found = find_workload(gpu, layer.part->problem, context);
  auto* work = std::get_if<GemmWorkload>(&found);
  if (work == nullptr) return found;
  for (const Gemm* gemm : {&layer.gemm, layer.addend ? &*layer.addend : &layer.gemm}) {
    const int64_t pixels = gemm->input_pixels().evaluate(context.typical);
    if (pixels <= 0 || pixels > kLargestCount / 4) return "an input is empty, or has too many rows";
  }
  work->gemm = layer.gemm;
  work->addend = layer.addend;
  work->traffic_bytes = static_cast<double>(region.traffic_bytes().evaluate(context.typical));
  work->may_skip_rows = false;
  return found;
}

bool is_narrow_gemm_step(const Problem& step) {
  if (const auto* matmul = step.as<MatMulProblem>()) return dtype_size_bytes(matmul->x.dtype) == 2;
  const auto* conv = step.as<ConvProblem>();
  return conv != nullptr && conv->groups == 1 && !conv->is_transposed && dtype_size_bytes(conv->x.dtype) == 2;
}

}  // namespace temper::cuda
