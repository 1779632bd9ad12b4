#include "backends/cuda/kernels/inverted_bottleneck.h"

#include <algorithm>
#include <cstring>

#include "backends/cuda/kernels/gemm_tactic.h"
#include "support/tensors.h"

namespace temper::cuda {
namespace {

constexpr int kBottleneckRun = 4;

/// The most positions of a tile's patch that lie inside the image.
int window_of(const ConvAxis& axis, int tile) {
  const int patch = axis.patch(tile);
  const std::optional<int64_t> size = axis.input.constant();
  if (!size || !axis.output.is_constant() || *size > 3 * int64_t{patch}) return patch;
  int64_t most = 1;
  for (int64_t first = 0; first < axis.output.value(); first += tile) {
    const int64_t corner = first * axis.stride - axis.pad_before;
    most = std::max(most, std::min(corner + patch, *size) - std::max<int64_t>(corner, 0));
  }
  return static_cast<int>(most);
}

bool is_depthwise_step(const Problem& step) {
  const auto* conv = step.as<ConvProblem>();
  return conv != nullptr && !conv->is_transposed && conv->groups > 1 && conv->w.shape.back() == 1 &&
         dtype_size_bytes(conv->x.dtype) == 2;
}

/// With more channels, a block's sums and the weights that it streams outweigh the result that it keeps on the chip.
bool are_narrow_layers(const Problem& first, const Problem& second) {
  constexpr int64_t kMostChannels = 256;
  const View& x = first.as<MatMulProblem>()->x;
  const Shape& weights = second.as<MatMulProblem>()->w.shape;
  return dtype_size_bytes(x.dtype) == 2 && x.shape.back().bounds().max <= kMostChannels &&
         weights[weights.size() - 2].bounds().max <= kMostChannels;
}

std::optional<std::string> object_to_layers(const Bottleneck& layers) {
  constexpr int kMostTaps = 81;
  constexpr int kLongestReach = 64;
  const Gemm& depthwise = layers.depthwise;
  const Gemm& first = layers.expand ? *layers.expand : depthwise;
  if (depthwise.rank > 2 || depthwise.columns != 1 || depthwise.taps() > kMostTaps ||
      std::max({depthwise.x.patch(2), depthwise.y.patch(2)}) > kLongestReach)
    return "the depthwise convolution has three axes, a channel multiplier or a large window";
  if (depthwise.groups % 8 != 0 || first.groups * first.channels % 8 != 0 || first.alignment_bytes(first.a) != 16 ||
      !first.a.line_stride.is_constant() || (layers.project && layers.project->columns % kBottleneckRun != 0))
    return "the channels are not multiples of 16 bytes";
  if (layers.expand && layers.expand->epilogue_activations > 0) return "the expansion's epilogue reads an activation";
  return std::nullopt;
}

std::variant<Bottleneck, std::string> find_bottleneck(const GpuInfo& gpu, const Problem& region,
                                                      const std::vector<RegionPart>& parts, const Bindings& typical) {
  if (gpu.architecture < 80) return "it needs compute capability 8.0";
  std::vector<Gemm> gemms;
  for (const RegionPart& part : parts) {
    const std::optional<Gemm> gemm = narrow_gemm_of(part);
    if (!gemm || gemm->mma.a != (gemms.empty() ? *gemm : gemms[0]).mma.a)
      return "it takes f16 or bf16, with constant weights";
    if (!constants_ignore_row(part.problem, *gemm->epilogue) || reads_intermediate(region, part, *gemm->epilogue))
      return "an epilogue reads a constant for each pixel, or an earlier layer's result";
    if (!gemms.empty()) {
      const Gemm& previous = gemms.back();
      if (!stores_densely(*previous.epilogue, gemm->mma.a) ||
          !reads_result_of(*(&part - 1), part, *gemm, previous.groups * previous.columns))
        return "a layer does not read just what the one before it makes";
    }
    gemms.push_back(*gemm);
  }
  const size_t middle = gemms[0].rank == 0 ? 1 : 0;
  if (gemms.at(middle).rank == 0) {
    Gemm none{.mma = gemms[0].mma, .rank = 1, .x = gemms[0].x, .groups = gemms[0].columns, .channels = 1, .columns = 1};
    gemms.insert(gemms.begin() + 1, std::move(none));
  }
  Bottleneck layers{gpu, {}, gemms.at(middle)};
  if (middle > 0) layers.expand = gemms[0];
  if (middle + 1 < gemms.size()) layers.project = gemms.back();
  if (std::optional<std::string> objection = object_to_layers(layers)) return std::move(*objection);
  for (size_t i = 0; i < gemms.size(); ++i)
    if (gemms[i].epilogue != nullptr)
      layers.epilogue_operations.at(i + 1 - middle) = count_operations(*gemms[i].epilogue);
  layers.images = layers.depthwise.images.evaluate(typical);
  layers.output_height = layers.depthwise.y.output.evaluate(typical);
  layers.output_width = layers.depthwise.x.output.evaluate(typical);
  layers.traffic_bytes = static_cast<double>(region.traffic_bytes().evaluate(typical));
  const int64_t pixels = layers.depthwise.input_pixels().evaluate(typical);
  const int64_t rows = layers.depthwise.rows().evaluate(typical);
  if (std::min(pixels, rows) <= 0) return "the input is empty";
  if (std::max(pixels, rows) > kLargestCount / 4) return "there are too many rows";
  return layers;
}

class BottleneckTactic final : public RegionTactic {
 public:
  explicit BottleneckTactic(const Gpu& gpu) : gpu_(gpu) {}

