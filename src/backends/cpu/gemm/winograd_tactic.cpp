// Which forms of Winograd's method are worth trying for a convolution.
#include <algorithm>

#include "backends/cpu/gemm/tap_packing.h"
#include "backends/cpu/gemm/winograd_launch.h"
#include "backends/cpu/gemm/winograd_packing.h"
#include "backends/cpu/tactics.h"

namespace temper::cpu {
namespace {

int64_t transformed_weight_count(const ConvProblem& conv, const WindowPieces& pieces, int m) {
  return (conv.w.shape[0] * conv.w.shape.back()).value() * pieces.count() * (m + 2) * (pieces.rank() == 2 ? m + 2 : 1);
}

bool are_worth_storing(const ConvProblem& conv, const WindowPieces& pieces, int m) {
  constexpr int64_t kMostStoredBytes = 5 << 20;
  return transformed_weight_count(conv, pieces, m) * int64_t{sizeof(float)} <= kMostStoredBytes;
}

std::vector<WinogradVariant> variants_of(const ConvProblem& conv, const WindowPieces& pieces, int m) {
  constexpr int64_t kMostBlockElements = 8 << 20;
  // A tile along one axis has far fewer positions, so more of them fit in the cache.
  const int64_t times = pieces.rank() == 2 ? 1 : 4;
  const int64_t tile_elements = transformed_weight_count(conv, pieces, m) / conv.w.shape[0].value();
  const WinogradVariant shared{m, std::clamp<int64_t>(kMostBlockElements / tile_elements, 24, 120 * times), true,
                               are_worth_storing(conv, pieces, m)};
  if (!shared.stores_weights) return {shared, {m, pieces.rank() == 2 ? 48 : 96, false, false}};
  return {{m, 12 * times}, {m, 24 * times}, shared};
}

double estimate_us(const Host& host, const ConvGeometry& conv, const WindowPieces& pieces,
                   const WinogradVariant& variant) {
  const int64_t lanes = gemm_kernels(host.instructions).lanes;
  const WinogradTiles tiles(conv, pieces, variant.m);
  const int64_t channels = conv.input_channels / conv.groups;
  const auto in = static_cast<double>(pieces.count() * channels);
  const auto out = static_cast<double>(round_up(conv.output_channels / conv.groups, lanes));
  const Partition blocks = Partition::at_most(tiles.count(), variant.block_tiles);
  const double rows = static_cast<double>(blocks.count) * tiles.positions();
  const double weight_bytes =
      (variant.stores_weights ? tiles.positions() : pieces.taps_each()) * in * out * sizeof(float);
  const double block_bytes = static_cast<double>(blocks.largest()) * tiles.positions() * (in + out) * sizeof(float);
  const auto cache_bytes = static_cast<double>(host.level2_bytes);

  // Transforming weights costs as much as multiplying four tiles by them.
  const int64_t passes = variant.is_shared || conv.groups > 1 ? blocks.parts : round_up(blocks.parts, host.threads());
  const double extra_rows = variant.stores_weights ? 0 : 4 * static_cast<double>(passes) * tiles.positions();
  const double arithmetic = (rows + extra_rows) * (in + 8) * out / multiply_adds_per_cycle(host);
  double loads = weight_bytes / kMemoryBytesPerCycle;
  if (weight_bytes + block_bytes > cache_bytes) {
    const double reads =
        static_cast<double>(variant.is_shared ? blocks.parts : std::max<int64_t>(blocks.parts, host.threads()));
    loads += (reads - 1) * weight_bytes /
             (weight_bytes > 8 * cache_bytes ? kMemoryBytesPerCycle : kSharedCacheBytesPerCycle);
  }
  // Finding a piece's pixels takes as long as transforming a vector of each.
  const auto input_vectors = static_cast<double>(pieces.count() * (ceil_div(channels, lanes) + 1));
  double transforms = rows * (input_vectors + out / static_cast<double>(lanes)) * 4;
  if (variant.is_shared || block_bytes > cache_bytes)
    transforms += rows * (in + out) * sizeof(float) / kSharedCacheBytesPerCycle;
  const double cycles = std::max(arithmetic, loads) + std::min(arithmetic, loads) / 4 + transforms;
  // Threads that have blocks of their own need a few tiles each.
  const int64_t busy_threads =
      variant.is_shared ? host.threads() : std::clamp<int64_t>(blocks.count * conv.groups / 4, 1, host.threads());
  return cycles * static_cast<double>(conv.groups) / kCyclesPerUs / static_cast<double>(busy_threads);
}

class WinogradTactic final : public HostTactic {
 public:
  using HostTactic::HostTactic;

