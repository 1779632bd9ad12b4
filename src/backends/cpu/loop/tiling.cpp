#include "backends/cpu/loop/tiling.h"

#include <algorithm>
#include <limits>

#include "backends/cpu/loop/stages.h"

namespace temper::cpu {
namespace {

using Kind = loop::Instruction::Kind;

// 4 KiB of f32, so that the handful of values that are live at once stay in L1.
constexpr int64_t kTileElements = 1024;
// A reduced axis up to this long is kept whole, which saves computing its values again for each reduction.
constexpr int64_t kLongestWholeAxis = 8192;
constexpr int64_t kTransposingColumns = 64;
constexpr int64_t kLineFloats = 16;

/// From best to worst.
enum class Motion : std::uint8_t { kStill, kAdjacent, kStrided, kGathered, kIrregular };
/// How one load or store moves along each axis.
using Access = std::vector<Motion>;

Motion motion_of(const Dim& index, const Dim& variable) {
  const std::optional<Linear> linear = linear_in(index, variable);
  if (!linear || !linear->coefficient.is_constant()) return Motion::kIrregular;
  if (linear->coefficient == 0) return Motion::kStill;
  return linear->coefficient == 1 ? Motion::kAdjacent : Motion::kStrided;
}

struct Motions {
  std::vector<Access> accesses;
  std::vector<Access> values;  ///< For each register. Only `kStill` or not matters here.
};

Motions describe_motions(const loop::Program& program) {
  const std::vector<loop::Axis> axes = all_axes(program);
  const auto access_of = [&](const Dim& index) {
    Access access;
    for (const loop::Axis& axis : axes) access.push_back(motion_of(index, axis.variable));
    return access;
  };
  std::vector<Access> accesses;
  std::vector<Access> values;
  for (const loop::Instruction& instruction : program.code) {
    Access access = access_of(instruction.index);
    for (int axis = 0; axis < count_of(axes); ++axis) {
      const auto moves = [&](loop::Register operand) { return values[operand][axis] != Motion::kStill; };
      if (std::any_of(instruction.operands.begin(), instruction.operands.end(), moves))
        access[axis] = std::max(access[axis], Motion::kGathered);
    }
    if (instruction.kind == Kind::kLoad) accesses.push_back(access);
    values.push_back(std::move(access));
  }
  for (const loop::Store& store : program.stores) accesses.push_back(access_of(store.index));
  return {std::move(accesses), std::move(values)};
}

Motion motion_along(const Access& access, int axis) { return axis == kNoAxis ? Motion::kStill : access[axis]; }

void size_tile(Tiling& tiling, int64_t column_limit, int64_t row_multiple = 1) {
  if (tiling.column_axis != kNoAxis) {
    const int64_t extent = std::max<int64_t>(1, tiling.extents[tiling.column_axis]);
    const bool stays_whole = extent <= (tiling.is_reduced(tiling.column_axis) ? kLongestWholeAxis : column_limit);
    tiling.columns = stays_whole ? extent : round_up(ceil_div(extent, ceil_div(extent, column_limit)), 16);
  }
  if (tiling.row_axis != kNoAxis) {
    const int64_t extent = std::max<int64_t>(1, tiling.extents[tiling.row_axis]);
    tiling.rows = ceil_div(extent, ceil_div(extent, ceil_div(kTileElements, tiling.columns)));
    if (tiling.rows * 2 > row_multiple) tiling.rows = std::min(extent, round_up(tiling.rows, row_multiple));
  }
}

double access_cycles(const Tiling& tiling, const Access& access) {
  const auto elements = static_cast<double>(tiling.rows * tiling.columns);
  const Motion along_rows = motion_along(access, tiling.row_axis);
  switch (motion_along(access, tiling.column_axis)) {
    case Motion::kIrregular:
      return (along_rows == Motion::kStill ? 4 : 8) * elements;
    case Motion::kGathered:
      return 1.5 * elements;
    case Motion::kStrided:
      return (along_rows <= Motion::kAdjacent && tiling.rows > 1 ? 1 : 3) * elements;
    default:
      break;
  }
  // Rows that are far apart cost a little more, which breaks ties in favour of the order in memory.
  return static_cast<double>(tiling.rows) * (along_rows >= Motion::kGathered ? 20 : 1);
}

double estimate_cycles(const Tiling& tiling, const loop::Program& program, const Motions& motions) {
  const auto rows = static_cast<double>(tiling.rows);
  const auto vectors = static_cast<double>(ceil_div(tiling.columns, 16));
  double per_tile = 0;
  for (int i = 0; i < count_of(program.code); ++i) {
    const loop::Instruction& instruction = program.code[i];
    per_tile += 25;
    if (instruction.kind == Kind::kMap || instruction.kind == Kind::kReduce) {
      const bool has_rows = motion_along(motions.values[i], tiling.row_axis) != Motion::kStill;
      const bool has_columns = motion_along(motions.values[i], tiling.column_axis) != Motion::kStill;
      per_tile += (has_rows ? rows : 1) * (has_columns ? 4 + 1.5 * vectors : 0.1);
    }
    if (instruction.kind == Kind::kReduce && tiling.is_reduced(tiling.column_axis)) per_tile += rows * 15;
  }
  for (const Access& access : motions.accesses) per_tile += access_cycles(tiling, access);
  return per_tile * static_cast<double>(tiling.parallel_tiles()) *
         static_cast<double>(std::max<int64_t>(1, tiling.reduced_tiles()));
}

/// Counts it against a long program if its tiles are too few to share.
double cycles_with_threads(const Tiling& tiling) {
  constexpr double kWorthSharing = 30000;
  const auto tiles = static_cast<double>(std::max<int64_t>(1, tiling.parallel_tiles()));
  return tiling.cycles + std::max(0.0, tiling.cycles - kWorthSharing) / tiles;
}

Tiling untiled(const loop::Program& program, const Bindings& bindings) {
  Tiling tiling;
  for (const loop::Axis& axis : all_axes(program)) tiling.extents.push_back(axis.extent.evaluate(bindings));
  tiling.parallel_count = count_of(program.parallel);
  return tiling;
}

}  // namespace

int64_t Tiling::parallel_tiles() const {
  int64_t tiles = 1;
  for (int axis = 0; axis < parallel_count; ++axis) tiles = checked_mul(tiles, steps_along(axis));
  return tiles;
}

int64_t Tiling::reduced_tiles() const {
  int64_t tiles = 1;
  for (int axis = parallel_count; axis < axis_count(); ++axis) tiles = checked_mul(tiles, steps_along(axis));
  return tiles;
}

std::vector<loop::Axis> all_axes(const loop::Program& program) {
  std::vector<loop::Axis> axes = program.parallel;
  axes.insert(axes.end(), program.reduced.begin(), program.reduced.end());
  return axes;
}

std::vector<std::vector<loop::Register>> reduction_passes(const loop::Program& program) {
  std::vector<int> levels;  // For each register, the passes that it needs.
  std::vector<std::vector<loop::Register>> passes;
  for (const loop::Instruction& instruction : program.code) {
    int level = 0;
    for (const loop::Register operand : instruction.operands) level = std::max(level, levels[operand]);
    if (instruction.kind == Kind::kReduce) {
      passes.resize(std::max(count_of(passes), ++level));
      passes[level - 1].push_back(count_of(levels));
    }
    levels.push_back(level);
  }
  return passes;
}

Tiling choose_tiling(const loop::Program& program) {
  const Motions motions = describe_motions(program);
  Tiling tiling = untiled(program, {});
  Tiling best = tiling;
  best.cycles = estimate_cycles(tiling, program, motions);
  // Inner axes come first, and win ties.
  for (int column_axis = tiling.axis_count() - 1; column_axis >= 0; --column_axis) {
    for (int row_axis = tiling.axis_count() - 1; row_axis >= kNoAxis; --row_axis) {
      if (row_axis == column_axis) continue;
      if (has_long_nested_sums(program) && tiling.is_reduced(column_axis) && !tiling.is_reduced(row_axis)) continue;
      const bool transposes = std::ranges::any_of(motions.accesses, [&](const Access& access) {
        return access[column_axis] == Motion::kStrided && motion_along(access, row_axis) == Motion::kAdjacent;
      });
      tiling.row_axis = row_axis;
      tiling.column_axis = column_axis;
      tiling.rows = 1;
      if (transposes) {
        size_tile(tiling, std::max(kTransposingColumns, kTileElements / (tiling.extents[row_axis] + 1)), kLineFloats);
      } else {
        size_tile(tiling, kTileElements);
      }
      tiling.cycles = estimate_cycles(tiling, program, motions);
      if (cycles_with_threads(tiling) < 0.97 * cycles_with_threads(best)) best = tiling;
    }
  }
  return best;
}

Tiling epilogue_tiling(const loop::Program& program, const Bindings& bindings, int64_t columns) {
  Tiling tiling = untiled(program, bindings);
  TEMPER_CHECK(tiling.parallel_count == 3 && tiling.axis_count() == 3);
  tiling.row_axis = 1;
  tiling.column_axis = 2;
  size_tile(tiling, std::min(columns, kTileElements));
  return tiling;
}

}  // namespace temper::cpu
