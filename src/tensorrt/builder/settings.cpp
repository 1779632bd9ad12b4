#include "tensorrt/builder/settings.h"

#include <algorithm>

namespace temper::tensorrt {

void ProfileState::check(const Ends& ends, std::string_view input) {
  if (!ends[0] || !ends[1] || !ends[2])
    fail(Code::kInvalidArgument, "the profile for input {} lacks one of kMIN, kOPT and kMAX", quote(input));
  if (std::ranges::equal(*ends[0], *ends[1], std::less_equal()) &&
      std::ranges::equal(*ends[1], *ends[2], std::less_equal()))
    return;
  fail(Code::kInvalidArgument, "the profile gives input {} {}, {} and {}, but needs min <= opt <= max in one rank",
       quote(input), shape_text(*ends[0]), shape_text(*ends[1]), shape_text(*ends[2]));
}

namespace {

size_t end_index(OptProfileSelector select) { return entry_for<OptProfileSelector, size_t>(select, {0, 1, 2}); }

const Sizes* find_end(const std::map<std::string, ProfileState::Ends>& all, const char* input,
                      OptProfileSelector select) {
  const auto found = all.find(optional_text(input));
  const auto index = static_cast<size_t>(select);
  return found != all.end() && index < 3 && found->second[index] ? &*found->second[index] : nullptr;
}

}  // namespace
}  // namespace temper::tensorrt

