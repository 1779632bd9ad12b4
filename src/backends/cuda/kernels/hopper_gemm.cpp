#include "backends/cuda/kernels/hopper_gemm.h"

#include <algorithm>

#include "backends/cuda/kernels/tactics.h"

namespace temper::cuda {
namespace {

// What a consumer's thread needs besides its sums, the MMA's own and the epilogue's operands.
constexpr int kWorkingRegisters = 32;
// How much of its weights a tile calls into L2 ahead of time, and how much all tiles together.
constexpr int64_t kTilePrefetchBytes = 1 << 20;
constexpr int64_t kPrefetchBytes = 12 << 20;
constexpr int64_t kMostIm2colRows = 1024;
constexpr int kGranuleRows = 32;

std::string matrix_loader(std::string_view name, const GemmOperand& operand) {
  return text("MatrixLoader<Tile, Operand::k{}, Major::k{}, /*HasOuter=*/{}, /*HasInner=*/{}>", name,
              operand.major == Major::kK ? "K" : "MN", operand.batch_strides[0] != 0, operand.batch_strides[1] != 0);
}

}  // namespace

std::optional<std::string> HopperGemm::objection(const GemmWorkload& work) {
  if (work.gpu.architecture != 90) return "it needs compute capability 9.0";
  if (work.gemm.mma.is_split && work.gemm.weights == nullptr) return "in FP32, the weights must be constant";
  if (auto objection = object_to_tensor_cores(work.gemm, kShortestWarpgroupSplitK)) return objection;
  return object_to_tma(work.gemm);
}

int HopperGemm::n_granule(const Gemm& gemm) {
  if (gemm.weights != nullptr) return 16;
  return gemm.b.major == Major::kK ? 32 : 64;
}

int64_t HopperGemm::shared_bytes() const {
  const Tiling& t = tiling_;
  const int64_t run = gemm_.run_for(t.n);
  const int64_t share = round_up(ceil_div(int64_t{t.m} * t.n / run, t.split_k), kWarpThreads);
  const int64_t partial_bytes = t.split_k > 1 ? t.split_k * share * run * 4 : 0;
  const int64_t barrier_bytes = (2 * int64_t{t.stages} + 3) * 8;
  return t.stages * a_stage_bytes() + t.b_stages * b_stage_bytes() + partial_bytes + barrier_bytes;
}

int64_t HopperGemm::listed_granules() const {
  constexpr int64_t kMostListedRows = 1 << 17;
  return round_up(ceil_div(std::min(gemm_.rows().bounds().max, kMostListedRows), kGranuleRows), kWarpThreads);
}

// The ring after it is aligned.
int64_t HopperGemm::static_shared_bytes() const {
  return skips_rows() ? round_up(2 * listed_granules() + listed_granules() / 8 + 4, 1024) : 0;
}

int HopperGemm::working_registers() const {
  if (work_.normalises_rows) return kWorkingRegisters + 6 * tiling_.m / tiling_.warpgroups / 64 + 4 * mmas_per_tap();
  // Split products hold a second slab of sums, and both parts of A.
  return kWorkingRegisters + (gemm_.mma.is_split ? tiling_.n / 2 + 8 * mmas_per_tap() : 0);
}

bool HopperGemm::moves_registers() const {
  const int wanted = sum_registers() * 3 / 2 + working_registers();
  return tiling_.blocks == 1 && consumer_threads() > 128 &&
         wanted > register_budget(consumer_threads() + kWarpThreads, 1);
}

int HopperGemm::consumer_registers() const {
  const int at_launch = register_budget(threads(), tiling_.blocks);
  if (!moves_registers()) return at_launch;
  return (at_launch * threads() - producer_registers() * 128) / consumer_threads() / 8 * 8;
}

bool HopperGemm::has_valid_form() const {
  const Tiling& t = tiling_;
  const bool has_tile = t.m % (64 * t.warpgroups) == 0 && t.m <= 256 && t.n % n_granule(gemm_) == 0 && t.n <= 256 &&
                        (row_bytes() == 32 || row_bytes() == 64 || row_bytes() == 128);
  const bool has_taps =
      t.taps == 1 || (gemm_.x.kernel % t.taps == 0 && gemm_.x.stride == 1 && t.m + halo() <= kMostIm2colRows);
  if (!has_tile || !has_taps || t.ping_pong > 2 || t.warpgroups * t.ping_pong > 4) return false;
  if (work_.normalises_rows && t.split_k > 1) return false;
  if (t.multicast > (gemm_.weights != nullptr ? 2 : 1)) return false;
  if (t.split_k > 1 && (t.split_k > 8 || t.split_k > steps() || t.ping_pong > 1 || t.multicast > 1)) return false;
  // A stage is released while the next is multiplied, so a tile of several steps needs two.
  const bool has_ring = t.stages <= 32 && t.stages >= std::min<int64_t>(2, ceil_div(steps(), t.split_k));
  return has_ring && (t.b_stages == t.stages || is_b_resident());
}

bool HopperGemm::fits() const {
  if (!has_valid_form() || threads() * tiling_.blocks > work_.gpu.threads_per_sm) return false;
  // The assembler wants one wgmma's sums to fit in the registers that a thread starts with.
  return tiling_.n / 2 + kWorkingRegisters <= register_budget(threads(), tiling_.blocks) &&
         static_shared_bytes() + shared_bytes() <= shared_budget_bytes(work_.gpu, tiling_.blocks) &&
         spare_registers() >= 0;
}

void HopperGemm::define_loaders(GemmSource& source) const {
  source.define("Rows", skips_rows() ? text("NeededRows</*Capacity=*/{}>", listed_granules()) : "AllRows");
  source.define("ALoader", skips_rows()     ? "GranuleLoader<Tile, Rows>"
                           : gemm_.rank > 0 ? "Im2colLoader<Tile>"
                                            : matrix_loader("A", gemm_.a));
  if (gemm_.weights == nullptr) return source.define("BLoader", matrix_loader("B", gemm_.b));
  // Weights that are read in one round need not push activations and code out of L2: 1 to 2% of a run at batch 1.
  const bool is_streamed = rounds() == 1;
  const int64_t prefetch_bytes = std::min(kTilePrefetchBytes, kPrefetchBytes / n_tiles() / tiling_.split_k);
  source.define("BLoader",
                text("PackedLoader<Tile, /*Parts=*/{}, /*Multicast=*/{}, /*IsResident=*/{}, "
                     "/*IsStreamed=*/{}, /*PrefetchSteps=*/{}>",
                     b_parts(), tiling_.multicast, is_b_resident(), is_streamed, prefetch_bytes / b_stage_bytes()));
}

GemmKernelSpec HopperGemm::spec(std::string_view norm) const {
  const Tiling& t = tiling_;
  const int run = gemm_.run_for(t.n);
  const Dim line_rows = gemm_.x.output + halo();
  const Dim rows = gemm_.lines() * line_rows;
  const Dim jobs = gemm_.batch_count() * ceil_div(rows, int64_t{t.m} * t.multicast) * n_tiles();
  const bool is_b_larger = !is_b_resident() && n_tiles() * steps() * b_stage_bytes() > work_.gpu.l2_bytes / 4 &&
                           gemm_.columns > work_.rows();

  GemmSource source(gemm_, "hopper_gemm.cuh");
  source.sizes.add_count("rows", rows);
  source.sizes.add_count("line_rows", line_rows);
  source.sizes.add_count("batches", gemm_.batch_count());
  source.sizes.add_count("inner_batches", gemm_.batches[1]);
  source.sizes.add_count("tiles", jobs);
  source.define("Tile", text("TmaTile<Shape, /*M=*/{}, /*N=*/{}, /*K=*/{}, /*Taps=*/{}>", t.m, t.n, t.k, t.taps));
  define_loaders(source);
  source.add(gemm_.mma.define_for_warpgroups(t.n, gemm_.a.major, gemm_.weights != nullptr ? Major::kK : gemm_.b.major));
  source.define("Schedule", text("PersistentSchedule<Tile, /*SplitK=*/{}, /*Multicast=*/{}, Raster::kAlong{}>",
                                 t.split_k, t.multicast, is_b_larger ? 'M' : 'N'));
  source.define("Consumers", text("ConsumerLayout</*Warpgroups=*/{}, /*PingPong=*/{}, /*Registers=*/{}, "
                                  "/*ProducerRegisters=*/{}, /*SpareRegisters=*/{}>",
                                  t.warpgroups, t.ping_pong, moves_registers() ? consumer_registers() : 0,
                                  producer_registers(), spare_registers()));
  source.define("Mainloop",
                text("TmaMainloop<Tile, ALoader, BLoader, Mma, Schedule, Consumers, /*Stages=*/{}>", t.stages));
  source.define_output(gemm_, run, mmas_per_tap() * kMmaBytes / gemm_.element_bytes());
  source.add(norm);
  source.define("Kernel", "HopperGemm<Mainloop, Output, Rows, Norm>");

  // A block in which B is resident must meet the same columns at every stride.
  const int cluster = t.split_k * t.multicast;
  const int64_t multiple = is_b_resident() ? n_tiles() : 1;
  const int64_t persistent = std::max<int64_t>(work_.gpu.sm_count * t.blocks / cluster / multiple, 1) * multiple;
  return {std::move(source),
          gemm_.weights != nullptr ? pack_swizzled_tiles(gemm_, t.n, t.k, t.taps) : PackedWeights(),
          std::min(run, work_.epilogue_width),
          {{}, {threads()}, {cluster}, static_cast<int>(shared_bytes())},
          (t.split_k > 1 ? jobs : min(jobs, persistent)) * cluster,
          t.blocks,
          TmaBox{skips_rows() ? kGranuleRows : static_cast<int>(t.m + halo()), t.n, t.k, line_rows},
          skips_rows()};
}

std::unique_ptr<Tactic> make_hopper_gemm_tactic(const Gpu& gpu, std::optional<int> candidates) {
  return std::make_unique<GemmTactic<HopperGemm>>(gpu, candidates);
}

}  // namespace temper::cuda