  std::string_view name() const override { return "inverted_bottleneck"; }

  bool may_take(std::span<const Problem* const> steps) const override {
    const auto is_matmul = [](const Problem* step) { return step->as<MatMulProblem>() != nullptr; };
    if (steps.size() == 2 && std::ranges::all_of(steps, is_matmul)) return are_narrow_layers(*steps[0], *steps[1]);
    if (is_matmul(steps.front())) steps = steps.subspan(1);
    if (!steps.empty() && is_matmul(steps.back())) steps = steps.first(steps.size() - 1);
    return steps.size() == 1 && is_depthwise_step(*steps[0]);
  }

  Proposal propose(const Problem& problem, const TacticContext& context) const override {
    constexpr int kCandidates = 6;
    const std::vector<RegionPart> parts = parts_if_taken(problem);
    if (parts.empty()) return {};
    const auto found = find_bottleneck(gpu_.info(), problem, parts, context.typical);
    if (const auto* reason = std::get_if<std::string>(&found)) return Proposal::decline(*reason);
    return shortlist(BottleneckScheme::options(std::get<Bottleneck>(found)), kCandidates);
  }

  std::unique_ptr<Kernel> compile(const Problem& problem, std::string_view config, const TacticContext& context,
                                  CodeCache& code) const override {
    const std::vector<RegionPart> parts = parts_if_taken(problem);
    require_fit(!parts.empty(), config);
    const auto found = find_bottleneck(gpu_.info(), problem, parts, context.typical);
    require_fit(std::holds_alternative<Bottleneck>(found), config);
    const BottleneckScheme scheme(std::get<Bottleneck>(found), parse_tiling<BottleneckScheme::Tiling>(config));
    require_fit(scheme.fits(), config);
    return make_region_kernel(gpu_, problem, scheme.spec(), code, context.shared_weights);
  }

