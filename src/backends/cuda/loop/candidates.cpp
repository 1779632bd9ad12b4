#include "backends/cuda/loop/candidates.h"

#include <algorithm>
#include <bit>
#include <set>

#include "backends/cuda/loop/estimate.h"
#include "backends/cuda/loop/transposed_constants.h"

namespace temper::cuda {
namespace {

constexpr int kVectorBytes = 16;
constexpr int kMostLanes = 8;
constexpr int kSpreadLanes = 4;
constexpr int kMostOperations = 1024;

int64_t power_of_two_from(int64_t value) { return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(value))); }

void sort_best_first(std::vector<RankedSchedule>& schedules) {
  std::stable_sort(schedules.begin(), schedules.end(),
                   [](const RankedSchedule& a, const RankedSchedule& b) { return a.estimate_us < b.estimate_us; });
}

class Enumerator {
 public:
  Enumerator(const loop::Program& program, const Bindings& typical, const GpuInfo& gpu)
      : program_(program), gpu_(gpu), work_(program, typical) {}

  std::vector<RankedSchedule> run() && {
    for (const int width : widths(Along::kParallel)) add_along_parallel(Lanes(program_, Along::kParallel, width));
    if (!program_.reduced.empty()) {
      for (const int width : widths(Along::kReduced)) add_along_reduced(Lanes(program_, Along::kReduced, width));
    }
    sort_best_first(found_);
    return std::move(found_);
  }

 private:
  // The widths to try: a full vector of the narrowest type that is contiguous along the axis; half that, for more
  // threads; and 1.
  std::set<int> widths(Along along) const {
    int64_t narrowest_bytes = kVectorBytes;
    for (const Workload::Transfer& transfer : work_.transfers()) {
      const Ints& strides = along == Along::kParallel ? transfer.parallel_strides : transfer.reduced_strides;
      if (!strides.empty() && strides.back() == 1) narrowest_bytes = std::min(narrowest_bytes, transfer.element_bytes);
    }
    int most = std::min(kMostLanes, static_cast<int>(kVectorBytes / narrowest_bytes));
    // Each lane is another copy of the code, which NVRTC takes long over.
    while (most > 1 && most * count_of(program_.code) > kMostOperations) most /= 2;
    const int widest = widest_lanes(program_, along, most);
    std::set<int> widths{1, std::max(widest / 2, 1), widest};
    // Without vectors, lanes that are spread out still keep more loads in flight, and share their addressing.
    if (program_.reduced.empty() && most >= kSpreadLanes && widest < kSpreadLanes) widths.insert(kSpreadLanes);
    return widths;
  }

  // Axes other than the last along which some access is contiguous, although it is not along the last.
  std::set<int> transposed_axes() const {
    std::set<int> axes;
    for (const Workload::Transfer& transfer : work_.transfers()) {
      const Ints& strides = transfer.parallel_strides;
      if (strides.empty() || strides.back() <= 1) continue;
      const auto contiguous = std::find(strides.begin(), strides.end(), 1);
      if (contiguous != strides.end()) axes.insert(static_cast<int>(contiguous - strides.begin()));
    }
    return axes;
  }

  void add_along_parallel(const Lanes& lanes) {
    const Schedule base{.along = Along::kParallel, .width = lanes.width()};
    const auto with = [&](int group_size, int groups) {
      Schedule schedule = base;
      schedule.group_size = group_size;
      schedule.groups = groups;
      return schedule;
    };
    // Large blocks are for threads with so little to do that starting blocks is the limit.
    for (const int threads : {128, 256, work_.steps() * lanes.width() < kMostLanes ? 1024 : 512}) {
      add_variants(with(1, threads), lanes);
    }
    for (const int axis : transposed_axes()) {
      Schedule schedule = with(1, 256);
      schedule.transpose_axis = axis;
      add(schedule, lanes);
    }
    if (work_.points() == 1) return;
    for (const int group_size : {4, 8, 16, 32, 64}) {
      if (2 * group_size > work_.steps()) break;
      for (const int threads : {128, 256}) add_variants(with(group_size, threads / group_size), lanes);
    }
  }

