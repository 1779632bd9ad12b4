#include "backends/cuda/loop/estimate.h"

#include <algorithm>
#include <cmath>

namespace temper::cuda {
namespace {

using Kind = loop::Instruction::Kind;

constexpr double kCyclesPerUs = 1700;
constexpr double kLaunchUs = 1;     // A nearly empty kernel in a graph.
constexpr double kLatencyUs = 0.4;  // A load that misses the first cache.
constexpr double kLineBytes = 128;  // The first cache serves one of these a cycle.
constexpr double kBlockCycles = 20;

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

  // At most `threads` go along these axes, from the last to the first. A thread has `width` points of the last.
  void walk_axes(double threads, const Ints& extents, const Ints& strides, double element_bytes, double width) {
    for (int axis = count_of(extents) - 1; axis >= 0 && threads > 1; --axis, width = 1) {
      const double count = std::min(threads, static_cast<double>(extents[axis]) / width);
      walk(count, static_cast<double>(strides[axis]) * element_bytes * width);
      threads /= std::max(count, 1.0);
    }
  }

  double lines() const { return runs_ * std::ceil(run_bytes_ / kLineBytes); }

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
    traffic_bytes_ += std::min(accesses, static_cast<double>(buffer.span_elements.evaluate(sizes))) *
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
  Footprint footprint(kind == Access::Kind::kVector ? bytes * width : bytes);
  if (schedule.along == Along::kReduced) {
    footprint.walk_axes(schedule.team, reduced_extents_, transfer.reduced_strides, bytes, width);
    footprint.walk_axes(schedule.teams, parallel_extents_, transfer.parallel_strides, bytes, 1);
  } else if (schedule.across >= 0) {
    footprint.walk(threads_before_turning(lanes),
                   static_cast<double>(transfer.parallel_strides.back()) * bytes * width);
    footprint.walk(kWarpThreads, static_cast<double>(transfer.parallel_strides[schedule.across]) * bytes);
  } else {
    footprint.walk_axes(schedule.teams, parallel_extents_, transfer.parallel_strides, bytes, width);
    footprint.walk_axes(schedule.team, reduced_extents_, transfer.reduced_strides, bytes, 1);
  }
  // The first cache does not gather stores, so those that fill only part of a line cost more.
  const double instructions = kind == Access::Kind::kScattered ? width : 1;
  return instructions * footprint.lines() * (transfer.store != nullptr ? 2 : 1);
}

double Workload::estimate_us(const Schedule& schedule, const Lanes& lanes, const GpuInfo& gpu) const {
  const bool is_along_rows = schedule.along == Along::kReduced;
  const double width = schedule.width;
  const double groups = static_cast<double>(points()) / (is_along_rows ? 1 : width);
  const double trips =
      std::ceil(static_cast<double>(steps()) / (is_along_rows ? width : 1) / schedule.team / schedule.splits);
  const double blocks = std::ceil(groups / schedule.teams) * schedule.splits;
  const double rereads = schedule.keeps ? 1 : std::max(loops_, 1);

  // What one warp costs its SM, which issues four instructions a cycle.
  double cache = 0;
  for (const Transfer& transfer : transfers_) {
    const double times = transfer.is_inner ? trips * (transfer.load != nullptr ? rereads : 1) : 1;
    cache += times * cache_cycles(transfer, schedule, lanes);
  }
  const double addressing = 4.0 * count_of(transfers_) + 6.0 * count_of(reduced_extents_);
  const double exchanges = rounds_ * std::log2(schedule.team) * (is_along_rows ? 1 : width);
  const double instructions = 20 + 6.0 * count_of(parallel_extents_) + outer_operations_ * (is_along_rows ? 1 : width) +
                              trips * (inner_operations_ * width * (1 + rereads) / 2 + addressing * rereads) +
                              4 * exchanges;
  const double warps_a_block = static_cast<double>(schedule.block_threads()) / kWarpThreads;
  const double block_cycles = kBlockCycles + warps_a_block * std::max(cache, instructions / 4);
  const double issue_us = std::ceil(blocks / gpu.sm_count) * block_cycles / kCyclesPerUs;

  // A thread has a few loads in flight at once, or all if it keeps its values, which takes registers.
  const double waits = schedule.keeps || loops_ == 0 ? 1 : rereads * std::ceil(trips / 4);
  const double barriers = schedule.team * schedule.member_stride() > kWarpThreads ? rounds_ : 0;
  const double thread_us = waits * kLatencyUs + (2 * instructions + 20 * exchanges + 100 * barriers) / kCyclesPerUs;
  const double registers = std::max(32.0, schedule.keeps ? 24 + 1.5 * trips * width : 0);
  const double resident =
      std::min({static_cast<double>(gpu.threads_per_sm), 65536 / registers, 32.0 * schedule.block_threads()});
  const double latency_us = std::max(1.0, blocks * schedule.block_threads() / resident / gpu.sm_count) * thread_us;

  const double memory_us = traffic_bytes_ / (0.85 * gpu.memory_bytes_per_us);
  const double kernels = schedule.splits > 1 ? rounds_ + 1 : 1;
  // The three overlap, though never perfectly.
  return kernels * kLaunchUs + (kernels - 1) * kLatencyUs +
         std::sqrt(issue_us * issue_us + latency_us * latency_us + memory_us * memory_us);
}

}  // namespace temper::cuda
