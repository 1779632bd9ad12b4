#include "backends/cuda/loop/transposed_constants.h"

#include <algorithm>
#include <array>

#include "backends/cuda/codegen/body.h"

namespace temper::cuda {
namespace {

bool is_only_load_of_its_buffer(const loop::Program& program, const loop::Instruction& load) {
  return std::count_if(program.code.begin(), program.code.end(), [&](const loop::Instruction& other) {
           return other.kind == loop::Instruction::Kind::kLoad && other.buffer == load.buffer;
         }) == 1;
}

}  // namespace

Tensor TransposedConstants::Input::transposed() const { return matrix.permuted(std::array{1, 0}).dense(); }

TransposedConstants transpose_constants(const Problem& problem) {
  TransposedConstants result{.program = problem.program.value()};
  if (result.program.parallel.empty()) return result;
  const auto& [variable, extent] = result.program.parallel.back();
  const int64_t rows = extent.constant().value_or(0);
  if (rows < 2) return result;

  for (loop::Instruction& load : result.program.code) {
    if (!is_constant_load(problem, load) || !is_only_load_of_its_buffer(result.program, load)) continue;
    const Tensor& constant = *problem.constants[load.buffer];
    const int64_t columns = constant.element_count() / rows;
    const std::optional<Linear> index = linear_in(load.index, variable);
    if (columns < 2 || rows * columns != constant.element_count() || !constant.is_dense() || !index ||
        index->coefficient != columns || !provably(less_equal(0, index->rest)) ||
        !provably(less(index->rest, columns))) {
      continue;
    }
    load.index = index->rest * rows + variable;
    result.inputs.push_back({load.buffer, constant.reshaped({rows, columns})});
  }
  return result;
}

}  // namespace temper::cuda