  void add_along_reduced(const Lanes& lanes) {
    const int64_t steps = ceil_div(work_.steps(), lanes.width());
    std::set<int64_t> group_sizes;
    for (const int trips : {1, 2, 3, 4, 8, 16}) {
      const int64_t threads = ceil_div(steps, trips);
      group_sizes.insert(threads <= kWarpThreads ? power_of_two_from(threads)
                                                 : std::min<int64_t>(round_up(threads, kWarpThreads), 1024));
    }
    for (const int64_t size : {32, 256}) group_sizes.insert(std::min(size, power_of_two_from(steps)));
    for (const int64_t size : group_sizes) {
      const int group_size = static_cast<int>(size);
      for (const int groups : std::set{std::max(128 / group_size, 1), std::max(256 / group_size, 1)}) {
        add_variants({.along = Along::kReduced, .width = lanes.width(), .group_size = group_size, .groups = groups},
                     lanes);
      }
    }
  }

  void add_variants(Schedule schedule, const Lanes& lanes) {
    add(schedule, lanes);
    if (program_.reduced.empty()) return;
    if (const int splits = splits_to_fill_gpu(schedule); splits > 1) {
      Schedule split = schedule;
      split.splits = splits;
      add(split, lanes);
    }
    schedule.unroll = true;
    if (fits_in_registers(schedule, lanes)) add(schedule, lanes);
  }

  int splits_to_fill_gpu(const Schedule& schedule) const {
    const bool is_along_rows = schedule.along == Along::kReduced;
    const int64_t blocks = ceil_div(work_.points(), int64_t{schedule.groups} * (is_along_rows ? 1 : schedule.width));
    const int64_t trips = work_.steps() / (int64_t{schedule.group_size} * (is_along_rows ? schedule.width : 1));
    if (blocks >= gpu_.sm_count || schedule.group_size == 1) return 1;
    const int64_t wanted = int64_t{gpu_.sm_count} * 1024 / schedule.block_threads() / blocks;
    // Each block adds up all the partial results again, which must not outweigh its own share.
    return static_cast<int>(std::min({wanted, trips / 4, int64_t{schedule.group_size} * 8}));
  }

  bool fits_in_registers(const Schedule& schedule, const Lanes& lanes) const {
    const std::optional<int> trips = bounded_trips(schedule, lanes);
    int64_t bytes_a_point = sizeof(float);
    for (const Workload::Transfer& transfer : work_.transfers()) {
      if (transfer.is_inner && transfer.load != nullptr) bytes_a_point += transfer.element_bytes;
    }
    const int registers = std::min(160, 65536 / schedule.block_threads() - 20);
    return trips && bytes_a_point * *trips * schedule.width <= int64_t{4} * registers;
  }

  void add(const Schedule& schedule, const Lanes& lanes) {
    found_.push_back({schedule, work_.estimate_us(schedule, lanes, gpu_)});
  }

  const loop::Program& program_;
  const GpuInfo& gpu_;
  Workload work_;
  std::vector<RankedSchedule> found_;
};

}  // namespace

std::vector<RankedSchedule> rank_schedules(const loop::Program& program, const Bindings& typical, const GpuInfo& gpu) {
  return Enumerator(program, typical, gpu).run();
}

std::vector<RankedSchedule> rank_schedules(const Problem& problem, const Bindings& typical, const GpuInfo& gpu) {
  std::vector<RankedSchedule> ranked = rank_schedules(problem.program.value(), typical, gpu);
  const TransposedConstants transposed = transpose_constants(problem);
  if (transposed.inputs.empty()) return ranked;
  std::erase_if(ranked, [](const RankedSchedule& each) { return each.schedule.along == Along::kParallel; });
  for (RankedSchedule each : rank_schedules(transposed.program, typical, gpu)) {
    each.schedule.transpose_constants = true;
    if (each.schedule.along == Along::kParallel) ranked.push_back(each);
  }
  sort_best_first(ranked);
  return ranked;
}

}  // namespace temper::cuda
