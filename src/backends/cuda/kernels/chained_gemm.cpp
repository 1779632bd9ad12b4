#include "backends/cuda/kernels/chained_gemm.h"

#include <algorithm>

#include "backends/cuda/codegen/body.h"
#include "loop/epilogue_reader.h"

namespace temper::cuda {
namespace {

constexpr int kChainRun = 8;
/// The columns that a warp's lanes hold in one run each.
constexpr int kQuadColumns = 4 * kChainRun;
/// As a writer's spare registers: it fetches all its operands early.
constexpr int kAllRegisters = 1024;

std::vector<GemmLayer> layers_of(const std::vector<RegionPart>& parts) {
  std::vector<GemmLayer> layers;
  for (size_t i = 0; i < parts.size(); ++i) {
    std::optional<GemmLayer> layer = i + 1 < parts.size() ? sum_of(parts[i], parts[i + 1]) : std::nullopt;
    if (layer) ++i;
    if (!layer) layer = layer_of(parts[i]);
    if (!layer) return {};
    layers.push_back(std::move(*layer));
  }
  return layers;
}

bool multiplies_result_of(const GemmLayer& producer, const GemmLayer& layer, const Gemm& gemm) {
  return gemm.rank == 0 && gemm.mma.a == producer.gemm.mma.a && can_stay_in_registers(producer.gemm) &&
         reads_result_of(*producer.part, *layer.part, gemm, producer.gemm.columns);
}

/// Finds where the middle's A is.
bool connect_middle(const Problem& region, GemmChain& chain) {
  const GemmLayer& middle = chain.middle();
  for (const std::optional<Gemm>& gemm : {std::optional(middle.gemm), middle.addend}) {
    if (!gemm) continue;
    const bool is_in_memory = middle.part->inputs[gemm->a.input] < count_of(region.inputs);
    const bool is_usable = is_in_memory ? gemm->rank == 0 && gemm->vector_bytes() == 16
                                        : chain.has_head && multiplies_result_of(chain.layers[0], middle, *gemm);
    std::optional<Gemm>& place = is_in_memory ? chain.from_memory : chain.from_head;
    if (!is_usable || place || gemm->channels > ChainScheme::kWidest) return false;
    place = gemm;
  }
  return chain.from_head.has_value() == chain.has_head;
}

std::variant<GemmChain, std::string> find_chain(const GpuInfo& gpu, const Problem& region,
                                                const std::vector<RegionPart>& parts, const TacticContext& context) {
  std::vector<GemmLayer> layers = layers_of(parts);
  if (layers.size() < 2 || layers.size() > 3) return "it takes two or three GEMMs of f16 or bf16 by constant weights";
  for (const GemmLayer& layer : layers)
    if (reads_intermediate(region, *layer.part, *layer.gemm.epilogue)) return "an epilogue reads an earlier result";
  auto found = find_workload(gpu, region, layers[0], context);
  if (auto* reason = std::get_if<std::string>(&found)) return std::move(*reason);
  // Of two, the wider one is the middle, whose N needs no registers.
  const bool has_head = layers.size() == 3 || layers[0].gemm.rank > 0 ||
                        layers[0].gemm.channels > ChainScheme::kWidest ||
                        layers[0].gemm.columns < layers[1].gemm.columns;
  GemmChain chain{std::move(layers), std::get<GemmWorkload>(std::move(found)), has_head};
  if (std::optional<std::string> objection = HopperGemm::objection(chain.first)) return std::move(*objection);
  const GemmLayer* tail = chain.tail();
  if ((has_head && chain.first.addend) || !connect_middle(region, chain) ||
      (tail != nullptr && (tail->addend || !multiplies_result_of(chain.middle(), *tail, tail->gemm))))
    return "a layer is not pointwise, or does not read just what the one before it makes";
  if (tail != nullptr && tail->gemm.columns > ChainScheme::kWidest) return "the last layer is too wide";
  return chain;
}

/// An input of the epilogue that has an element of 16 bits for each of the GEMM's.
std::optional<int> residual_of(const Gemm& gemm) {
  for (loop::Register r = 0; r < count_of(gemm.epilogue->code); ++r)
    if (const std::optional<int> input = loop::EpilogueReader(*gemm.epilogue).as_full_input(r, gemm.mma.a))
      return input;
  return std::nullopt;
}

/// What a thread holds of the epilogue's operands, for that many columns.
int operand_registers(const GemmLayer& layer, int columns) {
  const Problem& problem = layer.part->problem;
  const loop::Program& program = *layer.gemm.epilogue;
  const int constant_rows = constants_ignore_row(problem, program) ? 1 : 2;
  int64_t column_bytes = 0;
  for (const loop::Instruction& load : program.code) {
    if (!is_direct_load(load)) continue;
    column_bytes +=
        (is_constant_load(problem, load) ? constant_rows : 2) * dtype_size_bytes(program.inputs[load.buffer].dtype);
  }
  return static_cast<int>(column_bytes * columns / 16);
}

class ChainedGemmTactic final : public RegionTactic {
 public:
  ChainedGemmTactic(const Gpu& gpu, int candidates) : gpu_(gpu), candidates_(candidates) {}

