// What our tactics for matmuls and convolutions have in common.
#pragma once

#include <functional>
#include <memory>
#include <string_view>

#include "backends/cpu/gemm/bands.h"
#include "backends/cpu/gemm/epilogue.h"
#include "backends/cpu/gemm/operands.h"

namespace temper::cpu {

/// The parts that a matmul and a convolution share.
struct GemmOperands {
  const View& x;
  const View& w;
  const Epilogue& epilogue;

  static GemmOperands of(const Problem& problem);
};

/// A launch that works from f32 activations and arranged weights.
class PackedLaunch : public HostLaunch {
 public:
  struct Setting {
    const Host& host;
    const Problem& problem;
    const WeightSource& weights;
    const Bindings& bindings;
  };

  /// A launch that gives a size for bands reads its activations only through `readable`.
  explicit PackedLaunch(const Setting& setting, BandSize band_size = {});

  void run(const Arguments& arguments, Stream& stream) final;
  std::span<const std::byte> packed_weights() const final { return weights_.constant_bytes(); }

 protected:
  virtual void compute(const float* x, const float* weights, const Arguments& arguments) const = 0;
  const BoundView& x_view() const { return x_ ? x_->view() : given_x_; }
  /// `x`, good for that band of its elements until the thread's next call.
  const float* readable(const float* x, Band band, void* workspace, int thread) const {
    return bands_ ? bands_->widen(x, band, workspace, thread) : x;
  }

  const Host& host_;
  /// Whether the activations are too large for the caches, so that fetching them ahead pays.
  bool streams_;

 private:
  BoundView given_x_;
  std::optional<Bands> bands_;
  std::optional<FloatOperand> x_;  // Without bands.
  WeightSource::Bound weights_;
};

using MakeLaunch = std::function<std::unique_ptr<Launch>(const PackedLaunch::Setting& setting)>;
std::unique_ptr<Kernel> make_packed_kernel(const Host& host, const Problem& problem, const TacticContext& context,
                                           Packing packing, MakeLaunch make_launch);

/// The value of `key=123` in a configuration. Throws unless it is there and in `[least, most]`.
int64_t config_value(std::string_view config, std::string_view key, int64_t least, int64_t most);

// What estimates are made of. They describe one core of a recent server, and only their ratios matter.
inline constexpr double kCyclesPerUs = 3000;
inline constexpr double kMemoryBytesPerCycle = 6;
inline constexpr double kSharedCacheBytesPerCycle = 16;
double multiply_adds_per_cycle(const Host& host);
/// Other instruction sets emulate AVX-512 BF16, and on the processors that have AMX it takes 1.7 times as long as f32.
inline bool are_bf16_pairs_fast(const Host& host) { return has_bf16_dot(host.instructions) && host.tiles == nullptr; }

}  // namespace temper::cpu
