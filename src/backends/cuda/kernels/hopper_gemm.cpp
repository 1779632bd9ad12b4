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

std::string matrix_loader(std::string_view tile, std::string_view name, const GemmOperand& operand) {
  return text("MatrixLoader<{}, Operand::k{}, Major::k{}, /*HasOuter=*/{}, /*HasInner=*/{}>", tile, name,
              operand.major == Major::kK ? "K" : "MN", operand.batch_strides[0] != 0, operand.batch_strides[1] != 0);
}

}  // namespace

int ConsumerLayout::registers() const {
  const int at_launch = register_budget(block_threads, blocks);
  if (!moves_registers) return at_launch;
  return (at_launch * block_threads - producer_registers() * 128) / threads() / 8 * 8;
}

bool ConsumerLayout::can_start_wgmma(int n) const {
  return n / 2 + kWorkingRegisters <= register_budget(block_threads, blocks);
}

std::string ConsumerLayout::type(int spare_registers) const {
  return text(
      "ConsumerLayout</*Warpgroups=*/{}, /*PingPong=*/{}, /*Registers=*/{}, /*ProducerRegisters=*/{}, "
      "/*SpareRegisters=*/{}>",
      warpgroups, ping_pong, moves_registers ? registers() : 0, producer_registers(), spare_registers);
}

std::optional<std::string> HopperGemm::objection(const GemmWorkload& work) {
  if (work.gpu.architecture != 90) return "it needs compute capability 9.0";
  if (work.gemm.mma.is_split && work.gemm.weights == nullptr) return "in FP32, the weights must be constant";
  if (auto objection = object_to_tensor_cores(work.gemm, kShortestWarpgroupSplitK)) return objection;
  if (auto objection = work.addend ? object_to_tma(*work.addend) : std::nullopt) return objection;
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
  const int64_t barrier_bytes = (2 * int64_t{t.stages} + t.ping_pong + 1) * 8;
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
  if (work_.pool) return kWorkingRegisters + 16;  // For a run of each of the four rows.
  // Split products hold a second slab of sums, and both parts of A.
  return kWorkingRegisters + (gemm_.mma.is_split ? tiling_.n / 2 + 8 * mmas_per_tap() : 0);
}

bool HopperGemm::moves_registers() const {
  const int wanted = sum_registers() * 3 / 2 + working_registers();
  return tiling_.blocks == 1 && consumer_threads() > 128 &&
         wanted > register_budget(consumer_threads() + kWarpThreads, 1);
}

bool HopperGemm::has_valid_form() const {
  const Tiling& t = tiling_;
  const bool has_tile = t.m % (64 * t.warpgroups) == 0 && t.m <= 256 && t.n % n_granule(gemm_) == 0 && t.n <= 256 &&
                        (row_bytes() == 32 || row_bytes() == 64 || row_bytes() == 128);
  const bool has_taps =
      t.taps == 1 || (gemm_.x.kernel % t.taps == 0 && gemm_.x.stride == 1 && t.m + halo() <= kMostIm2colRows);
  if (!has_tile || !has_taps || t.warpgroups * t.ping_pong > 4) return false;
  if (work_.normalises_rows && t.split_k > 1) return false;
  if (work_.addend && t.taps > 1) return false;
  if (work_.pool && (t.m != 128 * t.warpgroups || t.n % 32 != 0 || t.split_k > 1)) return false;
  if (t.multicast > (gemm_.weights != nullptr ? 2 : 1)) return false;
  if (t.split_k > 1 && (t.split_k > 8 || t.split_k > steps() || t.ping_pong > 1 || t.multicast > 1)) return false;
  // A stage is released while the next is multiplied, so a tile of several steps needs two.
  const bool has_ring = t.stages <= 32 && t.stages >= std::min<int64_t>(2, ceil_div(steps(), t.split_k));
  return has_ring && (t.b_stages == t.stages || is_b_resident());
}

bool HopperGemm::fits() const {
  if (!has_valid_form() || tiling_.ping_pong > 2 || threads() * tiling_.blocks > work_.gpu.threads_per_sm) return false;
  return consumers().can_start_wgmma(tiling_.n) &&
         static_shared_bytes() + shared_bytes() <= shared_budget_bytes(work_.gpu, tiling_.blocks) &&
         spare_registers() >= 0;
}

void HopperGemm::define_tile_and_a(GemmSource& source) const {
  const Tiling& t = tiling_;
  const auto tile_of = [&](std::string_view shape) {
    return text("TmaTile<{}, /*M=*/{}, /*N=*/{}, /*K=*/{}, /*Taps=*/{}>", shape, t.m / a_loads(), t.n, t.k, t.taps);
  };
  const auto loader_of = [](const Gemm& gemm, std::string_view tile) {
    return gemm.rank > 0 ? text("Im2colLoader<{}>", tile) : matrix_loader(tile, "A", gemm.a);
  };
  source.define("Rows", skips_rows() ? text("NeededRows</*Capacity=*/{}>", listed_granules()) : "AllRows");
  if (work_.pool) {
    source.define("Upper", tile_of("Shape"));
    source.define("Tile", "PairedTile<Upper>");
    source.define("ALoader", "PairedLoader<Upper>");
  } else if (const std::optional<Gemm>& addend = work_.addend) {
    source.define("First", tile_of("Shape"));
    source.define("Second", tile_of(shape_type(*addend)));
    source.define("Tile", "SummedTile<First, Second>");
    source.define("ALoader", text("ConcatenatedLoader<{}, First::kSteps, {}>", loader_of(gemm_, "First"),
                                  loader_of(*addend, "Second")));
  } else {
    source.define("Tile", tile_of("Shape"));
    source.define("ALoader", skips_rows() ? "GranuleLoader<Tile, Rows>" : loader_of(gemm_, "Tile"));
  }
}

