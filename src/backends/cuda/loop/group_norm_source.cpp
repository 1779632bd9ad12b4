#include "backends/cuda/loop/group_norm_source.h"

#include <algorithm>

#include "backends/cuda/codegen/body.h"
#include "backends/cuda/loop/schedule.h"
#include "loop/program_writer.h"

namespace temper::cuda {
namespace {

/// `sum` adds up `x`, and `squares` adds up `(x - centre)^2`.
struct MomentRegisters {
  loop::Register x = 0;
  loop::Register sum = 0;
  loop::Register centre = 0;
  loop::Register squares = 0;
};

std::vector<bool> dependents_of(const loop::Program& program, loop::Register source) {
  std::vector<bool> depends(program.code.size());
  for (loop::Register r = source; r < count_of(program.code); ++r)
    depends[r] = r == source || std::ranges::any_of(program.code[r].operands, [&](int from) { return depends[from]; });
  return depends;
}

std::optional<MomentRegisters> find_moments(const loop::Program& program) {
  const std::vector<Registers> rounds = reduction_rounds(program);
  if (rounds.size() != 2 || rounds[0].size() != 1 || rounds[1].size() != 1) return std::nullopt;
  const auto is_map = [&](const loop::Instruction& instruction, ScalarOp op) {
    return instruction.kind == loop::Instruction::Kind::kMap && instruction.op == op;
  };
  const loop::Instruction& sum = program.code[rounds[0][0]];
  const loop::Instruction& squares = program.code[rounds[1][0]];
  const loop::Instruction& square = program.code[squares.operands[0]];
  if (sum.dtype != DType::kF32 || sum.combine != Combine::kSum || squares.combine != Combine::kSum ||
      !is_map(square, ScalarOp::kMul) || square.operands[0] != square.operands[1])
    return std::nullopt;
  const loop::Instruction& deviation = program.code[square.operands[0]];
  if (!is_map(deviation, ScalarOp::kSub) || deviation.operands[0] != sum.operands[0] ||
      program.code[deviation.operands[1]].is_inner)
    return std::nullopt;

  // An infinity makes the kernel's mean a NaN, which only a result that ignores the variance could show.
  const std::vector<bool> has_sum = dependents_of(program, rounds[0][0]);
  const std::vector<bool> has_squares = dependents_of(program, rounds[1][0]);
  for (const loop::Store& store : program.stores)
    if (!store.is_inner || has_sum[store.value] != has_squares[store.value]) return std::nullopt;
  return MomentRegisters{sum.operands[0], rounds[0][0], deviation.operands[1], rounds[1][0]};
}

/// Whether some load steps by these many elements along these axes.
bool has_load_with_strides(const loop::Program& program, const std::vector<std::pair<Dim, int64_t>>& strides) {
  return std::ranges::any_of(program.code, [&](const loop::Instruction& load) {
    return is_direct_load(load) && loop::varies_along(load.index, {program.reduced.front()}) &&
           std::ranges::all_of(strides, [&](const auto& along) {
             const std::optional<Linear> linear = linear_in(load.index, along.first);
             return linear && linear->coefficient == along.second;
           });
  });
}

/// The program with one parallel axis in place of its last parallel and its last reduced one.
loop::Program with_channel_axis(const loop::Program& program) {
  const loop::Axis& group = program.parallel.back();
  const loop::Axis& within = program.reduced.back();
  const Dim channel = Dim::index("@channel", group.extent * within.extent);
  loop::Program frame = loop::frame_of(program);
  frame.parallel.back() = {channel, group.extent * within.extent};
  frame.reduced.pop_back();
  return loop::rewritten(program, std::move(frame), [&](const Dim& dim) {
    return dim.substitute([&](const Atom& symbol) -> std::optional<Dim> {
      if (symbol.name == group.variable.as_symbol()->name) return floor_div(channel, within.extent);
      if (symbol.name == within.variable.as_symbol()->name)
        return channel - within.extent * floor_div(channel, within.extent);
      return std::nullopt;
    });
  });
}

class GroupNormPrinter {
 public:
  GroupNormPrinter(const Problem& problem, const GroupNormProgram& norm, const Operands& operands,
                   const GroupNormBlock& block)
      : problem_(problem),
        norm_(norm),
        operands_(operands),
        block_(block),
        lanes_(norm.program, Along::kParallel, block.lanes),
        program_(lanes_.program()),
        moments_(find_moments(norm.program).value()),
        index_(operands.index_printer()),
        body_(lanes_, index_, out_) {
    for (int i = 0; i < count_of(program_.parallel); ++i)
      index_.define(program_.parallel[i].variable, text("i{}", i), lanes_.step_of(program_.parallel[i]));
    for (int i = 0; i < count_of(program_.reduced); ++i) index_.define(program_.reduced[i].variable, text("k{}", i));
    index_.define(lanes_.lane(), "lane");
  }