namespace nvinfer1 {

// ---- Profiles

IOptimizationProfile::IOptimizationProfile(const IReporting& builder)
    : IReporting(builder.getLogger(), builder.getErrorRecorder()), state(std::make_shared<ProfileState>()) {}

bool IOptimizationProfile::setDimensions(const char* input, OptProfileSelector select, const Dims& dims) noexcept {
  return attempt(this, [&] {
    const std::string name = required_text(input, "the name of the input");
    const Sizes shape = sizes_of(dims);
    if (!is_fixed(shape))
      fail(Code::kInvalidArgument, "a profile cannot give {} the shape {}", quote(name), shape_text(shape));
    state->shapes[name][end_index(select)] = shape;
  });
}

Dims IOptimizationProfile::getDimensions(const char* input, OptProfileSelector select) const noexcept {
  const Sizes* const shape = find_end(state->shapes, input, select);
  return shape != nullptr ? dims_of(*shape) : kNoDims;
}

bool IOptimizationProfile::setShapeValuesV2(const char* input, OptProfileSelector select, const int64_t* values,
                                            int32_t count) noexcept {
  return attempt(this, [&] {
    const std::string name = required_text(input, "the name of the input");
    if (values == nullptr || count < 1) fail(Code::kInvalidArgument, "input {} is given no values", quote(name));
    state->values[name][end_index(select)].emplace(values, values + count);
    state->narrow_values[name][end_index(select)].assign(values, values + count);
  });
}

bool IOptimizationProfile::setShapeValues(const char* input, OptProfileSelector select, const int32_t* values,
                                          int32_t count) noexcept {
  return attempt(this, false, [&] {
    const Sizes wide = values != nullptr && count > 0 ? Sizes(values, values + count) : Sizes();
    return setShapeValuesV2(input, select, wide.data(), static_cast<int32_t>(wide.size()));
  });
}

int32_t IOptimizationProfile::getNbShapeValues(const char* input) const noexcept {
  for (int select = 0; select < EnumMax<OptProfileSelector>(); ++select)
    if (const Sizes* values = find_end(state->values, input, OptProfileSelector(select)))
      return static_cast<int32_t>(values->size());
  return -1;
}

const int64_t* IOptimizationProfile::getShapeValuesV2(const char* input, OptProfileSelector select) const noexcept {
  const Sizes* const values = find_end(state->values, input, select);
  return values != nullptr ? values->data() : nullptr;
}

const int32_t* IOptimizationProfile::getShapeValues(const char* input, OptProfileSelector select) const noexcept {
  return getShapeValuesV2(input, select) != nullptr ? state->narrow_values[input][end_index(select)].data() : nullptr;
}

bool IOptimizationProfile::isValid() const noexcept {
  return attempt(this, [&] {
    for (const auto* all : {&state->shapes, &state->values})
      for (const auto& [input, ends] : *all) ProfileState::check(ends, input);
  });
}

// ---- Timing caches

IHostMemory* ITimingCache::serialize() const noexcept {
  return attempt<IHostMemory*>({nullptr, nullptr}, nullptr, [&] {
    const auto copy = std::make_shared<std::string>(*state->content);
    return new IHostMemory(std::shared_ptr<void>(copy, copy->data()), copy->size());
  });
}

// Each entry names its device, so there is no mismatch. Those that are here already are left out, so that a cache which
// is merged into its own file after each build does not grow.
bool ITimingCache::combine(const ITimingCache& other, bool) noexcept {
  return attempt({nullptr, nullptr}, [&] {
    std::string& own = *state->content;
    const std::string theirs = *other.state->content;
    if (theirs.starts_with(own)) {
      own = theirs;
    } else if (own.find(theirs) == std::string::npos) {
      own += theirs;
    }
  });
}

bool ITimingCache::reset() noexcept {
  state->content->clear();
  return true;
}

// ---- Configurations

IBuilderConfig::IBuilderConfig(const IReporting& builder)
    : IReporting(builder.getLogger(), builder.getErrorRecorder()), state(std::make_shared<ConfigState>()) {}

int32_t IBuilderConfig::addOptimizationProfile(const IOptimizationProfile* profile) noexcept {
  return attempt(this, -1, [&] {
    if (profile == nullptr) fail(Code::kInvalidArgument, "the profile is null");
    state->profiles.push_back(profile->shared_from_this());
    return getNbOptimizationProfiles() - 1;
  });
}

int32_t IBuilderConfig::getNbOptimizationProfiles() const noexcept {
  return static_cast<int32_t>(state->profiles.size());
}

bool IBuilderConfig::setCalibrationProfile(const IOptimizationProfile* profile) noexcept {
  return attempt(this,
                 [&] { state->calibration_profile = profile != nullptr ? profile->shared_from_this() : nullptr; });
}

const IOptimizationProfile* IBuilderConfig::getCalibrationProfile() noexcept {
  return state->calibration_profile.get();
}

ITimingCache* IBuilderConfig::createTimingCache(const void* blob, size_t size) const noexcept {
  return attempt<ITimingCache*>(this, nullptr, [&] {
    const auto cache = std::make_shared<TimingCacheState>();
    const std::string_view given(static_cast<const char*>(blob), blob != nullptr ? size : 0);
    if (given.starts_with("temper timing cache")) {
      *cache->content = given;
    } else if (!given.empty()) {
      warn("the timing cache is not Temper's, so an empty one takes its place");
    }
    return new ITimingCache(cache);
  });
}

bool IBuilderConfig::setTimingCache(const ITimingCache& cache, bool) noexcept {
  return attempt(this, [&] {
    if (!state->timing_cache || state->timing_cache->state != cache.state)
      state->timing_cache = std::make_unique<ITimingCache>(cache.state);
  });
}

const ITimingCache* IBuilderConfig::getTimingCache() const noexcept { return state->timing_cache.get(); }

void IBuilderConfig::reset() noexcept {
  const IBuilderConfig fresh(static_cast<const IReporting&>(*this));
  *state = std::move(*fresh.state);
  setFlags(fresh.getFlags());
  setQuantizationFlags(0);
  setBuilderOptimizationLevel(fresh.getBuilderOptimizationLevel());
  setInt8Calibrator(nullptr);
  setProgressMonitor(nullptr);
  setDefaultDeviceType(DeviceType::kGPU);
  setRuntimePlatform(RuntimePlatform::kSAME_AS_BUILD);
  setProfilingVerbosity(fresh.getProfilingVerbosity());
}

void IBuilderConfig::setMemoryPoolLimit(MemoryPoolType pool, size_t size) noexcept { state->pool_limits[pool] = size; }

size_t IBuilderConfig::getMemoryPoolLimit(MemoryPoolType pool) const noexcept {
  if (state->pool_limits.contains(pool)) return state->pool_limits[pool];
  return pool == MemoryPoolType::kTACTIC_SHARED_MEMORY ? 1 << 30 : INT64_MAX;  // TensorRT's default, and no limit.
}

void IBuilderConfig::setPreviewFeature(PreviewFeature feature, bool enable) noexcept {
  state->previews.erase(feature);
  if (enable) state->previews.insert(feature);
}

bool IBuilderConfig::getPreviewFeature(PreviewFeature feature) const noexcept {
  return state->previews.contains(feature);
}

}  // namespace nvinfer1
