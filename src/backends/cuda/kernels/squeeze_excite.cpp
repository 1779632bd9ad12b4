// How `device/squeeze_excite.cuh` takes a mean over pixels, two linear layers, and a map of the image with their
// result.
#include <algorithm>
#include <cmath>
#include <cstring>

#include "backends/cuda/codegen/body.h"
#include "backends/cuda/kernels/region_tactics.h"
#include "backends/cuda/kernels/tiling.h"

namespace temper::cuda {
namespace {

/// The layers of a region. It refers to the region's parts.
struct SqueezeExcite {
  Dim images;
  Dim pixels;
  int input = 0;       ///< Of the first part.
  loop::Program mean;  ///< As an epilogue of the sums, with a row for each image.
  Gemm squeeze;
  Gemm excite;
  loop::Program scale;  ///< As an epilogue of the gates, with a batch for each image and a row for each pixel.
};

/// Adds axes of one point in front, until there are the three of an epilogue.
bool pad_to_epilogue_axes(loop::Program& program) {
  if (program.parallel.size() > 3) return false;
  program.parallel.insert(program.parallel.begin(), 3 - program.parallel.size(), {0, 1});
  return true;
}

bool is_plain_load(const loop::Instruction& instruction, const Dim& index) {
  return is_direct_load(instruction) && instruction.guards.empty() && instruction.index == index;
}

/// Whether the program sums one dense image over its pixels. If so it becomes the epilogue of those sums.
bool take_sums(loop::Program program, SqueezeExcite& layers) {
  if (program.reduced.size() != 1 || !pad_to_epilogue_axes(program)) return false;
  const loop::Axis pixel = program.reduced[0];
  const loop::Axis& image = program.parallel[1];
  const loop::Axis& channel = program.parallel[2];
  if (program.parallel[0].extent != 1 || image.extent != layers.images || channel.extent != layers.squeeze.channels)
    return false;
  const Dim index = (image.variable * pixel.extent + pixel.variable) * channel.extent + channel.variable;
  int sums = 0;
  for (loop::Instruction& instruction : program.code) {
    if (instruction.kind != loop::Instruction::Kind::kReduce) continue;
    const loop::Instruction& term = program.code[instruction.operands[0]];
    if (instruction.combine != Combine::kSum || !is_plain_load(term, index) ||
        program.inputs[term.buffer].dtype != layers.squeeze.mma.a)
      return false;
    layers.input = term.buffer;
    instruction = {.kind = loop::Instruction::Kind::kAccumulator};
    ++sums;
  }
  if (sums != 1 || std::ranges::any_of(program.stores, &loop::Store::is_inner)) return false;
  for (loop::Instruction& instruction : program.code)
    if (instruction.is_inner) instruction = {};
  program.reduced.clear();
  layers.pixels = pixel.extent;
  layers.mean = std::move(program);
  return true;
}

/// Whether the part maps each pixel with its image's gates. If so it becomes their epilogue.
bool take_gates(const RegionPart& part, int gates, SqueezeExcite& layers) {
  loop::Program program = part.problem.program.value();
  if (!program.reduced.empty() || !pad_to_epilogue_axes(program)) return false;
  const loop::Axis& image = program.parallel[0];
  const loop::Axis& channel = program.parallel[2];
  if (image.extent != layers.images || program.parallel[1].extent != layers.pixels ||
      channel.extent != layers.excite.columns)
    return false;
  for (loop::Instruction& instruction : program.code) {
    if (instruction.kind != loop::Instruction::Kind::kLoad || part.inputs[instruction.buffer] != gates) continue;
    if (!is_plain_load(instruction, image.variable * channel.extent + channel.variable)) return false;
    instruction = {.kind = loop::Instruction::Kind::kAccumulator};
  }
  layers.scale = std::move(program);
  return true;
}

std::variant<SqueezeExcite, std::string> find_squeeze_excite(const GpuInfo& gpu, const Problem& region,
                                                             const std::vector<RegionPart>& parts) {
  if (gpu.architecture < 80) return "it needs compute capability 8.0";
  const std::optional<Gemm> squeeze = narrow_gemm_of(parts[1]);
  const std::optional<Gemm> excite = narrow_gemm_of(parts[2]);
  if (!squeeze || !excite || squeeze->mma.a != excite->mma.a) return "it takes f16 or bf16, with constant weights";
  if (squeeze->channels % 8 != 0 || excite->columns != squeeze->channels)
    return "the channels are not a multiple of 16 bytes, or the gates are not one for each";
  SqueezeExcite layers{.images = squeeze->rows(), .squeeze = *squeeze, .excite = *excite};
  if (!take_sums(parts[0].problem.program.value(), layers)) return "the first step is no sum over pixels";
  if (!take_gates(parts[3], parts[2].first_output, layers))
    return "the last step does not map the pixels with the gates";
  const std::array<const loop::Program*, 4> epilogues = {&layers.mean, squeeze->epilogue, excite->epilogue,
                                                         &layers.scale};
  for (size_t i = 0; i < parts.size(); ++i) {
    if (reads_intermediate(region, parts[i], *epilogues.at(i)) ||
        (i + 1 < parts.size() && !stores_densely(*epilogues.at(i), squeeze->mma.a)))
      return "a step does not read just what the one before it makes";
  }
  if (!reads_result_of(parts[0], parts[1], *squeeze, squeeze->channels) ||
      !reads_result_of(parts[1], parts[2], *excite, squeeze->columns))
    return "a step does not read just what the one before it makes";
  return layers;
}

class SqueezeExciteScheme {
 public:
  struct Tiling {
    int warps = 8;
    int channel_splits = 1;  ///< At most one of these two is above 1.
    int pixel_splits = 1;
    int batch = 1;  ///< The pixels that a thread loads at once.

