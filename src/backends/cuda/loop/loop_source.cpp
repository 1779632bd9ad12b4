#include "backends/cuda/loop/loop_source.h"

#include <algorithm>
#include <functional>
#include <set>

#include "backends/cuda/codegen/body.h"
#include "backends/cuda/loop/coordinates.h"

namespace temper::cuda {
namespace {

using Kind = loop::Instruction::Kind;

// Each constant that is loaded early costs up to four registers for the whole kernel.
constexpr int kMostEarlyConstants = 8;
constexpr int64_t kPartialBytes = 8;

// What all the kernels of a program have in common.
struct Shared {
  Shared(const Problem& the_problem, const loop::Program& program, const Operands& the_operands,
         const Schedule& the_schedule)
      : problem(the_problem),
        operands(the_operands),
        schedule(the_schedule),
        lanes(program, schedule.along, schedule.width),
        rounds(reduction_rounds(program)) {
    for (const loop::Store& store : lanes.program().stores) {
      (store.is_inner ? inner_stores : outer_stores).push_back(store);
    }
    for (const Registers& round : rounds) reductions.insert(reductions.end(), round.begin(), round.end());
  }

  int lanes_of(loop::Register value) const { return lanes.varies(value) ? lanes.width() : 1; }
  /// The workspace holds, for each reduction, its partial results as [split][point][lane].
  Dim partials_bytes() const {
    const int lanes_of_point = schedule.along == Along::kParallel ? schedule.width : 1;
    return kPartialBytes * schedule.splits * lanes_of_point * point_count(lanes.program().parallel);
  }

  const Problem& problem;
  const Operands& operands;
  Schedule schedule;
  Lanes lanes;
  std::vector<Registers> rounds;
  Registers reductions;
  std::vector<loop::Store> inner_stores;
  std::vector<loop::Store> outer_stores;
};

// Prints one kernel. Without splits it does all the rounds and the stores. With them, kernel `stage` gathers the
// partial results of the rounds before it, and then does its share of the next round, or of the stores.
class StagePrinter {
 public:
  StagePrinter(const Shared& shared, int stage)
      : shared_(shared),
        schedule_(shared.schedule),
        program_(shared.lanes.program()),
        stage_(stage),
        index_(shared.operands.index_printer()),
        coordinates_(shared.lanes, schedule_, index_, out_),
        body_(shared.lanes, index_, out_) {}

  std::string print() {
    open_kernel();
    return print_body();
  }

  std::string print_as_prologue() {
    out_.line("#include \"backends/cuda/device/math.cuh\"");
    out_.line("// The block's other warps take no part.");
    out_.line("#define __syncthreads() asm volatile(\"bar.sync 1, {};\" ::: \"memory\")", schedule_.group_size);
    open_operands("Prologue");
    out_.open("DEVICE void run({} row) const", shared_.operands.members().front().type);
    out_.line("const struct {{ u32 x, y; }} blockIdx = {{}};");
    out_.line("Prologue operands = *this;");
    out_.line("operands.out0 = row;");
    print_locals();
    return print_body() + "};\n#undef __syncthreads\n";
  }

 private:
  std::string print_body() {
    coordinates_.print_point();
    print_early_loads();
    const int round_count = count_of(shared_.rounds);
    for (int round = 0; round < (is_split() ? stage_ : round_count); ++round) {
      is_split() ? gather_partials(round) : accumulate(round);
      reduce_in_group(round);
    }
    if (is_split() && stage_ < round_count) {
      accumulate(stage_);
      reduce_in_group(stage_);
      store_partials(stage_);
    } else {
      print_stores();
    }
    out_.close();
    return out_.take();
  }

  bool is_split() const { return schedule_.splits > 1; }
  const loop::Instruction& at(loop::Register value) const { return program_.code[value]; }

  void open_operands(std::string_view name_of_struct) {
    out_.line("// {} -> {}", join(shared_.problem.inputs, ", "), join(shared_.problem.outputs, ", "));
    out_.line("// {}", schedule_.str());
    out_.line("#include \"backends/cuda/device/math.cuh\"");
    if (schedule_.group_size > 1) out_.line("#include \"backends/cuda/device/thread_group.cuh\"");
    out_.line("");
    out_.open("struct {}", name_of_struct);
    for (const auto& [type, name] : shared_.operands.members()) out_.line("{} {};", type, name);
  }

  void open_kernel() {
    open_operands("Operands");
    out_.close(";\n");
    out_.open("extern \"C\" __global__ void __launch_bounds__({}) KERNEL_NAME(const Operands operands, u8* workspace)",
              schedule_.block_threads());
    out_.line("release_dependents();");
    print_locals();
  }

  void print_locals() {
    for (const auto& [type, name] : shared_.operands.members()) {
      out_.line("{0} const {1} = {2}(operands.{1});", type, name,
                type.ends_with('*') && name != "status" ? "aligned" : "");
    }
    if (const int64_t slots = scratch_slots(); slots > 0) out_.line("__shared__ u64 scratch[{}];", slots);
  }