 private:
  const Gpu& gpu_;
};

}  // namespace

BottleneckScheme::Product BottleneckScheme::Product::of(int64_t rows, int64_t columns, int64_t depth, int warps) {
  const auto cost = [](const Product& p) { return 4 * p.warp_slabs * p.warp_groups + p.warp_slabs + p.warp_groups; };
  Product best;
  for (int across = 1; across <= warps; ++across) {
    Product product{ceil_div(rows, 16), ceil_div(columns, 16), ceil_div(depth, 16), across};
    product.warp_slabs = ceil_div(product.slabs, warps / across);
    product.warp_groups = ceil_div(product.groups, across);
    if (across == 1 || cost(product) < cost(best)) best = product;
  }
  return best;
}

BottleneckScheme::BottleneckScheme(const Bottleneck& layers, const Tiling& tiling)
    : layers_(layers),
      tiling_(tiling),
      window_height_(window_of(layers.depthwise.y, tiling.height)),
      window_width_(window_of(layers.depthwise.x, tiling.width)) {
  if (layers.expand)
    expansion_ =
        Product::of(int64_t{window_height_} * window_width_, tiling.chunk, layers.expand->channels, tiling.warps);
  if (layers.project) projection_ = Product::of(tile_pixels(), layers.project->columns, tiling.chunk, tiling.warps);
}

int64_t BottleneckScheme::partial_bytes() const {
  if (!layers_.project || tiling_.splits == 1) return 0;
  return 16 * round_up(tile_pixels() * layers_.project->columns / kBottleneckRun, tiling_.splits);
}

int64_t BottleneckScheme::shared_bytes() const {
  const Tiling& t = tiling_;
  const int64_t patch_pixels = int64_t{layers_.depthwise.y.patch(t.height)} * layers_.depthwise.x.patch(t.width);
  const int64_t tile_row_bytes = 2 * t.chunk + 16;
  const int64_t between_bytes =
      layers_.convolves()
          ? (patch_pixels + 1) * (2 * t.chunk + (t.chunk % 32 == 0 ? 32 : 0)) + 16 * projection_.slabs * tile_row_bytes
          : (patch_pixels + 1) * tile_row_bytes;
  return t.stages * weight_bytes() + 16 * expansion_.slabs * (32 * expansion_.steps + 16) + between_bytes +
         partial_bytes() + 8;
}

int64_t BottleneckScheme::registers() const {
  constexpr int64_t kForAddresses = 24;
  const Tiling& t = tiling_;
  const Gemm& depthwise = layers_.depthwise;
  const int64_t expanding = expansion_.sums() + 4 * expansion_.warp_groups + 4;
  const int64_t convolving = 2 * (int64_t{t.strip_height} * t.strip_width + depthwise.x.patch(t.strip_width) +
                                  int64_t{depthwise.x.kernel} * std::min(t.strip_height, depthwise.y.kernel));
  const int64_t finishing = projection_.sums() / 2 + 6 * projection_.warp_groups;
  return kForAddresses + 2 * (expansion_.warp_slabs + expansion_.warp_groups) + projection_.sums() +
         std::max({expanding, convolving, finishing});
}

bool BottleneckScheme::fits() const {
  constexpr int kLargestCluster = 8;
  constexpr int64_t kMostUnrolledSteps = 64;
  const Tiling& t = tiling_;
  const GpuInfo& gpu = layers_.gpu;
  if (t.height % t.strip_height != 0 || t.width % t.strip_width != 0 || t.chunk % 16 != 0 || t.chunk > 2 * threads() ||
      t.warps > 32 || t.splits > chunks() || t.stages < std::min<int64_t>(2, block_chunks()) ||
      t.stages > block_chunks() || expansion_.steps > kMostUnrolledSteps)
    return false;
  if (!layers_.convolves() && (t.height > 1 || t.width % 16 != 0 || layers_.depthwise.groups % t.chunk != 0))
    return false;
  if (layers_.project && t.splits > (gpu.architecture >= 90 ? kLargestCluster : 1)) return false;
  return threads() * t.blocks <= gpu.threads_per_sm && registers() <= register_budget(threads(), t.blocks) &&
         shared_bytes() <= shared_budget_bytes(gpu, t.blocks);
}

PackedWeights BottleneckScheme::pack() const {
  const Gemm& depthwise = layers_.depthwise;
  const int chunk = tiling_.chunk;
  const auto fragments = [](const std::optional<Gemm>& gemm, int64_t tile_n, int64_t mmas) {
    return gemm ? pack_fragments(*gemm, static_cast<int>(tile_n), kBottleneckRun, mmas, FragmentOrder::kPlain)
                : PackedWeights();
  };
  const PackedWeights expanding = fragments(layers_.expand, chunk, expansion_.steps);
  const PackedWeights projecting = fragments(layers_.project, 16 * projection_.groups, chunks() * projection_.steps);
  const int tap_count = layers_.convolves() ? depthwise.taps() : 0;
  const Tensor narrow_taps = Tensor::empty(depthwise.mma.b, {tap_count, depthwise.groups});
  if (tap_count > 0) std::ranges::copy(pack_by_tap(depthwise), static_cast<std::byte*>(narrow_taps.data()));
  const std::vector<double> taps = to_doubles(narrow_taps);

  PackedWeights packed(chunks() * weight_bytes());
  for (int64_t i = 0; i < chunks(); ++i) {
    std::byte* to = &packed[i * weight_bytes()];
    to = std::copy_n(expanding.begin() + i * expansion_.weight_bytes(), expansion_.weight_bytes(), to);
    for (int64_t tap = 0; tap < tap_count; ++tap) {
      for (int64_t channel = i * chunk; channel < (i + 1) * chunk; ++channel, to += sizeof(float)) {
        const auto weight = static_cast<float>(channel < depthwise.groups ? taps[tap * depthwise.groups + channel] : 0);
        std::memcpy(to, &weight, sizeof(float));
      }
    }
    std::copy_n(projecting.begin() + i * projection_.weight_bytes(), projection_.weight_bytes(), to);
  }
  return packed;
}

RegionKernelSpec BottleneckScheme::spec() const {
  const Tiling& t = tiling_;
  const auto& expand = layers_.expand;
  const auto& project = layers_.project;
  const Gemm& depthwise = layers_.depthwise;
  const Gemm& first = expand ? *expand : depthwise;

  KernelText source("inverted_bottleneck.cuh");
  source.add(text("using Element = {};\n", depthwise.mma.a)).set_flag("kIsBf16", depthwise.mma.a == DType::kBF16);
  source.set_flag("kExpands", expand.has_value()).set_flag("kProjects", project.has_value());
  source.set_flag("kConvolves", layers_.convolves());
  source.set("kInputChannels", expand ? expand->channels : 16).set("kPixelStride", first.a.line_stride.value());
  source.set("kChannels", depthwise.groups).set("kOutputChannels", project ? project->columns : 16);
  for (const auto& [axis, name] : {std::pair(&depthwise.y, 'Y'), {&depthwise.x, 'X'}}) {
    source.set(text("kKernel{}", name), axis->kernel).set(text("kStride{}", name), axis->stride);
    source.set(text("kDilation{}", name), axis->dilation).set(text("kPad{}", name), axis->pad_before);
  }
  source.set("kTileHeight", t.height).set("kTileWidth", t.width);
  source.set("kWindowHeight", window_height_).set("kWindowWidth", window_width_);
  source.set("kStripHeight", t.strip_height).set("kStripWidth", t.strip_width);
  source.set("kChunk", t.chunk).set("kSplits", t.splits).set("kStages", t.stages).set("kWarps", t.warps);
  source.set("kExpandingWarps", expansion_.column_warps).set("kProjectingWarps", projection_.column_warps);
  source.set("kSharedBytes", shared_bytes());

  const Dim blocks =
      depthwise.images * ceil_div(depthwise.y.output, t.height) * ceil_div(depthwise.x.output, t.width) * t.splits;
  source.sizes.add_count("height", depthwise.y.input);
  source.sizes.add_count("width", depthwise.x.input);
  source.sizes.add_count("output_height", depthwise.y.output);
  source.sizes.add_count("output_width", depthwise.x.output);
  source.sizes.add_count("pixels", depthwise.input_pixels());
  source.sizes.add_count("rows", depthwise.rows());

  std::vector<RegionKernelSpec::Stage> stages;
  const auto add_stage = [&](std::string_view name, const Gemm* gemm, int width) -> std::string {
    if (gemm == nullptr) return "kernels::Absent{}";
    stages.push_back({name, *gemm->epilogue, width, gemm != (project ? &*project : nullptr)});
    return text("epilogue{}", stages.size() - 1);
  };
  const std::vector<std::string> arguments = {
      add_stage("ExpandEpilogue", expand ? &*expand : nullptr, kBottleneckRun),
      add_stage("DepthwiseEpilogue", layers_.convolves() ? &depthwise : nullptr, 2),
      add_stage("ProjectEpilogue", project ? &*project : nullptr, kBottleneckRun)};
  RegionKernelSpec spec{{source.str(), source.sizes},
                        std::move(stages),
                        join(arguments, ", "),
                        first.a.input,
                        first.a.offset * first.element_bytes(),
                        pack(),
                        {{}, {threads()}, {project ? t.splits : 1}, static_cast<int>(shared_bytes())},
                        blocks,
                        t.blocks};
  const int64_t typical_blocks =
      layers_.images * ceil_div(layers_.output_height, t.height) * ceil_div(layers_.output_width, t.width) * t.splits;
  spec.takes_ballast = layers_.gpu.architecture == 90 && typical_blocks <= layers_.gpu.sm_count;
  return spec;
}

std::unique_ptr<Tactic> make_inverted_bottleneck_tactic(const Gpu& gpu) {
  return std::make_unique<BottleneckTactic>(gpu);
}

}  // namespace temper::cuda