    static void fields(auto& self, auto&& visit) {
      visit("warps", self.warps);
      visit("channel_splits", self.channel_splits);
      visit("pixel_splits", self.pixel_splits);
      visit("batch", self.batch);
    }
  };

  SqueezeExciteScheme(const GpuInfo& gpu, const SqueezeExcite& layers, const Tiling& tiling)
      : gpu_(gpu), layers_(layers), tiling_(tiling) {}

  bool fits() const {
    constexpr int kLargestBatch = 8;
    return std::min(tiling_.channel_splits, tiling_.pixel_splits) == 1 &&
           splits() <= (gpu_.architecture >= 90 ? 8 : 1) && tiling_.warps <= 32 && tiling_.batch <= kLargestBatch &&
           vectors() <= threads() && (tiling_.channel_splits - 1) * 8 * vectors() < layers_.squeeze.channels &&
           shared_bytes() <= shared_budget_bytes(gpu_, 1);
  }

  /// The pixels of each thread.
  int64_t share(int64_t pixels) const {
    return ceil_div(pixels, std::max<int64_t>(threads() / vectors(), 1) * tiling_.pixel_splits);
  }

  double estimate_us(int64_t images, int64_t pixels, double traffic_bytes) const {
    const auto rounds = static_cast<double>(ceil_div(images * splits(), gpu_.sm_count));
    const auto trips = static_cast<double>(ceil_div(share(pixels), tiling_.batch));
    const double block_bytes = 48.0 * static_cast<double>(vectors() * pixels) / tiling_.pixel_splits;
    const double cycles = 1200 + (splits() > 1 ? 400 : 0) + 8 * tiling_.warps +
                          std::hypot(500 * (2 * trips - 1), rounds * block_bytes / 60) +
                          rounds * static_cast<double>(weight_bytes()) / 40;
    return 0.6 * kLaunchUs + std::hypot(cycles / gpu_.cycles_per_us(), traffic_us(gpu_, traffic_bytes));
  }

  RegionKernelSpec spec() const {
    const DType dtype = layers_.squeeze.mma.a;
    KernelText source("squeeze_excite.cuh");
    source.add(text("using Element = {};\n", dtype));
    source.set("kChannels", layers_.squeeze.channels).set("kHidden", layers_.squeeze.columns);
    source.set("kThreads", threads()).set("kVectors", vectors()).set("kBatch", tiling_.batch);
    source.set("kSplits", splits()).set_flag("kSplitsPixels", tiling_.pixel_splits > 1);
    source.set("kSharedBytes", shared_bytes());
    source.sizes.add_count("pixels", layers_.pixels);
    return {{source.str(), source.sizes},
            {{"MeanEpilogue", layers_.mean},
             {"SqueezeEpilogue", *layers_.squeeze.epilogue},
             {"ExciteEpilogue", *layers_.excite.epilogue},
             {"ScaleEpilogue", layers_.scale, 8}},
            "epilogue0, epilogue1, epilogue2, epilogue3",
            layers_.input,
            0,
            pack(),
            {{}, {threads()}, {splits()}, static_cast<int>(shared_bytes())},
            layers_.images * splits()};
  }

 private:
  int threads() const { return kWarpThreads * tiling_.warps; }
  int splits() const { return tiling_.channel_splits * tiling_.pixel_splits; }
  /// Of eight channels, in a block.
  int64_t vectors() const { return ceil_div(layers_.squeeze.channels / 8, tiling_.channel_splits); }
  int64_t padded_hidden() const { return round_up(layers_.squeeze.columns, 8); }
  int64_t weight_bytes() const { return 16 * vectors() * (layers_.squeeze.columns + padded_hidden()); }