  std::string print() {
    open_kernel();
    const Registers stored = stored_registers(program_.stores);
    for (const loop::Register r : body_.missing(stored)) {
      if (!is_constant_load(problem_, program_.code[r]) || program_.code[r].is_inner) continue;
      out_.line("{} fetched{};", body_.fetched_type(r), r);
      body_.fetch(r, text("fetched{}", r));
      body_.use_fetched(r, text("fetched{}", r));
    }
    out_.line("grid_dependency_wait();");
    print_measuring(body_);
    out_.line("if (!applies) return;");
    print_fetch(body_, stored);
    out_.line("auto pixels = norm.start<Fetched, /*IsBackwards=*/false>(fetch);");
    out_.line("if (gridDim.y > 1 && measures) Norm::wait_for_other_blocks();");
    out_.line("if (gridDim.y > 1) norm.gather(workspace);");
    print_reduction(moments_.sum, "sum()");
    body_.compute({moments_.centre});
    print_reduction(moments_.squares, text("squares_about({})", body_[moments_.centre]));
    print_invariants(body_, stored);
    out_.open("pixels.for_each([&](Index pixel, const Fetched& loaded, bool)");
    print_coordinates(program_.reduced, "pixel", 'k');
    body_.compute(stored);
    for (const loop::Store& store : program_.stores) body_.store(store);
    out_.close(");");
    out_.close();
    return out_.take();
  }

 private:
  void open_kernel() {
    constexpr int64_t kMostPixelsAtOnce = 1 << 20;
    constexpr int kManyLoads = 3;
    const Dim pixels = point_count(program_.reduced);
    const int64_t slabs = norm_.channels() / block_.lanes / block_.vectors;
    const auto loads = std::ranges::count_if(program_.code, [](auto& i) { return is_direct_load(i) && i.is_inner; });
    out_.line("// {} -> {}", join(problem_.inputs, ", "), join(problem_.outputs, ", "));
    out_.line("#include \"backends/cuda/device/group_norm.cuh\"");
    out_.line("#include \"backends/cuda/device/math.cuh\"\n");
    out_.line("using Index = {};", index_type(pixels + kMostPixelsAtOnce));
    out_.line(
        "using Norm = GroupNorm<Index, /*Lanes=*/{}, /*GroupChannels=*/{}, /*Vectors=*/{}, /*Rows=*/{}, "
        "/*Batch=*/{}>;\n",
        block_.lanes, norm_.group_channels, block_.vectors, block_.rows, loads < kManyLoads ? 4 : 2);
    out_.open("struct Operands");
    for (const auto& [type, name] : operands_.members()) out_.line("{} {};", type, name);
    out_.close(";\n");
    out_.line("extern \"C\" __global__ void __launch_bounds__(Norm::kThreads)");
    out_.open("    KERNEL_NAME(const Operands operands, u8* workspace, const bool measures, const bool applies)");
    out_.line("__shared__ Norm::Shared shared;");
    out_.line("release_dependents();");
    for (const auto& [type, name] : operands_.members()) out_.line("{0} const {1} = operands.{1};", type, name);
    out_.line("const Norm norm(shared, {});", index_(pixels));
    print_coordinates({program_.parallel.begin(), program_.parallel.end() - 1}, text("blockIdx.x / {}", slabs), 'i');
    out_.line("const int i{} = blockIdx.x % {} * Norm::kChannels + norm.vector * {};", program_.parallel.size() - 1,
              slabs, block_.lanes);
  }

