// Cutting a loop program without free symbols into stages that run in turn, and pass tables to each other. The cuts
// depend on the program alone, so results do not depend on the number of threads.
#pragma once

#include <span>
#include <vector>

#include "loop/program_writer.h"

namespace temper::cpu {

/// The scratch buffers of one program's stages. Table `i` follows that program's inputs by `i`, and its outputs too.
class Tables {
 public:
  /// A dense array with an element for each point of some axes.
  struct Table {
    int input = 0;
    int output = 0;
    Dim index;
  };

  explicit Tables(const loop::Program& program) : inputs_(program.inputs), outputs_(program.outputs) {}

  Table add(DType dtype, std::span<const loop::Axis> axes) {
    Dim index;
    Dim size = 1;
    for (const loop::Axis& axis : axes) {
      index = index * axis.extent + axis.variable;
      size *= axis.extent;
    }
    for (auto* list : {&inputs_, &outputs_, &buffers_}) list->push_back({dtype, size});
    return {count_of(inputs_) - 1, count_of(outputs_) - 1, index};
  }

  /// Of a stage that may use the tables so far.
  loop::Program frame(std::vector<loop::Axis> parallel, std::vector<loop::Axis> reduced = {}) const {
    return {inputs_, outputs_, std::move(parallel), std::move(reduced)};
  }
  const std::vector<loop::Buffer>& buffers() const { return buffers_; }

 private:
  std::vector<loop::Buffer> inputs_;
  std::vector<loop::Buffer> outputs_;
  std::vector<loop::Buffer> buffers_;
};

/// The code of `program` inside `frame`, with other stores. Each register that has a table is read from it.
loop::Program stage_of(const loop::Program& program, loop::Program frame, std::vector<loop::Store> stores,
                       const std::map<loop::Register, Tables::Table>& known, const loop::DimRewrite& rewrite = {});

double point_count(std::span<const loop::Axis> axes);

/// The order of such a sum's terms follows from its tiling, which is therefore kept the same for any number of sums.
/// A token's bits then do not depend on its batch.
inline bool has_long_nested_sums(const loop::Program& program) {
  return program.reduced.size() > 1 && point_count(program.reduced) >= 256;
}

/// A long reduction with too few results to keep threads busy, or one over short runs of memory as in a group norm
/// whose channels are last, first gives partial results for chunks of its range. Otherwise the one stage is `program`.
std::vector<loop::Program> split_reductions(const loop::Program& program, Tables& tables);

/// Loop-invariant code motion: values that depend on few of the axes, such as the places and weights of an
/// interpolation, are computed once into tables. The last stage is what remains of `program`.
std::vector<loop::Program> hoist_invariants(const loop::Program& program, Tables& tables);

}  // namespace temper::cpu