  int64_t shared_bytes() const {
    const int64_t exchanged = tiling_.pixel_splits > 1 ? 8 * vectors() : padded_hidden();
    return weight_bytes() + 32 * vectors() + 2 * padded_hidden() + threads() / vectors() * (32 * vectors() + 16) +
           4 * (splits() + 1) * exchanged + 8;
  }

  PackedWeights pack() const {
    PackedWeights packed;
    const int64_t own = 8 * vectors();
    for (int64_t first = 0; first < layers_.squeeze.channels; first += own) {
      for (const PackedWeights& piece : {pack_rows(layers_.squeeze, 0, layers_.squeeze.columns, first, own),
                                         pack_rows(layers_.excite, first, own, 0, padded_hidden())})
        packed.insert(packed.end(), piece.begin(), piece.end());
    }
    return packed;
  }

  const GpuInfo& gpu_;
  const SqueezeExcite& layers_;
  Tiling tiling_;
};

class SqueezeExciteTactic final : public RegionTactic {
 public:
  explicit SqueezeExciteTactic(const Gpu& gpu) : gpu_(gpu) {}

  std::string_view name() const override { return "squeeze_excite"; }

  bool may_take(std::span<const Problem* const> steps) const override {
    const auto is_loop = [](const Problem* step, size_t reduced_axes) {
      return step->as<LoopProblem>() != nullptr && step->program.value().reduced.size() == reduced_axes;
    };
    return steps.size() == 4 && is_loop(steps[0], 1) && steps[1]->as<MatMulProblem>() != nullptr &&
           steps[2]->as<MatMulProblem>() != nullptr && is_loop(steps[3], 0) &&
           std::ranges::none_of(steps[0]->program.value().stores, &loop::Store::is_inner);
  }

  Proposal propose(const Problem& problem, const TacticContext& context) const override {
    constexpr int kCandidates = 4;
    const std::vector<RegionPart> parts = parts_if_taken(problem);
    if (parts.empty()) return {};
    const auto found = find_squeeze_excite(gpu_.info(), problem, parts);
    if (const auto* reason = std::get_if<std::string>(&found)) return Proposal::decline(*reason);
    const SqueezeExcite& layers = std::get<SqueezeExcite>(found);
    const int64_t images = layers.images.evaluate(context.typical);
    const int64_t pixels = layers.pixels.evaluate(context.typical);
    if (std::min(images, pixels) <= 0) return Proposal::decline("the input is empty");
    const auto traffic_bytes = static_cast<double>(problem.traffic_bytes().evaluate(context.typical));

    std::vector<Option> options;
    for (const int warps : {4, 8, 16, 32}) {
      for (const auto& [channel_splits, pixel_splits] :
           {std::pair{1, 1}, {2, 1}, {3, 1}, {4, 1}, {6, 1}, {8, 1}, {1, 2}, {1, 4}, {1, 8}}) {
        SqueezeExciteScheme::Tiling tiling{warps, channel_splits, pixel_splits};
        const int64_t share = SqueezeExciteScheme(gpu_.info(), layers, tiling).share(pixels);
        tiling.batch = static_cast<int>(ceil_div(share, ceil_div(share, warps == 32 ? 6 : 8)));
        if (const SqueezeExciteScheme scheme(gpu_.info(), layers, tiling); scheme.fits())
          options.push_back({{config_of(tiling), scheme.estimate_us(images, pixels, traffic_bytes)},
                             {warps, channel_splits, pixel_splits}});
      }
    }
    return shortlist(std::move(options), kCandidates);
  }

  std::unique_ptr<Kernel> compile(const Problem& problem, std::string_view config, const TacticContext& context,
                                  CodeCache& code) const override {
    const std::vector<RegionPart> parts = parts_if_taken(problem);
    require_fit(!parts.empty(), config);
    const auto found = find_squeeze_excite(gpu_.info(), problem, parts);
    require_fit(std::holds_alternative<SqueezeExcite>(found), config);
    const SqueezeExciteScheme scheme(gpu_.info(), std::get<SqueezeExcite>(found),
                                     parse_tiling<SqueezeExciteScheme::Tiling>(config));
    require_fit(scheme.fits(), config);
    return make_region_kernel(gpu_, problem, scheme.spec(), code, context.shared_weights);
  }

 private:
  const Gpu& gpu_;
};

}  // namespace

std::unique_ptr<Tactic> make_squeeze_excite_tactic(const Gpu& gpu) {
  return std::make_unique<SqueezeExciteTactic>(gpu);
}

}  // namespace temper::cuda