  std::string_view name() const override { return "hopper_chained_gemm"; }
  bool stores_intermediates() const override { return true; }

  bool may_take(std::span<const Problem* const> steps) const override {
    const auto is_narrow = [](const Problem* step) {
      return step->epilogue()->program.parallel[2].extent.bounds().max <= ChainScheme::kWidest;
    };
    const auto is_matmul = [](const Problem* step) { return step->as<MatMulProblem>() != nullptr; };
    return std::ranges::all_of(steps, [](const Problem* step) { return is_narrow_gemm_step(*step); }) &&
           std::ranges::all_of(steps.subspan(1), is_matmul) && (is_narrow(steps.front()) || is_narrow(steps.back()));
  }

  Proposal propose(const Problem& problem, const TacticContext& context) const override {
    const std::vector<RegionPart> parts = parts_if_taken(problem);
    if (parts.empty()) return {};
    const auto found = find_chain(gpu_.info(), problem, parts, context);
    if (const auto* reason = std::get_if<std::string>(&found)) return Proposal::decline(*reason);
    return shortlist(ChainScheme::options(std::get<GemmChain>(found)), candidates_);
  }

  std::unique_ptr<Kernel> compile(const Problem& problem, std::string_view config, const TacticContext& context,
                                  CodeCache& code) const override {
    const std::vector<RegionPart> parts = parts_if_taken(problem);
    require_fit(!parts.empty(), config);
    const auto found = find_chain(gpu_.info(), problem, parts, context);
    require_fit(std::holds_alternative<GemmChain>(found), config);
    const ChainScheme scheme(std::get<GemmChain>(found), parse_tiling<ChainScheme::Tiling>(config));
    require_fit(scheme.fits(), config);
    return make_region_kernel(gpu_, problem, scheme.spec(), code, context.shared_weights);
  }

