#include "backends/cpu/loop/stages.h"

#include <algorithm>

#include "backends/cpu/loop/splitting.h"
#include "backends/cpu/loop/tiling.h"
#include "loop/axes.h"

namespace temper::cpu {
namespace {

using loop::Axis;
using loop::Program;
using loop::Register;

// A stage costs a few microseconds to start, and more to bind, so smaller programs stay whole.
constexpr double kLeastPointsToStage = 1 << 17;

std::vector<Axis> chained(std::vector<Axis> axes, const std::vector<Axis>& more) {
  axes.insert(axes.end(), more.begin(), more.end());
  return axes;
}

// ---- Reductions

constexpr int64_t kEnoughTiles = 8;
constexpr int64_t kMostChunks = 64;
constexpr double kLeastChunkPoints = 1 << 14;
constexpr double kLeastChunkTerms = 32;
constexpr int64_t kLongestShortRun = 127;

/// A reduced axis that some load reads as a short run, with the runs of a parallel axis adjacent to it.
std::optional<int> find_short_run(const Program& program) {
  for (const loop::Instruction& load : program.code) {
    if (load.kind != loop::Instruction::Kind::kLoad || !load.is_inner || program.reduced.size() < 2) continue;
    const auto moves_by = [&](const Axis& axis, const Dim& stride) {
      const std::optional<Linear> linear = linear_in(load.index, axis.variable);
      return linear && linear->coefficient == stride;
    };
    for (int i = 0; i < count_of(program.reduced); ++i) {
      const Axis& run = program.reduced[i];
      if (run.extent.value() <= kLongestShortRun && moves_by(run, 1) &&
          point_count(program.reduced) >= 16 * kLeastChunkTerms * static_cast<double>(run.extent.value()) &&
          std::ranges::any_of(program.parallel, [&](const Axis& axis) { return moves_by(axis, run.extent); }))
        return i;
    }
  }
  return std::nullopt;
}

class ReductionSplitter {
 public:
  ReductionSplitter(const Program& program, Tables& tables, std::optional<int> short_run)
      : program_(program), tables_(tables), reduced_(program.reduced) {
    if (short_run) {
      run_.push_back(reduced_[*short_run]);
      reduced_.erase(reduced_.begin() + *short_run);
    }
    const double wanted = std::min({point_count(all_axes(program)) / kLeastChunkPoints,
                                    point_count(reduced_) / kLeastChunkTerms, static_cast<double>(kMostChunks)});
    const auto usable_extent = [&](const Axis& axis) {
      return std::min(axis.extent.value(), static_cast<int64_t>(wanted));
    };
    cut_ = static_cast<int>(std::ranges::max_element(reduced_, {}, usable_extent) - reduced_.begin());
    const int64_t extent = reduced_[cut_].extent.value();
    chunk_length_ = ceil_div(extent, std::max<int64_t>(1, usable_extent(reduced_[cut_])));
    if (chunk_length_ > 64) chunk_length_ = std::min(extent, round_up(chunk_length_, 16));
    chunks_ = axis_of("@chunk", ceil_div(extent, chunk_length_));
  }

  bool has_chunks() const { return chunks_.extent.value() > 1; }

  std::vector<Program> run() && {
    for (const std::vector<Register>& reductions : reduction_passes(program_)) reduce(reductions);
    for (const bool inner : {false, true}) {
      std::vector<loop::Store> stores = program_.stores;
      std::erase_if(stores, [&](const loop::Store& store) { return store.is_inner != inner; });
      if (stores.empty()) continue;
      const Program frame = tables_.frame(inner ? chained(reduced_, results_axes()) : program_.parallel);
      Program stage = stage_of(program_, frame, std::move(stores), inner ? spread_results_ : results_);
      if (inner) order_as_stored(stage);
      add(std::move(stage));
    }
    return std::move(stages_);
  }

 private:
  static Axis axis_of(std::string name, int64_t extent) { return {Dim::index(std::move(name), extent), extent}; }

  static void order_as_stored(Program& stage) {
    std::ranges::stable_sort(stage.parallel, std::greater(), [&](const Axis& axis) {
      const std::optional<Linear> linear = linear_in(stage.stores[0].index, axis.variable);
      return linear ? linear->coefficient.constant().value_or(0) : 0;
    });
  }

  std::vector<Axis> results_axes() const { return chained(program_.parallel, run_); }
  void add(Program stage) { stages_.push_back(loop::with_best_axes(std::move(stage))); }