  std::string_view name() const override { return "winograd"; }

  Proposal propose(const Problem& problem, const TacticContext& context) const override {
    constexpr int64_t kLeastChannels = 8;
    const auto* conv = problem.as<ConvProblem>();
    if (conv == nullptr || conv->is_transposed || conv->window.rank() > ConvGeometry::kMostAxes) return {};
    if (!is_float(conv->x.dtype) || !fits_f32(conv->x.dtype))
      return Proposal::decline(text("{} is no float that fits f32", conv->x.dtype));
    if (!is_fixed_constant(problem, conv->w) || element_count(conv->w.shape) == 0)
      return Proposal::decline("the weights are not constant");
    const std::optional<WindowPieces> pieces = WindowPieces::of(*conv);
    if (!pieces) return {};
    const ConvGeometry geometry(*conv, context.typical);
    if (geometry.input_channels / geometry.groups < kLeastChannels)
      return Proposal::decline("with so few channels, the transforms cost more than they save");

    Proposal proposal;
    for (const int m : {2, 4, 6}) {
      for (const WinogradVariant& variant : variants_of(*conv, *pieces, m)) {
        proposal.candidates.push_back(
            {text("m={} block={} shared={}", m, variant.block_tiles, static_cast<int>(variant.is_shared)),
             estimate_us(host_, geometry, *pieces, variant)});
      }
    }
    // Transforming large weights takes far longer than a run, so what cannot win is not offered.
    if (element_count(conv->w.shape).value() < 9 * 4096) return proposal;
    const auto is_faster = [](const Candidate& a, const Candidate& b) { return a.estimate_us < b.estimate_us; };
    const double limit_us =
        1.35 * std::min_element(proposal.candidates.begin(), proposal.candidates.end(), is_faster)->estimate_us;
    std::erase_if(proposal.candidates, [&](const Candidate& candidate) { return candidate.estimate_us > limit_us; });
    return proposal;
  }

  std::unique_ptr<Kernel> compile(const Problem& problem, std::string_view config, const TacticContext& context,
                                  CodeCache& /*code*/) const override {
    const auto* conv = problem.as<ConvProblem>();
    TEMPER_CHECK(conv != nullptr && conv->window.rank() <= ConvGeometry::kMostAxes);
    const std::optional<WindowPieces> pieces = WindowPieces::of(*conv);
    TEMPER_CHECK(pieces.has_value());
    WinogradVariant variant{static_cast<int>(config_value(config, "m", 2, 6)) / 2 * 2,
                            config_value(config, "block", 1, 1024), config_value(config, "shared", 0, 1) != 0};
    variant.stores_weights = are_worth_storing(*conv, *pieces, variant.m);
    return make_packed_kernel(host_, problem, context,
                              variant.stores_weights ? transformed_packing(host_, conv->groups, *pieces, variant.m)
                                                     : tap_packing(host_, conv->groups, pieces->taps()),
                              [pieces = *pieces, variant](const PackedLaunch::Setting& setting) {
                                return make_winograd_launch(setting, pieces, variant);
                              });
  }
};

}  // namespace

std::unique_ptr<Tactic> make_winograd_tactic(const Host& host) { return std::make_unique<WinogradTactic>(host); }

}  // namespace temper::cpu