 private:
  const Gpu& gpu_;
  int candidates_;
};

}  // namespace

ChainScheme::ChainScheme(const GemmChain& chain, const Tiling& tiling) : chain_(chain), tiling_(tiling) {
  if (!chain.has_head) return;
  head_.emplace(chain.first, HopperGemm::Tiling{.m = m(),
                                                .n = head_n(),
                                                .k = tiling.k,
                                                .warpgroups = tiling.warpgroups,
                                                .ping_pong = tiling.ping_pong,
                                                .taps = tiling.taps,
                                                .stages = tiling.stages,
                                                .b_stages = tiling.b_stages});
}

int ChainScheme::padded_channels(const std::optional<Gemm>& gemm) {
  return gemm ? static_cast<int>(round_up(gemm->channels, kQuadColumns)) : 0;
}

int ChainScheme::tail_n() const {
  const GemmLayer* tail = chain_.tail();
  return tail != nullptr ? static_cast<int>(round_up(tail->gemm.columns, HopperGemm::n_granule(tail->gemm))) : 0;
}

int64_t ChainScheme::shared_bytes() const {
  return (head_ ? head_->shared_bytes() : 0) + tiling_.slots * (chunk_bytes() + 16);
}

ConsumerLayout ChainScheme::consumers() const {
  return {tiling_.warpgroups, tiling_.ping_pong, threads(), 1, moves_registers()};
}

int ChainScheme::needed_registers() const {
  // For addresses and the run at hand, as seen from where the assembler starts to spill.
  const int working = 24 + tiling_.chunk / (chain_.tail() != nullptr ? 3 : 4);
  const int chunk_operands = operand_registers(chain_.middle(), tiling_.chunk);
  const int in_head =
      head_ ? head_n() / 2 + operand_registers(chain_.layers[0], head_n()) + padded_channels(chain_.from_memory) / 4
            : 0;
  return working + chunk_operands + std::max(in_head, middle_k() / 4 + tiling_.chunk / 2 + tail_n() / 2);
}

bool ChainScheme::fits() const {
  const Tiling& t = tiling_;
  if (t.warpgroups * t.ping_pong > 4 || t.chunk % kQuadColumns != 0 || t.chunk > 128) return false;
  if (head_ && !head_->has_valid_form()) return false;
  // The sides of a ping-pong are at different chunks.
  if (t.slots > std::min(chunks(), kWarpThreads) || (t.slots < chunks() && t.ping_pong > 1)) return false;
  return consumers().can_start_wgmma(std::max({head_n(), t.chunk, tail_n()})) &&
         needed_registers() <= consumers().registers() && shared_bytes() <= shared_budget_bytes(chain_.first.gpu, 1);
}

std::string ChainScheme::define_link(std::string_view name, const GemmLayer& layer, int channels, int n, int k) const {
  // The tail's operands take the registers that the middle has finished with.
  const int spare_registers = &layer == chain_.tail()
                                  ? consumers().registers() - needed_registers() + middle_k() / 4 + tiling_.chunk / 4
                                  : kAllRegisters;
  return text(
      "struct {0}Parts {{\n"
      "using Shape = GemmShape<Sizes, /*ElementBytes=*/2, /*Rank=*/0, /*Groups=*/1, /*Channels=*/{1}, "
      "/*Columns=*/{2}>;\n"
      "using Tile = TileShape<Shape, /*M=*/{3}, /*N=*/{4}, /*K=*/{5}>;\n"
      "{6}}};\n"
      "using {0} = Link<{0}Parts::Tile, {0}Parts::Mma, {0}Epilogue, /*Run=*/{7}, /*SpareRegisters=*/{8}, "
      "/*IsStored=*/{9}>;\n",
      name, channels, layer.gemm.columns, m(), n, k, layer.gemm.mma.define_for_registers(n), layer.gemm.run_for(n),
      spare_registers, layer.part->is_needed_outside());
}

PackedWeights ChainScheme::pack(int middle_step, int tail_step) const {
  const auto pack_part = [&](const std::optional<Gemm>& gemm) {
    return gemm ? pack_for_registers(*gemm, tiling_.chunk, middle_step) : PackedWeights();
  };
  PackedWeights tail;
  if (chain_.tail() != nullptr) tail = pack_for_registers(chain_.tail()->gemm, tail_n(), tail_step);
  tail.resize(int64_t{2} * chunks() * tiling_.chunk * tail_n());
  const PackedWeights middle = interleave(pack_part(chain_.from_head), pack_part(chain_.from_memory), chunks());
  return interleave(interleave(middle, tail, chunks()), head_ ? head_->pack() : PackedWeights(), 1);
}

GemmSource ChainScheme::source(int middle_step, int tail_step) const {
  const GemmLayer& middle = chain_.middle();
  const std::optional<Gemm>& matrix = chain_.from_memory;
  GemmSource source(chain_.first.gemm, "chained_gemm.cuh");
  source.sizes.add_stride("matrix_stride", matrix ? matrix->a.line_stride : Dim(0));
  source.define("Consumers", consumers().type(0));
  if (head_) {
    head_->define_mainloop(source);
    source.define("Head", text("Link<Tile, Mma, HeadEpilogue, /*Run=*/{}, /*SpareRegisters=*/{}, /*IsStored=*/{}>",
                               kChainRun, kAllRegisters, chain_.layers[0].part->is_needed_outside()));
  } else {
    source.sizes.add_count("rows", middle.gemm.rows());
    source.sizes.add_count("line_rows", middle.gemm.rows());
    source.sizes.add_count("batches", 1);
    source.define("Mainloop", text("NoMainloop<Shape, /*M=*/{}, Consumers>", m()));
    source.define("Head", "NoLink");
  }
  source.add(define_link("Middle", middle, middle_k(), tiling_.chunk, middle_step));
  const GemmLayer* tail = chain_.tail();
  source.add(tail != nullptr ? define_link("Tail", *tail, tail->gemm.channels, tail_n(), tail_step)
                             : "using Tail = NoLink;\n");
  source.define("Weights", text("WeightRing</*Chunks=*/{}, /*ChunkBytes=*/{}, /*Slots=*/{}, Consumers::kTileWarps>",
                                chunks(), chunk_bytes(), tiling_.slots));
  source.define("Kernel", text("ChainedGemm<Mainloop, Head, LoadedRows</*Channels=*/{}>, Middle, Tail, Weights>",
                               matrix ? matrix->channels : 0));
  source.add(text("static_assert(Kernel::kSharedBytes <= {}, \"the host sizes shared memory\");\n", shared_bytes()));
  return source;
}

RegionKernelSpec ChainScheme::spec() const {
  // Packed weights have rows of 128 bytes where that needs no more padding.
  const int middle_step = head_n() % 64 == 0 && middle_k() % 64 == 0 ? 64 : 32;
  const int tail_step = tiling_.chunk % 64 == 0 ? 64 : 32;
  const GemmSource kernel = source(middle_step, tail_step);
  const GemmLayer& middle = chain_.middle();
  const Dim jobs = head_ ? head_->jobs() : ceil_div(middle.gemm.rows(), m());
  RegionKernelSpec spec{.source = {kernel.definitions() + "using Element = void;\n", kernel.sizes},
                        .weights = pack(middle_step, tail_step),
                        .shape = {{}, {threads()}, {}, static_cast<int>(shared_bytes())},
                        .blocks = min(jobs, chain_.first.gpu.sm_count),
                        .function = "Kernel::run"};
  const auto add_stage = [&](std::string_view name, const GemmLayer* layer, int n) -> std::string {
    if (layer == nullptr) return "kernels::Absent{}";
    spec.parts.push_back(*layer->part);
    spec.stages.push_back(
        {name, *layer->gemm.epilogue, std::min(layer->gemm.run_for(n), layer->gemm.epilogue_width())});
    return text("epilogue{}", spec.stages.size() - 1);
  };
  std::vector<std::string> arguments = {
      head_ ? "map" : "kernels::Absent{}", add_stage("HeadEpilogue", head_ ? chain_.layers.data() : nullptr, head_n()),
      add_stage("MiddleEpilogue", &middle, tiling_.chunk), add_stage("TailEpilogue", chain_.tail(), tail_n())};
  const std::optional<int> residual = residual_of(middle.gemm);
  arguments.push_back(residual ? text("{}.in{}", arguments[2], *residual) : "nullptr");
  spec.epilogue_arguments = join(arguments, ", ");
  if (const std::optional<Gemm>& matrix = chain_.from_memory) {
    spec.input_part = head_ ? 1 : 0;
    spec.input = matrix->a.input;
    spec.input_offset_bytes = matrix->a.offset * matrix->element_bytes();
  } else {
    spec.input = chain_.first.gemm.a.input;
  }
  if (head_) spec.map = {chain_.first.gemm, head_->box()};
  spec.uses_wgmma = true;
  return spec;
}

std::unique_ptr<Tactic> make_chained_gemm_tactic(const Gpu& gpu, std::optional<int> candidates) {
  constexpr int kCandidates = 4;
  return std::make_unique<ChainedGemmTactic>(gpu, candidates.value_or(kCandidates));
}

}  // namespace temper::cuda