  int64_t scratch_slots() const {
    if (schedule_.group_size == 1 || schedule_.group_size * schedule_.member_stride() <= kWarpThreads) return 0;
    int64_t most_bytes = 0;
    for (const loop::Register r : shared_.reductions) {
      most_bytes = std::max(most_bytes, shared_.lanes_of(r) * dtype_size_bytes(at(r).dtype));
    }
    const int per_warp = std::min(schedule_.member_stride(), kWarpThreads);
    return ceil_div(most_bytes * per_warp * (schedule_.block_threads() / kWarpThreads), 8);
  }

  // What the loops from that of round `first` on need. The one after the last round does the inner stores.
  Registers roots_from(int first) const {
    Registers roots = stored_registers(shared_.inner_stores);
    for (int round = first; round < count_of(shared_.rounds); ++round) {
      for (const loop::Register r : shared_.rounds[round]) roots.push_back(at(r).operands[0]);
    }
    return roots;
  }

  // Constants are read while the kernel before is still running. An unrolled kernel also issues all its other loads at
  // once, so that it waits for memory only once.
  void print_early_loads() {
    Registers roots = roots_from(0);
    for (const loop::Store& store : shared_.outer_stores) roots.push_back(store.value);
    Registers constants;
    Registers activations;
    for (const loop::Register r : body_.missing(roots)) {
      if (is_constant_load(shared_.problem, at(r)) && count_of(constants) < kMostEarlyConstants) {
        if (schedule_.unroll || !at(r).is_inner) constants.push_back(r);
      } else if (schedule_.unroll && is_direct_load(at(r))) {
        activations.push_back(r);
      }
    }
    fetch(constants);
    out_.line("grid_dependency_wait();");
    if (schedule_.group_size == 1) out_.line("if (!is_live) return;");
    fetch(activations);
  }

  void fetch(const Registers& loads) {
    Registers inner;
    for (const loop::Register r : loads) {
      if (at(r).is_inner) {
        out_.line("{} fetched{}[{}];", body_.fetched_type(r), r, coordinates_.kept_trips());
        body_.use_fetched(r, text("fetched{}[trip]", r));
        inner.push_back(r);
      } else {
        out_.line("{} fetched{};", body_.fetched_type(r), r);
        body_.use_fetched(r, text("fetched{}", r));
        body_.fetch(r, text("fetched{}", r));
      }
    }
    if (inner.empty()) return;
    coordinates_.print_steps([&] {
      for (const loop::Register r : inner) body_.fetch(r, text("fetched{}[trip]", r));
    });
  }

  // A loop over the reduced axes that computes `roots` and hands them to `use`. What does not change in it comes first.
  void print_loop(const Registers& roots, const Registers& later_roots, const std::function<void(Body&)>& use) {
    Registers invariant = body_.missing(roots);
    std::erase_if(invariant, [&](loop::Register r) { return at(r).is_inner; });
    body_.compute(invariant);

    const Registers to_keep = schedule_.unroll ? worth_keeping(roots, later_roots) : Registers();
    for (const loop::Register r : to_keep) {
      out_.line("{};", body_.declaration(r, text("kept{}[{}]", r, coordinates_.kept_trips())));
    }
    coordinates_.print_steps([&] {
      Body inner = body_;
      for (const loop::Register r : kept_) {
        out_.line("const auto& r{0} = kept{0}[trip];", r);
        inner.define(r);
      }
      inner.compute(roots);
      for (const loop::Register r : to_keep) {
        out_.line("{}kept{}[trip]{} = {};", inner.for_its_lanes(r), r, shared_.lanes.varies(r) ? "[lane]" : "",
                  inner[r]);
      }
      use(inner);
    });
    kept_.insert(kept_.end(), to_keep.begin(), to_keep.end());
  }

  // Of the values that a loop for `roots` computes, those that later loops use. Loads are kept as they were fetched.
  Registers worth_keeping(const Registers& roots, const Registers& later_roots) const {
    Body known = body_;
    for (const loop::Register r : kept_) known.define(r);
    Registers computed = known.missing(roots);
    std::erase_if(computed, [&](loop::Register r) { return is_direct_load(at(r)); });
    for (const loop::Register r : computed) known.define(r);

    std::set<loop::Register> used(later_roots.begin(), later_roots.end());
    for (const loop::Register r : known.missing(later_roots)) {
      if (at(r).kind != Kind::kReduce) used.insert(at(r).operands.begin(), at(r).operands.end());
    }
    std::erase_if(computed, [&](loop::Register r) { return !used.contains(r); });
    return computed;
  }

  void declare_results(int round) {
    out_.line("");
    for (const loop::Register r : shared_.rounds[round]) {
      out_.line("{}; {}{} = {};", body_.declaration(r, text("r{}", r)), body_.for_its_lanes(r), body_[r],
                identity_literal(at(r).combine, at(r).dtype));
    }
  }

