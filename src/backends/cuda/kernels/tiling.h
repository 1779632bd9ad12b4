// What all our tactics do with tilings: write them as configurations, read them back, and pick a few to be timed.
//
// A tiling is a struct of small positive integers, which its `fields` lists.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "backends/cuda/gpu_info.h"
#include "backends/tactic.h"

namespace temper::cuda {

/// Such as `m=64,n=32`.
template <class Tiling>
std::string config_of(const Tiling& tiling) {
  std::string config;
  Tiling::fields(tiling, [&](std::string_view name, int value) {
    config += text("{}{}={}", config.empty() ? "" : ",", name, value);
  });
  return config;
}

/// Takes `name=value` off the front of `config`. Throws unless it is there, with a value from 1 to 1024.
int take_setting(std::string_view& config, std::string_view name);

template <class Tiling>
Tiling parse_tiling(std::string_view config) {
  Tiling tiling;
  Tiling::fields(tiling, [&](std::string_view name, int& value) { value = take_setting(config, name); });
  return tiling;
}

/// Throws unless the tiling that a configuration gave suits the problem.
void require_fit(bool fits, std::string_view config);

struct Option {
  Candidate candidate;
  /// The form of the tiling. A cost model is wrong in the same way for tilings of one form, so the best of each is
  /// timed.
  Ints traits;
};

/// The `most` that are worth timing: the best estimates, but for options much like those already taken.
Proposal shortlist(std::vector<Option> options, int most);

/// The registers that each thread can have when a multiprocessor holds `blocks` blocks of that size.
int register_budget(int threads, int blocks);
/// The same for each block's shared memory.
int shared_budget_bytes(const GpuInfo& gpu, int blocks);

/// For estimates: what a dependent kernel costs that does nothing.
inline constexpr double kLaunchUs = 1.1;

/// For estimates: the larger of two costs that overlap, and a little more when they are close.
double soft_maximum(double a, double b, double power);

/// For estimates: the time to move that many bytes, which are in L2 as far as they fit.
double traffic_us(const GpuInfo& gpu, double size_bytes);

}  // namespace temper::cuda
