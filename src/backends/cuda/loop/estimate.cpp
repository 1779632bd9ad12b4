#include "backends/cuda/loop/estimate.h"

#include <algorithm>
#include <cmath>

namespace temper::cuda {
namespace {

using Kind = loop::Instruction::Kind;

// Measured on an H200, with bench/cuda_steps.
constexpr double kLoopLaunchUs = 0.65;  // A nearly empty kernel that overlaps the one before.
constexpr double kLatencyUs = 0.25;     // A load that misses L1.
constexpr double kBlockUs = 0.0006;     // The GPU starts one block at a time; one with shared memory takes twice this.
constexpr double kCachedSpeedUp = 1.8;  // L2's bandwidth over DRAM's.
constexpr double kLineBytes = 128;      // L1 serves one cache line per cycle.
constexpr double kSectorBytes = 32;     // L1 is filled in sectors.
constexpr double kFirstCacheBytes = 64 << 10;

double operations_of(const loop::Instruction& instruction) {
  if (instruction.kind == Kind::kConstant) return 0;
  if (instruction.kind != Kind::kMap) return 1;
  const bool is_function = instruction.op >= ScalarOp::kSqrt && instruction.op <= ScalarOp::kGeluTanh;
  const bool is_division = instruction.op >= ScalarOp::kDiv && instruction.op <= ScalarOp::kPow;
  return is_function || is_division ? 10 : 1;
}

Ints extents_at(const std::vector<loop::Axis>& axes, const Bindings& sizes) {
  Ints extents;
  for (const loop::Axis& axis : axes) extents.push_back(std::max<int64_t>(axis.extent.evaluate(sizes), 1));
  return extents;
}

// `origin` has every axis at 0, and is left so.
Ints strides_at(const Dim& index, const std::vector<loop::Axis>& axes, Bindings& origin) {
  Ints strides;
  const int64_t first = index.evaluate(origin);
  for (const loop::Axis& axis : axes) {
    const Atom* variable = axis.variable.as_symbol();
    if (variable != nullptr) origin[variable->name] = 1;
    strides.push_back(std::abs(index.evaluate(origin) - first));
    if (variable != nullptr) origin[variable->name] = 0;
  }
  return strides;
}

// The cache lines that a warp's access touches, followed as its threads go along one axis after another.
class Footprint {
 public:
  explicit Footprint(double bytes_a_thread) : run_bytes_(bytes_a_thread) {}

  void walk(double count, double stride_bytes) {
    count = std::clamp(count, 1.0, threads_left_);
    threads_left_ /= count;
    if (stride_bytes <= std::max(run_bytes_, kLineBytes)) {
      run_bytes_ += (count - 1) * stride_bytes;
    } else {
      runs_ *= count;
    }
  }

  // At most `threads` go along these axes, from the last to the first. A thread has `width` points of the last, and
  // its neighbour is `step` further.
  void walk_axes(double threads, const Ints& extents, const Ints& strides, double element_bytes, double width = 1,
                 double step = 1) {
    for (int axis = count_of(extents) - 1; axis >= 0 && threads > 1; --axis, width = step = 1) {
      const double count = std::min(threads, static_cast<double>(extents[axis]) / width);
      walk(count, static_cast<double>(strides[axis]) * element_bytes * step);
      threads /= std::max(count, 1.0);
    }
  }

  double lines() const { return runs_ * std::ceil(run_bytes_ / kLineBytes); }
  bool wastes_sectors() const { return run_bytes_ < kSectorBytes && runs_ > 1; }

