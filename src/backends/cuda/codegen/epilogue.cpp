#include "backends/cuda/codegen/epilogue.h"

#include <algorithm>

#include "backends/cuda/codegen/accuracy.h"
#include "backends/cuda/codegen/body.h"
#include "loop/row_mask.h"

namespace temper::cuda {
namespace {

constexpr std::string_view kPoint = "Index batch, Index row, Index column";

DType accumulator_dtype(const Problem& problem) {
  if (problem.as<QuantizedMatMulProblem>() != nullptr || problem.as<LoopProblem>() != nullptr) return DType::kF32;
  const auto* matmul = problem.as<MatMulProblem>();
  const auto* conv = problem.as<ConvProblem>();
  TEMPER_CHECK(matmul != nullptr || conv != nullptr);
  const DType operands = matmul != nullptr ? matmul->x.dtype : conv->x.dtype;
  return is_byte_integer(operands) ? DType::kI32 : wide_dtype(operands);
}

/// Whether one sum of a row is finite only if all are. With groups they read different inputs, and an activation in
/// the place of the weights can make a single column infinite.
bool are_sums_finite_together(const Problem& problem) {
  if (const auto* matmul = problem.as<MatMulProblem>()) return problem.constants[matmul->w.input].has_value();
  const auto* conv = problem.as<ConvProblem>();
  return conv != nullptr && conv->groups == 1 && problem.constants[conv->w.input].has_value();
}

/// The check in `store(check(max(x, 0)))`, if `ReluWatch` can do it.
std::optional<loop::Register> check_after_relu(const Problem& problem, const loop::Program& program) {
  if (!are_sums_finite_together(problem)) return std::nullopt;
  for (const loop::Store& store : program.stores) {
    const loop::Instruction& check = program.code[store.value];
    if (is_check(check) && check.op == ScalarOp::kCheckPositiveOverflow && before_relu(program, check.operands[0]))
      return store.value;
  }
  return std::nullopt;
}

class EpiloguePrinter {
 public:
  EpiloguePrinter(const Problem& problem, const Lanes& lanes, const Operands& operands, EpilogueRole role,
                  std::optional<EpilogueBias> bias)
      : problem_(problem),
        role_(role),
        bias_(bias),
        lanes_(lanes),
        program_(lanes.program()),
        operands_(operands),
        index_(operands.index_printer()),
        body_(lanes, index_, out_) {
    index_.define(program_.parallel[0].variable, "batch");
    index_.define(program_.parallel[1].variable, "row");
    index_.define(program_.parallel[2].variable, "column", lanes.width());
    index_.define(lanes.lane(), "lane");
    Registers roots = stored_registers(program_.stores);
    if (bias) roots.push_back(bias->load);
    for (const loop::Register r : body_.missing(roots)) {
      if (is_direct_load(program_.code[r])) {
        (is_constant_load(problem, program_.code[r]) ? constants_ : activations_).push_back(r);
      }
    }
  }

  std::string print(const std::optional<loop::RowMask>& mask) {
    out_.line("#include \"backends/cuda/device/math.cuh\"\n");
    out_.open("struct {}", role_.name);
    print_members();
    print_loads("constants", constants_);
    print_loads("activations", activations_);
    if (mask) print_skip(*mask);
    if (role_.starts_sums) print_start();
    print_finish();
    out_.close(";");
    return out_.take();
  }

 private:
  void print_members() {
    const auto& axes = program_.parallel;
    const bool is_small =
        fits_in_int(axes[0].extent) && fits_in_int(axes[1].extent) && fits_in_int(axes[2].extent * lanes_.width());
    out_.line("static constexpr int kWidth = {};", lanes_.width() * (role_.is_gated ? 2 : 1));
    out_.line("static constexpr bool kConstantsIgnoreRow = {};",
              std::all_of(constants_.begin(), constants_.end(),
                          [&](loop::Register r) { return ignores_row(program_, program_.code[r]); }));
    out_.line("static constexpr bool kLoadsActivations = {};", !activations_.empty());
    out_.line("static constexpr bool kReturnsResult = {};", role_.returns_result);
    out_.line("using Result = Packed<{}, kWidth>;", element_type(program_.outputs[0].dtype));
    out_.line("using Accumulator = {};", wide_type(accumulator_dtype(problem_)));
    out_.line("using Index = {};\n", is_small ? "int" : "i64");
    for (const auto& [type, name] : operands_.members()) out_.line("{} {};", type, name);
    out_.line("");
    out_.open("struct Loaded");
    print_group("constants", constants_);
    print_group("activations", activations_);
    out_.close(";\n");
  }

  void print_group(std::string_view group, const Registers& loads) {
    out_.open("struct");
    for (const loop::Register r : loads) out_.line("{} fetched{};", body_.fetched_type(r), r);
    out_.close(text(" {};", group));
  }

  void print_loads(std::string_view group, const Registers& loads) {
    out_.open("DEVICE void load_{}({}, Loaded& loaded) const", group, kPoint);
    if (role_.is_gated) out_.line("column /= 2;");
    for (const loop::Register r : loads) {
      const std::string member = text("loaded.{}.fetched{}", group, r);
      body_.fetch(r, member);
      body_.use_fetched(r, member);
    }
    out_.close("\n");
  }

  void print_start() {
    out_.open("DEVICE void start(const Loaded& loaded, Accumulator (&sums)[kWidth]) const");
    Body body = body_;
    if (bias_) body.compute({bias_->load});
    out_.line("FOR_EACH(lane, kWidth) sums[lane] = {};", bias_ ? body[bias_->load] : "0");
    out_.close("\n");
  }