  /// The reductions do not need each other.
  void reduce(const std::vector<Register>& reductions) {
    std::vector<Tables::Table> partials;
    for (const Register each : reductions)
      partials.push_back(tables_.add(program_.code[each].dtype, chained({chunks_}, results_axes())));
    const int64_t extent = reduced_[cut_].extent.value();
    const int64_t whole = extent / chunk_length_;
    reduce_chunks(reductions, partials, 0, whole, chunk_length_);
    if (extent % chunk_length_ != 0) reduce_chunks(reductions, partials, whole, 1, extent % chunk_length_);

    for (int i = 0; i < count_of(reductions); ++i) {
      const loop::Instruction& reduction = program_.code[reductions[i]];
      const Tables::Table result = results_[reductions[i]] = tables_.add(reduction.dtype, program_.parallel);
      loop::ProgramWriter writer(tables_.frame(program_.parallel, chained({chunks_}, run_)));
      const Register partial = writer.load(partials[i].input, partials[i].index, {});
      writer.store(result.output, result.index, writer.reduce(reduction.combine, partial), false);
      add(writer.finish());
      spread_results_[reductions[i]] = run_.empty() ? result : spread_over_run(result, reduction.dtype);
    }
  }

  void reduce_chunks(const std::vector<Register>& reductions, const std::vector<Tables::Table>& partials, int64_t first,
                     int64_t count, int64_t length) {
    const Axis chunk = axis_of("@part", count);
    std::vector<Axis> reduced = reduced_;
    reduced[cut_] = axis_of("@term", length);
    const auto rewrite = [&](const Dim& dim) {
      return dim.substitute([&](const Atom& symbol) -> std::optional<Dim> {
        if (symbol.name == chunks_.variable.as_symbol()->name) return chunk.variable + first;
        if (symbol.name != reduced_[cut_].variable.as_symbol()->name) return std::nullopt;
        return (chunk.variable + first) * chunk_length_ + reduced[cut_].variable;
      });
    };
    std::vector<loop::Store> stores;
    for (int i = 0; i < count_of(reductions); ++i)
      stores.push_back({partials[i].output, partials[i].index, reductions[i]});
    add(stage_of(program_, tables_.frame(chained({chunk}, results_axes()), reduced), std::move(stores), spread_results_,
                 rewrite));
  }

  /// With a copy for each element of a run, the runs merge into one long axis.
  Tables::Table spread_over_run(const Tables::Table& result, DType dtype) {
    Tables::Table spread = tables_.add(dtype, results_axes());
    loop::ProgramWriter writer(tables_.frame(results_axes()));
    writer.store(spread.output, spread.index, writer.load(result.input, result.index, {}), false);
    add(writer.finish());
    return spread;
  }

  const Program& program_;
  Tables& tables_;
  std::vector<Axis> reduced_;  // Without the run.
  std::vector<Axis> run_;      // One or none. It stays parallel until the partial results are combined.
  int cut_ = 0;
  int64_t chunk_length_ = 1;
  Axis chunks_;
  std::map<Register, Tables::Table> results_;
  std::map<Register, Tables::Table> spread_results_;
  std::vector<Program> stages_;
};

}  // namespace

Program stage_of(const Program& program, Program frame, std::vector<loop::Store> stores,
                 const std::map<Register, Tables::Table>& known, const loop::DimRewrite& rewrite) {
  Program source = program;
  source.stores = std::move(stores);
  for (const auto& [value, table] : known) {
    source.code[value] = {.kind = loop::Instruction::Kind::kLoad,
                          .dtype = program.code[value].dtype,
                          .buffer = table.input,
                          .index = table.index};
  }
  return loop::rewritten(source, std::move(frame), [&](const Dim& dim) { return rewrite ? rewrite(dim) : dim; });
}

double point_count(std::span<const Axis> axes) {
  double points = 1;
  for (const Axis& axis : axes) points *= static_cast<double>(axis.extent.value());
  return points;
}

std::vector<Program> split_reductions(const Program& program, Tables& tables) {
  if (point_count(all_axes(program)) < kLeastPointsToStage || point_count(program.reduced) < 2 * kLeastChunkTerms)
    return {program};
  const Program linear = split_divided_axes(program);
  const std::optional<int> short_run = find_short_run(linear);
  if (!short_run && choose_tiling(linear).parallel_tiles() >= kEnoughTiles) return {program};
  ReductionSplitter splitter(linear, tables, short_run);
  return splitter.has_chunks() ? std::move(splitter).run() : std::vector{program};
}

}  // namespace temper::cpu
