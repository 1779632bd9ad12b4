// What stands behind profiles, timing caches, configurations and builders.
#pragma once

#include <array>
#include <map>
#include <optional>
#include <set>

#include "tensorrt/common.h"

namespace temper::tensorrt {

struct ProfileState {
  /// By selector.
  using Ends = std::array<std::optional<Sizes>, 3>;

  /// Throws unless all three are there, have one length, and are in order.
  static void check(const Ends& ends, std::string_view input);

  std::map<std::string, Ends> shapes;
  std::map<std::string, Ends> values;
  std::map<std::string, std::array<std::vector<int32_t>, 3>> narrow_values;
};

struct TimingCacheState {
  std::shared_ptr<std::string> content = std::make_shared<std::string>();
};

struct ConfigState {
  using SharedProfile = std::shared_ptr<const IOptimizationProfile>;

  std::vector<SharedProfile> profiles;
  SharedProfile calibration_profile;
  std::unique_ptr<ITimingCache> timing_cache;  // It shares the content of the caller's, which may be deleted.
  std::map<MemoryPoolType, size_t> pool_limits;
  std::set<PreviewFeature> previews = {PreviewFeature::kPROFILE_SHARING_0806};
};

struct BuilderState {
  std::vector<std::shared_ptr<IOptimizationProfile>> profiles;
  std::vector<std::weak_ptr<Graph>> networks;
  std::optional<int> max_batch;
};

}  // namespace temper::tensorrt