void HopperGemm::define_b(GemmSource& source) const {
  if (gemm_.weights == nullptr) return source.define("BLoader", matrix_loader("Tile", "B", gemm_.b));
  // Weights that are read in one round need not push activations and code out of L2: 1 to 2% of a run at batch 1.
  const bool is_streamed = rounds() == 1;
  const int64_t prefetch_bytes = std::min(kTilePrefetchBytes, kPrefetchBytes / n_tiles() / tiling_.split_k);
  source.define("BLoader",
                text("PackedLoader<Tile, /*Parts=*/{}, /*Multicast=*/{}, /*IsResident=*/{}, "
                     "/*IsStreamed=*/{}, /*PrefetchSteps=*/{}>",
                     b_parts(), tiling_.multicast, is_b_resident(), is_streamed, prefetch_bytes / b_stage_bytes()));
}

bool HopperGemm::takes_ballast() const {
  return tile_count() <= work_.gpu.sm_count && !moves_registers() && !skips_rows() &&
         shared_bytes() <= shared_budget_bytes(work_.gpu, 2);
}

Dim HopperGemm::jobs() const {
  return gemm_.batch_count() * ceil_div(rows(), int64_t{tiling_.m} * tiling_.multicast) * n_tiles();
}

TmaBox HopperGemm::box() const {
  const int a_rows = skips_rows() ? kGranuleRows : static_cast<int>(tiling_.m / a_loads() + halo());
  return {a_rows, tiling_.n, tiling_.k, line_rows()};
}

PackedWeights HopperGemm::pack() const {
  if (gemm_.weights == nullptr) return {};
  PackedWeights own = pack_swizzled_tiles(gemm_, tiling_.n, tiling_.k, tiling_.taps);
  if (!work_.addend) return own;
  return interleave(own, pack_swizzled_tiles(*work_.addend, tiling_.n, tiling_.k, tiling_.taps), n_tiles());
}

void HopperGemm::define_mainloop(GemmSource& source) const {
  const Tiling& t = tiling_;
  const bool is_b_larger = !is_b_resident() && n_tiles() * steps() * b_stage_bytes() > work_.gpu.l2_bytes / 4 &&
                           gemm_.columns > work_.rows();
  source.sizes.add_count("rows", rows());
  source.sizes.add_count("line_rows", line_rows());
  source.sizes.add_count("batches", gemm_.batch_count());
  source.sizes.add_count("inner_batches", gemm_.batches[1]);
  source.sizes.add_count("tiles", jobs());
  define_tile_and_a(source);
  define_b(source);
  source.add(gemm_.mma.define_for_warpgroups(t.n, gemm_.a.major, gemm_.weights != nullptr ? Major::kK : gemm_.b.major));
  source.define("Schedule", text("PersistentSchedule<Tile, /*SplitK=*/{}, /*Multicast=*/{}, Raster::kAlong{}>",
                                 t.split_k, t.multicast, is_b_larger ? 'M' : 'N'));
  source.define("Mainloop",
                text("TmaMainloop<Tile, ALoader, BLoader, Mma, Schedule, Consumers, /*Stages=*/{}>", t.stages));
}

GemmKernelSpec HopperGemm::spec(std::string_view norm) const {
  const Tiling& t = tiling_;
  const int run = gemm_.run_for(t.n);
  GemmSource source(gemm_, work_.pool ? "pooled_conv.cuh" : work_.addend ? "gemm_sum.cuh" : "hopper_gemm.cuh");
  source.define("Consumers", consumers().type(spare_registers()));
  define_mainloop(source);
  source.define_output(gemm_, run, mmas_per_tap() * kMmaBytes / gemm_.element_bytes());
  source.add(norm);
  if (const std::optional<GemmPool>& pool = work_.pool) {
    source.sizes.add_count("full_height", pool->input_height);
    source.sizes.add_count("pooled_height", pool->height);
    source.sizes.add_count("pooled_width", pool->width);
    source.add("template <class Plain>\n");
    source.define("Pooling", text("PoolingWriter<Plain, Shape::kColumns, /*IsBf16=*/{}, /*IsStored=*/{}>",
                                  gemm_.mma.a == DType::kBF16, pool->stores_input));
  }
  source.define("Kernel", text("HopperGemm<Mainloop, Output, Rows, Norm{}>", work_.pool ? ", Pooling" : ""));

  // A block in which B is resident must meet the same columns at every stride.
  const int cluster = t.split_k * t.multicast;
  const int64_t multiple = is_b_resident() ? n_tiles() : 1;
  const int64_t persistent = std::max<int64_t>(work_.gpu.sm_count * t.blocks / cluster / multiple, 1) * multiple;
  return {std::move(source),
          pack(),
          std::min(run, work_.epilogue_width),
          {{}, {threads()}, {cluster}, static_cast<int>(shared_bytes())},
          (t.split_k > 1 ? jobs() : min(jobs(), persistent)) * cluster,
          t.blocks,
          box(),
          skips_rows(),
          work_.pool.has_value(),
          work_.addend,
          takes_ballast()};
}

std::unique_ptr<Tactic> make_hopper_gemm_tactic(const Gpu& gpu, std::optional<int> candidates) {
  return std::make_unique<GemmTactic<HopperGemm>>(gpu, candidates);
}

}  // namespace temper::cuda