  void print_coordinates(const std::vector<loop::Axis>& axes, std::string flat, char letter) {
    for (int i = count_of(axes) - 1; i >= 0; --i) {
      const std::string extent = index_.operand(axes[i].extent);
      out_.line("const {} {}{} = {}{};", index_type(axes[i].extent), letter, i, flat, i > 0 ? " % " + extent : "");
      flat += " / " + extent;
    }
  }

  /// What `roots` need that is the same for all pixels.
  void print_invariants(Body& body, const Registers& roots) const {
    Registers invariant = body.missing(roots);
    std::erase_if(invariant, [&](loop::Register r) { return program_.code[r].is_inner; });
    body.compute(invariant);
  }

  /// Prints `Fetched` and `fetch` for the loads of `roots` that differ between pixels. The body then takes those from a
  /// `Fetched` called `loaded`.
  void print_fetch(Body& body, const Registers& roots) {
    Registers loads = body.missing(roots);
    std::erase_if(loads,
                  [&](loop::Register r) { return !is_direct_load(program_.code[r]) || !program_.code[r].is_inner; });
    out_.open("struct Fetched");
    for (const loop::Register r : loads) out_.line("{} fetched{};", body.fetched_type(r), r);
    out_.close(";");
    out_.open("const auto fetch = [&](Index pixel, Fetched& loaded)");
    print_coordinates(program_.reduced, "pixel", 'k');
    for (const loop::Register r : loads) {
      body.fetch(r, text("loaded.fetched{}", r));
      body.use_fetched(r, text("loaded.fetched{}", r));
    }
    out_.close(";");
  }

  void print_measuring(Body body) {
    out_.open("if (measures)");
    print_invariants(body, {moments_.x});
    print_fetch(body, {moments_.x});
    out_.open("const auto compute = [&](Index pixel, const Fetched& loaded, f32 (&x)[{}])", block_.lanes);
    print_coordinates(program_.reduced, "pixel", 'k');
    body.compute({moments_.x});
    out_.line("FOR_EACH(lane, {}) x[lane] = {};", block_.lanes, body[moments_.x]);
    out_.close(";");
    out_.line("norm.measure<Fetched>(fetch, compute, workspace);");
    out_.close();
  }

  void print_reduction(loop::Register result, std::string_view call) {
    out_.line("{}; FOR_EACH(lane, {}) {} = norm.moments(lane).{};", body_.declaration(result, text("r{}", result)),
              block_.lanes, body_[result], call);
    body_.define(result);
  }

  const Problem& problem_;
  const GroupNormProgram& norm_;
  const Operands& operands_;
  GroupNormBlock block_;
  Lanes lanes_;
  const loop::Program& program_;
  MomentRegisters moments_;
  Writer out_;
  IndexPrinter index_;
  Body body_;
};

}  // namespace

std::optional<GroupNormProgram> find_group_norm(const loop::Program& program) {
  constexpr int64_t kMostChannels = 1 << 12;
  if (program.parallel.empty() || !find_moments(program)) return std::nullopt;
  const loop::Axis& group = program.parallel.back();
  const int64_t groups = group.extent.constant().value_or(0);
  if (groups < 2 || groups > kMostChannels || program.reduced.empty()) return std::nullopt;

  const loop::Axis& within = program.reduced.back();
  const int64_t size = within.extent.constant().value_or(0);
  std::optional<GroupNormProgram> norm;
  if (has_load_with_strides(program, {{group.variable, 1}})) {
    norm = {program};
  } else if (program.reduced.size() > 1 && size > 0 && size <= kMostChannels &&
             has_load_with_strides(program, {{group.variable, size}, {within.variable, 1}})) {
    norm = {with_channel_axis(program), static_cast<int>(size)};
  }
  if (!norm || point_count(norm->program.reduced) == 0 || point_count(norm->program.parallel) == 0) return std::nullopt;
  // Each lane needs moments of its own.
  const std::optional<MomentRegisters> moments = find_moments(norm->program);
  return moments && Lanes(norm->program, Along::kParallel, 2).varies(moments->x) ? norm : std::nullopt;
}

std::string print_group_norm(const Problem& problem, const GroupNormProgram& norm, const Operands& operands,
                             const GroupNormBlock& block) {
  return GroupNormPrinter(problem, norm, operands, block).print();
}

}  // namespace temper::cuda
