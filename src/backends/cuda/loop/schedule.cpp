#include "backends/cuda/loop/schedule.h"

#include <algorithm>
#include <bit>
#include <charconv>

#include "backends/cuda/gpu_info.h"

namespace temper::cuda {
namespace {

constexpr int kMostUnrolledTrips = 64;

int number_after(std::string_view config, std::string_view key) {
  int value = 0;
  if (const std::size_t at = config.find(key); at != std::string_view::npos) {
    std::from_chars(config.data() + at + key.size(), config.data() + config.size(), value);
  }
  return value;
}

bool is_power_of_two(int value) { return value > 0 && std::has_single_bit(static_cast<unsigned>(value)); }

bool suits(const Schedule& schedule, const loop::Program& program) {
  const auto is_within = [](int value, int most) { return value >= 1 && value <= most; };
  if (!is_within(schedule.group_size, 1024) || !is_within(schedule.groups, 1024) || !is_within(schedule.splits, 4096) ||
      !is_within(schedule.block_threads(), 1024) || schedule.block_threads() % kWarpThreads != 0) {
    return false;
  }
  const bool is_whole_warps = schedule.along == Along::kReduced && schedule.group_size % kWarpThreads == 0;
  return is_power_of_two(schedule.width) && schedule.width <= 16 &&
         allows_lanes(program, schedule.along, schedule.width) &&
         (is_power_of_two(schedule.group_size) || is_whole_warps) && is_power_of_two(schedule.member_stride()) &&
         schedule.transpose_axis >= -1 && schedule.transpose_axis < std::max(count_of(program.parallel) - 1, 0) &&
         (!schedule.unroll ||
          (schedule.splits == 1 && bounded_trips(schedule, Lanes(program, schedule.along, schedule.width))));
}

}  // namespace

std::string Schedule::str() const {
  return text(
      "along={} width={} group_size={} groups={} splits={} unroll={:d} transpose_axis={} transpose_constants={:d}",
      along == Along::kReduced ? "reduced" : "parallel", width, group_size, groups, splits, unroll, transpose_axis,
      transpose_constants);
}

Schedule Schedule::parse(std::string_view config, const loop::Program& program) {
  const Schedule schedule{.along = config.starts_with("along=reduced") ? Along::kReduced : Along::kParallel,
                          .width = number_after(config, "width="),
                          .group_size = number_after(config, "group_size="),
                          .groups = number_after(config, "groups="),
                          .splits = number_after(config, "splits="),
                          .unroll = number_after(config, "unroll=") != 0,
                          .transpose_axis = number_after(config, "transpose_axis="),
                          .transpose_constants = number_after(config, "transpose_constants=") != 0};
  if (schedule.str() != config || !suits(schedule, program)) {
    fail(Code::kDamagedEngine, "{} is not a schedule for this step", quote(config));
  }
  return schedule;
}

Dim point_count(const std::vector<loop::Axis>& axes) {
  Dim count = 1;
  for (const loop::Axis& axis : axes) count *= axis.extent;
  return count;
}

std::optional<int> bounded_trips(const Schedule& schedule, const Lanes& lanes) {
  const int64_t steps = point_count(lanes.program().reduced).bounds().max;
  if (steps < 1) return std::nullopt;
  const int64_t trips = ceil_div(steps, int64_t{schedule.group_size} * schedule.splits);
  return trips <= kMostUnrolledTrips ? std::optional(static_cast<int>(trips)) : std::nullopt;
}

int threads_before_transpose(const Lanes& lanes) { return widest_lanes(lanes.program(), Along::kParallel, 4); }

std::vector<std::vector<loop::Register>> reduction_rounds(const loop::Program& program) {
  std::vector<std::vector<loop::Register>> rounds;
  std::vector<int> rounds_before(program.code.size());
  for (loop::Register r = 0; r < count_of(program.code); ++r) {
    for (const loop::Register operand : program.code[r].operands) {
      rounds_before[r] = std::max(rounds_before[r], rounds_before[operand]);
    }
    if (program.code[r].kind != loop::Instruction::Kind::kReduce) continue;
    if (rounds_before[r] == count_of(rounds)) rounds.emplace_back();
    rounds[rounds_before[r]++].push_back(r);
  }
  return rounds;
}

}  // namespace temper::cuda