 private:
  double threads_left_ = kWarpThreads;
  double run_bytes_;
  double runs_ = 1;
};

}  // namespace

Workload::Workload(const loop::Program& program, const Bindings& sizes)
    : program_(program),
      parallel_extents_(extents_at(program.parallel, sizes)),
      reduced_extents_(extents_at(program.reduced, sizes)),
      rounds_(count_of(reduction_rounds(program))) {
  Bindings origin = sizes;
  for (const auto* axes : {&program.parallel, &program.reduced}) {
    for (const loop::Axis& axis : *axes) {
      if (const Atom* variable = axis.variable.as_symbol()) origin[variable->name] = 0;
    }
  }
  const auto add = [&](Transfer transfer, const loop::Buffer& buffer, const Dim& index) {
    transfer.element_bytes = dtype_size_bytes(buffer.dtype);
    transfer.parallel_strides = strides_at(index, program.parallel, origin);
    transfer.reduced_strides = strides_at(index, program.reduced, origin);
    const double accesses = static_cast<double>(points()) * static_cast<double>(transfer.is_inner ? steps() : 1);
    transfer.distinct_bytes = std::min(accesses, static_cast<double>(buffer.span_elements.evaluate(sizes))) *
                              static_cast<double>(transfer.element_bytes);
    transfers_.push_back(std::move(transfer));
  };
  for (const loop::Instruction& instruction : program.code) {
    const bool is_inner = instruction.is_inner || instruction.kind == Kind::kReduce;
    (is_inner ? inner_operations_ : outer_operations_) += operations_of(instruction);
    if (instruction.kind != Kind::kLoad) continue;
    add({.load = &instruction, .is_inner = is_inner}, program.inputs[instruction.buffer], instruction.index);
  }
  loops_ = rounds_;
  for (const loop::Store& store : program.stores) {
    add({.store = &store, .is_inner = store.is_inner}, program.outputs[store.buffer], store.index);
    if (store.is_inner) loops_ = rounds_ + 1;
  }
}

Access::Kind Workload::access_kind(const Transfer& transfer, const Lanes& lanes) const {
  if (transfer.load != nullptr) return lanes.access(lanes.program().code[transfer.load - program_.code.data()]).kind;
  return lanes.access(lanes.program().stores[transfer.store - program_.stores.data()]).kind;
}

double Workload::cache_cycles(const Transfer& transfer, const Schedule& schedule, const Lanes& lanes) const {
  const Access::Kind kind = access_kind(transfer, lanes);
  const auto bytes = static_cast<double>(transfer.element_bytes);
  const double width = schedule.width;
  const double step = lanes.thread_step();
  Footprint footprint(kind == Access::Kind::kVector ? bytes * width : bytes);
  if (schedule.along == Along::kReduced) {
    footprint.walk_axes(schedule.group_size, reduced_extents_, transfer.reduced_strides, bytes, width, step);
    footprint.walk_axes(schedule.groups, parallel_extents_, transfer.parallel_strides, bytes);
  } else if (schedule.transpose_axis >= 0) {
    footprint.walk(threads_before_transpose(lanes),
                   static_cast<double>(transfer.parallel_strides.back()) * bytes * step);
    footprint.walk(kWarpThreads, static_cast<double>(transfer.parallel_strides[schedule.transpose_axis]) * bytes);
  } else {
    footprint.walk_axes(schedule.groups, parallel_extents_, transfer.parallel_strides, bytes, width, step);
    footprint.walk_axes(schedule.group_size, reduced_extents_, transfer.reduced_strides, bytes);
  }
  const double instructions = kind == Access::Kind::kScattered ? width : 1;
  if (transfer.store != nullptr) return 2 * instructions * footprint.lines();  // L1 does not combine stores.
  if (transfer.distinct_bytes <= kFirstCacheBytes) return std::max(instructions, footprint.lines()) / 2;
  return instructions * footprint.lines() * (footprint.wastes_sectors() ? 2 : 1);
}

struct Workload::Share {
  double blocks;
  double trips;      // Iterations of each loop, per thread.
  double partials;   // Partial results that a thread reads, over all kernels.
  double reads;      // Of each inner operand.
  double exchanges;  // Between the threads of a thread group.
  double barriers;
  double instructions;  // Of a thread.
};

Workload::Share Workload::share_under(const Schedule& schedule) const {
  const double point_lanes = schedule.along == Along::kParallel ? schedule.width : 1;
  const double step_lanes = schedule.width / point_lanes;
  const double gatherings = schedule.splits > 1 ? rounds_ * (rounds_ + 1) / 2.0 : 0;
  Share share{
      .blocks = std::ceil(static_cast<double>(points()) / point_lanes / schedule.groups) * schedule.splits,
      .trips = std::ceil(static_cast<double>(steps()) / step_lanes / schedule.group_size / schedule.splits),
      .partials = gatherings * static_cast<double>(ceil_div(schedule.splits, schedule.group_size)) * point_lanes,
      .reads = schedule.unroll ? 1.0 : std::max(loops_, 1),
      .exchanges = (rounds_ + gatherings) * std::log2(schedule.group_size) * point_lanes,
      .barriers = schedule.group_size > 1 && schedule.group_size * schedule.member_stride() > kWarpThreads
                      ? rounds_ + gatherings
                      : 0};
  const double addressing =
      3.0 * count_of(transfers_) + (schedule.group_size > 1 ? 6.0 * count_of(reduced_extents_) : 0);
  share.instructions =
      20 + 6.0 * count_of(parallel_extents_) + outer_operations_ * point_lanes +
      share.trips * (inner_operations_ * schedule.width * (1 + share.reads) / 2 + addressing * share.reads) +
      4 * share.exchanges + 4 * share.partials;
  return share;
}

// The time that the SMs need to issue all the instructions, four a cycle, or their L1 caches to serve them.
double Workload::issue_us(const Share& share, const Schedule& schedule, const Lanes& lanes, const GpuInfo& gpu) const {
  double cache = 8 * share.partials;
  for (const Transfer& transfer : transfers_) {
    const double times = transfer.is_inner ? share.trips * (transfer.load != nullptr ? share.reads : 1) : 1;
    cache += times * cache_cycles(transfer, schedule, lanes);
  }
  const double warps = std::ceil(share.blocks / gpu.sm_count) * schedule.block_threads() / kWarpThreads;
  return warps * std::max(cache, share.instructions / 4) / gpu.cycles_per_us();
}

// The time of one thread, for each wave of them. It has a few loads in flight, or all if it spends registers on that.
double Workload::latency_us(const Share& share, const Schedule& schedule, const GpuInfo& gpu) const {
  const double waits = schedule.unroll || loops_ == 0 ? 1 : share.reads * std::ceil(share.trips / 6);
  const double thread_us = (waits + std::ceil(share.partials / 4)) * kLatencyUs +
                           (share.instructions + 10 * share.exchanges + 50 * share.barriers) / gpu.cycles_per_us();
  const double registers = std::max(32.0, schedule.unroll ? 24 + 1.5 * share.trips * schedule.width : 0);
  const double resident_threads = std::min(static_cast<double>(gpu.threads_per_sm), 65536 / registers);
  return std::max(1.0, share.blocks * schedule.block_threads() / resident_threads / gpu.sm_count) * thread_us;
}

double Workload::memory_us(const Share& share, const Schedule& schedule, const GpuInfo& gpu) const {
  double distinct_bytes = 0;
  double moved_bytes = 0;
  for (const Transfer& transfer : transfers_) {
    distinct_bytes += transfer.distinct_bytes;
    const bool is_read_again = schedule.splits > 1 && transfer.is_inner && transfer.load != nullptr;
    moved_bytes += transfer.distinct_bytes * (is_read_again ? share.reads : 1);
  }
  const bool is_cached = distinct_bytes < 0.6 * static_cast<double>(gpu.l2_bytes);
  return moved_bytes / (0.9 * gpu.memory_bytes_per_us * (is_cached ? kCachedSpeedUp : 1));
}

double Workload::estimate_us(const Schedule& schedule, const Lanes& lanes, const GpuInfo& gpu) const {
  const Share share = share_under(schedule);
  const double kernels = schedule.splits > 1 ? rounds_ + 1 : 1;
  const double starting_us =
      share.blocks * (schedule.splits > 1 ? loops_ : 1) * kBlockUs * (share.barriers > 0 ? 2 : 1);
  // The limits overlap, though never perfectly, so they are combined as a 3-norm.
  double cubes = 0;
  for (const double limit_us : {starting_us, issue_us(share, schedule, lanes, gpu), latency_us(share, schedule, gpu),
                                memory_us(share, schedule, gpu)}) {
    cubes += limit_us * limit_us * limit_us;
  }
  return kernels * kLoopLaunchUs + std::cbrt(cubes);
}

}  // namespace temper::cuda
