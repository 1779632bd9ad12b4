#include "backends/cuda/kernels/tiling.h"

#include <algorithm>
#include <charconv>
#include <cmath>

namespace temper::cuda {

int take_setting(std::string_view& config, std::string_view name) {
  constexpr int kLargestSetting = 1024;
  const std::string_view setting = config.substr(0, config.find(','));
  int value = 0;
  if (setting.starts_with(text("{}=", name))) {
    std::from_chars(setting.data() + name.size() + 1, setting.data() + setting.size(), value);
  }
  if (value < 1 || value > kLargestSetting) {
    fail(Code::kInvalidArgument, "the configuration has {} where it needs {}=1 to {}", quote(setting), name,
         kLargestSetting);
  }
  config.remove_prefix(std::min(setting.size() + 1, config.size()));
  return value;
}

void require_fit(bool fits, std::string_view config) {
  if (!fits) fail(Code::kUnsupported, "the configuration {} does not suit this problem on this GPU", quote(config));
}

Proposal shortlist(std::vector<Option> options, int most) {
  if (options.empty()) return Proposal::decline("no tiling fits this GPU's registers and shared memory");
  constexpr double kPenaltyForTwin = 0.05;
  constexpr double kHopeless = 1.4;
  std::vector<double> scores;
  scores.reserve(options.size());
  for (const Option& option : options) scores.push_back(option.candidate.estimate_us);
  const double best = *std::min_element(scores.begin(), scores.end());
  const bool takes_all = most >= count_of(options);

  Proposal proposal;
  while (!options.empty() && count_of(proposal.candidates) < most) {
    const auto index = std::min_element(scores.begin(), scores.end()) - scores.begin();
    if (!takes_all && scores[index] > kHopeless * best) break;
    const Option taken = std::move(options[index]);
    options.erase(options.begin() + index);
    scores.erase(scores.begin() + index);
    proposal.candidates.push_back(taken.candidate);
    for (int i = 0; i < count_of(options); ++i) {
      double likeness = 1;
      for (int trait = 0; trait < count_of(taken.traits); ++trait) {
        if (options[i].traits[trait] != taken.traits[trait]) likeness /= 3;
      }
      scores[i] += best * kPenaltyForTwin * likeness;
    }
  }
  return proposal;
}

int register_budget(int threads, int blocks) {
  // Each of a multiprocessor's four quarters has 512 registers a lane, and hands them to its warps in eights.
  const int64_t warps_per_quarter = ceil_div(int64_t{threads} / kWarpThreads * blocks, 4);
  return static_cast<int>(std::min<int64_t>(512 / warps_per_quarter / 8 * 8, 255));
}

int shared_budget_bytes(const GpuInfo& gpu, int blocks) {
  constexpr int kReservedPerBlock = 1024;
  return std::min(gpu.shared_bytes_per_block, gpu.shared_bytes_per_sm / blocks / 128 * 128 - kReservedPerBlock);
}

double soft_maximum(double a, double b, double power) {
  return std::pow(std::pow(a, power) + std::pow(b, power), 1 / power);
}

double traffic_us(const GpuInfo& gpu, double size_bytes) {
  const bool is_cached = size_bytes < static_cast<double>(gpu.l2_bytes) * 0.7;
  return size_bytes / (gpu.memory_bytes_per_us * (is_cached ? 1.6 : 0.87));
}

}  // namespace temper::cuda