  void combine_into(loop::Register result, const std::string& loop, const std::string& value) {
    out_.line("{}{} = {};", loop, body_[result],
              combine_expression(at(result).combine, at(result).dtype, body_[result], value));
  }

  void accumulate(int round) {
    declare_results(round);
    Registers roots;
    for (const loop::Register r : shared_.rounds[round]) roots.push_back(at(r).operands[0]);
    print_loop(roots, roots_from(round + 1), [&](Body& inner) {
      for (const loop::Register r : shared_.rounds[round]) {
        combine_into(r, schedule_.along == Along::kReduced ? inner.for_all_lanes() : inner.for_its_lanes(r),
                     inner[at(r).operands[0]]);
      }
    });
  }

  void reduce_in_group(int round) {
    for (const loop::Register r : shared_.rounds[round]) {
      if (schedule_.group_size > 1) {
        out_.line("reduce_in_group<{}, {}, {}, {}>({}r{}, {}, [](auto a, auto b) {{ return {}; }});",
                  schedule_.group_size, schedule_.member_stride(), schedule_.block_threads(), shared_.lanes_of(r),
                  shared_.lanes.varies(r) ? "" : "&", r, scratch_slots() > 0 ? "scratch" : "nullptr",
                  combine_expression(at(r).combine, at(r).dtype, "a", "b"));
      }
      body_.define(r);
    }
  }

  std::string partial(loop::Register reduction, std::string_view split) const {
    const auto& all = shared_.reductions;
    const Dim offset = (std::find(all.begin(), all.end(), reduction) - all.begin()) * shared_.partials_bytes();
    return text("reinterpret_cast<{}*>(workspace + {})[(i64({}) * {} + point){}]", wide_type(at(reduction).dtype),
                index_.operand(offset), split, index_.operand(point_count(program_.parallel)),
                shared_.lanes.varies(reduction) ? text(" * {} + lane", schedule_.width) : "");
  }

  void gather_partials(int round) {
    declare_results(round);
    out_.open("for (int split = member; split < {}; split += {})", schedule_.splits, schedule_.group_size);
    for (const loop::Register r : shared_.rounds[round]) combine_into(r, body_.for_its_lanes(r), partial(r, "split"));
    out_.close();
  }

  void store_partials(int round) {
    out_.open("if (is_live && member == 0)");
    for (const loop::Register r : shared_.rounds[round]) {
      out_.line("{}{} = {};", body_.for_its_lanes(r), partial(r, "blockIdx.y"), body_[r]);
    }
    out_.close();
  }

  void print_stores() {
    out_.line("");
    if (schedule_.group_size > 1) out_.line("if (!is_live) return;");
    if (!shared_.inner_stores.empty()) {
      print_loop(stored_registers(shared_.inner_stores), {}, [&](Body& inner) {
        for (const loop::Store& store : shared_.inner_stores) inner.store(store);
      });
    }
    if (shared_.outer_stores.empty()) return;
    if (schedule_.group_size > 1 || is_split()) out_.line("if (member != 0 || blockIdx.y != 0) return;");
    body_.compute(stored_registers(shared_.outer_stores));
    for (const loop::Store& store : shared_.outer_stores) body_.store(store);
  }

  const Shared& shared_;
  const Schedule& schedule_;
  const loop::Program& program_;
  int stage_;
  Writer out_;
  IndexPrinter index_;
  Coordinates coordinates_;
  Body body_;
  Registers kept_;
};

}  // namespace

LoopSource print_loop(const Problem& problem, const loop::Program& program, const Operands& operands,
                      const Schedule& schedule) {
  const Shared shared(problem, program, operands, schedule);
  LoopSource source{.blocks = ceil_div(point_count(shared.lanes.program().parallel), schedule.groups)};
  const int last = schedule.splits > 1 ? count_of(shared.rounds) : 0;
  for (int stage = 0; stage <= last; ++stage) {
    const bool has_loop = stage < last || !shared.inner_stores.empty();
    source.stages.push_back({StagePrinter(shared, stage).print(), has_loop ? schedule.splits : 1});
  }
  if (schedule.splits > 1) source.workspace_bytes = count_of(shared.reductions) * shared.partials_bytes();
  return source;
}

std::string print_prologue(const Problem& problem, const Operands& operands, int threads) {
  constexpr int kMostPrologueTrips = 8;
  const loop::Program& program = problem.program.value();
  Schedule schedule{
      .along = Along::kReduced, .width = widest_lanes(program, Along::kReduced, 8), .group_size = threads};
  schedule.unroll = point_count(program.reduced).bounds().max <= int64_t{kMostPrologueTrips} * threads * schedule.width;
  const Shared shared(problem, program, operands, schedule);
  return StagePrinter(shared, 0).print_as_prologue();
}

}  // namespace temper::cuda
