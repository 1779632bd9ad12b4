#include "backends/cuda/kernels/hopper_attention_layout.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "backends/cuda/kernels/tiling.h"
#include "backends/cuda/kernels/wgmma_text.h"

namespace temper::cuda {

std::vector<HopperAttentionLayout::Tiling> HopperAttentionLayout::tilings(const GpuInfo& gpu,
                                                                          const AttentionProblem& problem) {
  // As stages of keys and of queries, best first.
  constexpr std::array<std::pair<int, int>, 4> kRings = {{{4, 2}, {3, 2}, {2, 2}, {2, 1}}};
  std::vector<Tiling> tilings;
  for (const int warpgroups : {1, 2, 3, 4}) {
    for (const int step_keys : {32, 48, 64, 80, 96, 112, 128, 160, 176, 192, 208}) {
      for (const auto& [stages, query_stages] : kRings) {
        const Tiling tiling{warpgroups, step_keys, stages, query_stages};
        if (!HopperAttentionLayout(gpu, problem, tiling).fits()) continue;
        tilings.push_back(tiling);
        break;
      }
    }
  }
  return tilings;
}

HopperAttentionLayout::HopperAttentionLayout(const GpuInfo& gpu, const AttentionProblem& problem, const Tiling& tiling)
    : gpu_(gpu),
      problem_(problem),
      tiling_(tiling),
      head_(problem.q.shape[3].value()),
      slices_(problem, 256),
      jobs_(problem.q.shape[0] * problem.q.shape[2] * slices_.count * ceil_div(problem.q.shape[1], tile_queries())),
      block_mask_words_(
          uses_block_mask() ? mask_extent(0) * mask_tiles() * ceil_div(problem.k.shape[1], tiling.step_keys) : 0) {}

bool HopperAttentionLayout::fits() const {
  const Tiling& t = tiling_;
  return t.warpgroups <= 4 && t.step_keys % 16 == 0 && t.step_keys <= 256 && t.stages >= 2 && t.stages <= 8 &&
         t.query_stages <= 2 && spare_registers() >= 0 && shared_bytes() <= shared_budget_bytes(gpu_, 1) &&
         // The assembler wants one MMA's sums to fit in the registers that a thread starts with.
         std::max<int64_t>(slices_.size, t.step_keys) / 2 + 32 <= register_budget(threads(), 1);
}

// Fitted to timings on an H200, at heads of 40 to 512 and lengths of 128 to 4096.
double HopperAttentionLayout::estimate_us(const Bindings& typical) const {
  const Tiling& t = tiling_;
  // In cycles for each key: a warpgroup's MMAs, and its masking. An MMA with few columns waits for its queries to come
  // from shared memory.
  const double narrowness = holds_queries() ? 1 : std::max(1.03, 0.5 + 32.0 / t.step_keys);
  const double products =
      (narrowness * static_cast<double>(round_up(head_, 16)) + static_cast<double>(slices_.size)) / 32;
  const double masking = !problem_.mask ? 0 : uses_block_mask() ? 0.5 : mask_extent(2) == 1 ? 4 : 12;
  // A step takes as long as the warpgroups keep the multiprocessor busy, or as one of them needs to get through it.
  const double busy = std::max((products + 1.3) * t.step_keys + 60, 4.7 * t.step_keys + 110) + masking * t.step_keys;
  const double latency = (products + masking + 3 + 4 * t.warpgroups) * t.step_keys + 60;
  const double step = std::max(t.warpgroups * busy, latency);
  const double overhead = 800 * t.warpgroups + (t.query_stages == 1 && !holds_queries() ? 600 : 0);

  const int64_t keys = problem_.k.shape[1].evaluate(typical);
  const auto job = [&](int64_t seen) { return static_cast<double>(ceil_div(seen, t.step_keys)) * step + overhead; };
  const double share = static_cast<double>(jobs_.evaluate(typical)) / gpu_.sm_count;
  double cycles = std::ceil(share) * job(keys);
  if (problem_.op.causal) {
    const int64_t first_seen =
        std::clamp<int64_t>(keys - problem_.q.shape[1].evaluate(typical) + tile_queries(), 0, keys);
    cycles = std::min(cycles, std::max(job(keys), (share + 0.3) * (job(first_seen) + job(keys)) / 2));
  }
  const double launches = preparation_shape(typical).grid.x == 0 ? 2 : uses_block_mask() ? 4 : 3;
  return launches * kLaunchUs + cycles / gpu_.cycles_per_us();
}

KernelText HopperAttentionLayout::source() const {
  const Tiling& t = tiling_;
  KernelText source = start_text("hopper_attention.cuh");
  source.set("kWarpgroups", t.warpgroups).set("kStages", t.stages).set("kQueryStages", t.query_stages);
  source.set_flag("kHoldsQueries", holds_queries()).set("kSharedBytes", shared_bytes());
  source.set("kProducerRegisters", producer_registers()).set("kConsumerRegisters", consumer_registers());
  source.set_flag("kHasDynamicSchedule", has_dynamic_schedule());
  source.add(define_multiply(problem_.q.dtype, t.step_keys) +
             define_multiply_from_registers(problem_.q.dtype, t.step_keys));
  source.add(define_multiply_across(problem_.q.dtype, static_cast<int>(slices_.size)));
  source.sizes.add_count("jobs", jobs_);
  const Dim head_bytes = max(problem_.k.shape[1], 1) * 2 * (head_ + problem_.v.shape[3].value());
  const Dim group = max(floor_div(problem_.q.shape[2], max(problem_.k.shape[2], 1)), 1) * slices_.count;
  source.sizes.add_count("section_heads",
                         problem_.op.causal ? max(floor_div(gpu_.l2_bytes / 3, head_bytes), 1) * group : 1);
  return source;
}

LaunchShape HopperAttentionLayout::shape(const Bindings& bindings) const {
  const int64_t blocks = std::min<int64_t>(jobs_.evaluate(bindings), gpu_.sm_count);
  return {{blocks}, {threads()}, {}, static_cast<int>(shared_bytes())};
}

LaunchShape HopperAttentionLayout::preparation_shape(const Bindings& bindings) const {
  const bool counts_jobs = has_dynamic_schedule() && jobs_.evaluate(bindings) > gpu_.sm_count;
  return {{std::max<int64_t>(block_mask_words_.evaluate(bindings), counts_jobs ? 1 : 0)}, {2 * tile_queries()}};
}

int64_t HopperAttentionLayout::workspace_bytes(const Bindings& bindings) const {
  return has_dynamic_schedule() ? 4 * (1 + block_mask_words_.evaluate(bindings)) : 0;
}

KernelText HopperAttentionLayout::start_text(std::string_view file) const {
  KernelText source = start_attention_text(file, problem_, slices_);
  source.set("kTileQueries", tile_queries()).set("kStepKeys", tiling_.step_keys);
  source.set_flag("kUsesBlockMask", uses_block_mask());
  source.sizes.add_count("mask_batches", uses_block_mask() ? mask_extent(0) : 1);
  source.sizes.add_count("mask_tiles", uses_block_mask() ? mask_tiles() : 1);
  return source;
}

// Masks that differ between heads are biases, which hide nothing and are not worth reading twice.
bool HopperAttentionLayout::uses_block_mask() const {
  return problem_.mask && mask_extent(1) == 1 && problem_.k.shape[1].bounds().max > tiling_.step_keys;
}

Dim HopperAttentionLayout::mask_extent(int axis) const {
  const auto varies = [&](const std::optional<View>& view) { return view && view->strides[axis] != 0; };
  return varies(problem_.mask) || varies(problem_.keep) ? problem_.mask->shape[axis] : 1;
}

Dim HopperAttentionLayout::mask_tiles() const {
  return ceil_div(problem_.op.causal ? problem_.q.shape[1] : mask_extent(2), tile_queries());
}

int HopperAttentionLayout::consumer_registers() const {
  const int at_launch = register_budget(threads(), 1);
  if (tiling_.warpgroups == 1) return at_launch;
  return (at_launch * (tiling_.warpgroups + 1) - producer_registers()) / tiling_.warpgroups / 8 * 8;
}

// A thread holds its sums, this step's scores and the last step's weights.
int64_t HopperAttentionLayout::spare_registers() const {
  const int working = problem_.mask ? 40 : 32;
  return consumer_registers() - slices_.size / 2 - tiling_.step_keys * 3 / 4 - working;
}

int64_t HopperAttentionLayout::shared_bytes() const {
  const Tiling& t = tiling_;
  const int64_t query_stage = 2 * round_up(head_, 64) * tile_queries() + 32;
  const int64_t stage = 2 * (round_up(head_, 64) + round_up(slices_.size, 64)) * t.step_keys + 48;
  return t.query_stages * query_stage + t.stages * stage;
}

}  // namespace temper::cuda
