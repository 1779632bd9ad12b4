#include "backends/cuda/kernels/hopper_gemm.h"

#include <algorithm>

#include "backends/cuda/kernels/tactics.h"
#include "backends/cuda/kernels/tensor_map.h"
#include "backends/cuda/kernels/wgmma_text.h"

namespace temper::cuda {
namespace {

// What a team's thread needs besides its sums and the epilogue's operands.
constexpr int kWorkingRegisters = 32;
// How much of its weights a tile calls into L2 ahead of time, and how much all tiles together.
constexpr int64_t kTilePrefetchBytes = 1 << 20;
constexpr int64_t kPrefetchBytes = 12 << 20;

}  // namespace

std::optional<std::string> HopperGemm::objection(const Task& task) {
  if (task.gpu.architecture != 90) return "it needs compute capability 9.0";
  if (task.product.groups != 1) return "the convolution has groups";
  return object_to_tensor_map(task.product);
}

int64_t HopperGemm::shared_bytes() const {
  const int64_t run = product_.run_for(tiling_.columns);
  const int64_t share = round_up(ceil_div(int64_t{tiling_.rows} * tiling_.columns / run, tiling_.split), kWarpThreads);
  const int64_t partial_bytes = tiling_.split > 1 ? tiling_.split * share * run * 4 : 0;
  const int64_t barrier_bytes = (2 * int64_t{tiling_.stages} + 3) * 8;
  return tiling_.stages * pixel_stage_bytes() + tiling_.weight_slots * weight_stage_bytes() + partial_bytes +
         barrier_bytes;
}

bool HopperGemm::moves_registers() const {
  const int wanted = sum_registers() * 3 / 2 + kWorkingRegisters;
  return tiling_.blocks == 1 && team_threads() > 128 && wanted > register_budget(team_threads() + kWarpThreads, 1);
}

int HopperGemm::team_registers() const {
  const int at_launch = register_budget(threads(), tiling_.blocks);
  if (!moves_registers()) return at_launch;
  return (at_launch * threads() - feeder_registers() * 128) / team_threads() / 8 * 8;
}

int HopperGemm::spare_registers() const { return team_registers() - sum_registers() - kWorkingRegisters; }

bool HopperGemm::has_valid_form() const {
  const Tiling& t = tiling_;
  const bool has_tile = t.rows % (64 * t.groups) == 0 && t.rows <= 256 && t.columns % 16 == 0 && t.columns <= 256 &&
                        (t.depth == 16 || t.depth == 32 || t.depth == 64);
  const bool has_taps = t.taps == 1 || (t.taps == product_.x.kernel && product_.x.stride == 1);
  if (!has_tile || !has_taps || t.teams > 2 || t.groups * t.teams > 4 || t.sharers > 2) return false;
  if (t.split > 1 && (t.split > 8 || t.split > steps() || t.teams > 1 || t.sharers > 1)) return false;
  // A stage is released while the next is multiplied, so a tile of several steps needs two.
  const bool has_ring = t.stages <= 32 && t.stages >= std::min<int64_t>(2, ceil_div(steps(), t.split));
  return has_ring && (t.weight_slots == t.stages || keeps_weights());
}

bool HopperGemm::fits() const {
  if (!has_valid_form() || threads() * tiling_.blocks > task_.gpu.threads_per_sm) return false;
  // The assembler wants one product's sums to fit in the registers that a thread starts with.
  return tiling_.columns / 2 + kWorkingRegisters <= register_budget(threads(), tiling_.blocks) &&
         shared_bytes() <= shared_budget_bytes(task_.gpu, tiling_.blocks) && spare_registers() >= 0;
}

Recipe HopperGemm::recipe() const {
  const Tiling& t = tiling_;
  const int run = product_.run_for(t.columns);
  const Dim line_rows = product_.x.output + halo();
  const Dim rows = product_.images * product_.y.output * line_rows;
  const int64_t weight_bytes = column_tiles() * steps() * weight_stage_bytes();
  const bool rows_first = !keeps_weights() && weight_bytes > task_.gpu.l2_bytes / 4 && product_.columns > task_.rows();

  KernelText source = product_.start_text("hopper_gemm.cuh");
  source.set("kTileRows", t.rows).set("kTileColumns", t.columns).set("kTileDepth", t.depth).set("kRun", run);
  source.set("kGroups", t.groups).set("kTeams", t.teams).set("kTaps", t.taps).set("kStages", t.stages);
  source.set("kSplit", t.split).set("kSharers", t.sharers);
  source.set_flag("kKeepsWeights", keeps_weights()).set_flag("kRowsFirst", rows_first);
  // Weights that are read in one round need not push activations and code out of L2: 1 to 2% of a run at batch 1.
  source.set_flag("kStreamsWeights", rounds() == 1);
  source.set("kPrefetchSteps",
             std::min(kTilePrefetchBytes, kPrefetchBytes / column_tiles() / t.split) / weight_stage_bytes());
  source.set("kThreads", threads()).set("kBlocksPerProcessor", t.blocks).set("kSharedBytes", shared_bytes());
  source.set("kTeamRegisters", moves_registers() ? team_registers() : 0).set("kFeederRegisters", feeder_registers());
  source.set("kSpareRegisters", spare_registers());
  source.add(!product_.has_bytes()    ? define_multiply(product_.dtype, t.columns)
             : is_fp8(product_.dtype) ? define_fp8_multiply(product_.byte_types(), t.columns)
                                      : define_integer_multiply(product_.byte_types(), t.columns));
  source.sizes.add_count("rows", rows);
  source.sizes.add_count("line_rows", line_rows);

  // A block that keeps its weights must meet the same columns at every stride.
  const int cluster = t.split * t.sharers;
  const int64_t multiple = keeps_weights() ? column_tiles() : 1;
  const int64_t resident = std::max<int64_t>(task_.gpu.sm_count * t.blocks / cluster / multiple, 1) * multiple;
  const Dim jobs = ceil_div(rows, int64_t{t.rows} * t.sharers) * column_tiles();
  const Dim blocks = (t.split > 1 ? jobs : min(jobs, resident)) * cluster;
  const LaunchShape shape{{}, {threads()}, {cluster}, static_cast<int>(shared_bytes())};
  const CopyBox box{t.rows + halo(), t.depth, line_rows};
  return {std::move(source),
          pack_swizzled_tiles(product_, t.columns, t.depth, t.taps),
          std::min(run, task_.epilogue_width),
          shape,
          blocks,
          [product = product_, box](const Driver& driver, void* images, const Bindings& bindings) {
            return map_images(driver, product, box, images, bindings);
          }};
}

std::unique_ptr<Tactic> make_hopper_gemm_tactic(const Gpu& gpu, std::optional<int> candidates) {
  return std::make_unique<ProductTactic<HopperGemm>>(gpu, candidates);
}

}  // namespace temper::cuda