  void print_skip(const loop::RowMask& mask) {
    out_.line("DEVICE const u8* needed_rows() const {{ return reinterpret_cast<const u8*>(in{}); }}\n", mask.input);
    out_.open("DEVICE void skip({}) const", kPoint);
    const Lanes lanes(mask.skipped, Along::kParallel, lanes_.width());
    Body body(lanes, index_, out_);
    body.compute(stored_registers(lanes.program().stores));
    for (const loop::Store& store : lanes.program().stores) body.store(store);
    out_.close("\n");
  }

  void print_finish() {
    constexpr std::string_view kAccumulators = "const Accumulator (&accumulators)[kWidth]";
    const std::optional<loop::Register> check = check_after_relu(problem_, program_);
    const bool is_watched = check && lanes_.varies(*check);
    if (is_watched) body_.omit_check(*check);
    out_.open("DEVICE {} finish({}, {}, const Loaded& loaded, ReluWatch& watch{}) const",
              role_.returns_result ? "Result" : "void", kPoint, kAccumulators,
              role_.is_intermediate ? text(", {}* to", element_type(program_.outputs[0].dtype)) : "");
    if (role_.is_gated) out_.line("column /= 2;");
    body_.compute(stored_registers(program_.stores));
    for (const loop::Store& store : program_.stores) body_.store(store, role_.is_intermediate ? "*to" : "");
    if (is_watched)
      out_.line("watch.add<{}>(r{}, accumulators[0]);", lanes_.width(),
                before_relu(program_, program_.code[*check].operands[0]).value());
    if (role_.returns_result) {
      out_.line("f32 result[kWidth]; FOR_EACH(lane, kWidth) result[lane] = {};", body_[program_.stores[0].value]);
      out_.line("return pack<{}>(result);", element_type(program_.outputs[0].dtype));
    }
    out_.close("\n");

    out_.open("DEVICE void report(const ReluWatch& watch) const");
    if (is_watched) out_.line("report_if(watch.has_failed(), status, {});", program_.code[*check].int_value);
    out_.close("\n");
    if (role_.is_intermediate) return;

    out_.open("DEVICE void finish({}, {}, const Loaded& loaded) const", kPoint, kAccumulators);
    out_.line("ReluWatch watch;");
    out_.line("finish(batch, row, column, accumulators, loaded, watch);");
    out_.line("report(watch);");
    out_.close("\n");

    out_.open("DEVICE void operator()({}, {}) const", kPoint, kAccumulators);
    out_.line("Loaded loaded;");
    out_.line("load_constants(batch, row, column, loaded);");
    out_.line("load_activations(batch, row, column, loaded);");
    out_.line("finish(batch, row, column, accumulators, loaded);");
    out_.close();
  }

  const Problem& problem_;
  EpilogueRole role_;
  std::optional<EpilogueBias> bias_;
  const Lanes& lanes_;
  const loop::Program& program_;
  const Operands& operands_;
  Writer out_;
  IndexPrinter index_;
  Body body_;
  Registers constants_;
  Registers activations_;
};

}  // namespace

bool ignores_row(const loop::Program& program, const loop::Instruction& load) {
  const auto mentions_row = [&](const Dim& dim) {
    return std::any_of(program.parallel.begin(), program.parallel.end() - 1, [&](const loop::Axis& axis) {
      return axis.variable.as_symbol() != nullptr && dim.depends_on(axis.variable.as_symbol()->name);
    });
  };
  return !mentions_row(load.index) && std::none_of(load.guards.begin(), load.guards.end(), mentions_row);
}

std::optional<EpilogueBias> find_bias(const Problem& problem, const loop::Program& program) {
  const auto is_accumulator = [&](loop::Register r) {
    return program.code[r].kind == loop::Instruction::Kind::kAccumulator;
  };
  std::vector<bool> is_live(program.code.size(), false);
  for (const loop::Store& store : program.stores) {
    if (is_accumulator(store.value)) return std::nullopt;
    is_live[store.value] = true;
  }
  std::optional<EpilogueBias> bias;
  for (loop::Register r = count_of(program.code) - 1; r >= 0; --r) {
    const loop::Instruction& user = program.code[r];
    if (!is_live[r]) continue;
    for (const loop::Register operand : user.operands) is_live[operand] = true;
    if (std::ranges::none_of(user.operands, is_accumulator)) continue;
    if (bias || user.kind != loop::Instruction::Kind::kMap || user.op != ScalarOp::kAdd) return std::nullopt;
    bias = {user.operands[is_accumulator(user.operands[0]) ? 1 : 0], r};
    if (!is_constant_load(problem, program.code[bias->load])) return std::nullopt;
  }
  return bias;
}

EpilogueCode::EpilogueCode(const Problem& problem, const loop::Program& program, int width, EpilogueRole role)
    : operands_(program) {
  TEMPER_CHECK(program.parallel.size() == 3 && program.reduced.empty() && widest(program) % width == 0);
  const std::optional<loop::RowMask> mask = role.skips_rows ? loop::find_row_mask(program) : std::nullopt;
  loop::Program finishing = mask ? mask->needed : program;
  const std::optional<EpilogueBias> bias = role.starts_sums ? find_bias(problem, finishing) : std::nullopt;
  if (bias) finishing.code[bias->sum] = {.kind = loop::Instruction::Kind::kAccumulator};
  const Lanes lanes(finishing, Along::kParallel, width);
  definition_ = EpiloguePrinter(problem, lanes, operands_, role, bias).print(mask);
}

int EpilogueCode::widest(const loop::Program& program) {
  const auto is_byte = [](const loop::Buffer& output) { return dtype_size_bytes(output.dtype) == 1; };
  return widest_lanes(program, Along::kParallel, std::ranges::all_of(program.outputs, is_byte) ? 16 : 8);
}

}  // namespace temper::cuda
