#include "backends/cpu/cpu_device.h"

#include <algorithm>
#include <array>

#include "backends/cpu/cpu_stream.h"
#include "backends/cpu/paged/paged_attention_tactic.h"
#include "backends/cpu/simd/amx.h"
#include "backends/cpu/tactics.h"
#include "support/cores.h"
#include "support/host_memory.h"

namespace temper {
namespace cpu {
namespace {

constexpr std::array kTacticMakers{
    make_loop_tactic,
    make_primitive_tactic,
    make_gemm_tactic,
    make_winograd_tactic,
    make_depthwise_tactic,
    make_tiled_depthwise_tactic,
    make_transposed_conv_tactic,
    make_dot_tactic,
    make_attention_tactic,
    make_quantized_gemm_tactic,
    make_paged_attention_tactic,
    make_bf16_gemm_tactic,
    make_amx_tactic,
    make_integer_winograd_tactic,
#ifdef TEMPER_HAS_ONEDNN
    make_onednn_tactic,
#endif
};

class CpuDevice final : public Device {
 public:
  CpuDevice(int threads, InstructionSet instructions, const TileUnit* tiles)
      : pool_(threads), host_{instructions, level2_cache_bytes(), level3_share_bytes(), pool_, tiles} {
    for (const auto make : kTacticMakers) tactics_.push_back(owned_tactics_.emplace_back(make(host_)).get());
  }

  Location location() const override { return {}; }
  std::string name() const override { return name_; }
  std::string fingerprint() const override {
    return text("cpu: {}, {}, L2 {}", name_, instruction_set_name(host_.instructions),
                byte_count_text(host_.level2_bytes));
  }

  Memory allocate(int64_t size_bytes) override { return allocate_host(size_bytes); }
  std::unique_ptr<Stream> create_stream() override { return create_cpu_stream(); }

  std::span<const Tactic* const> tactics() const override { return tactics_; }
  bool has_attention_kernel(const Attention& /*op*/, const Types& inputs) const override {
    return takes_attention(inputs[0].dtype);
  }

 private:
  std::string name_ = processor_name();
  ThreadPool pool_;
  Host host_;
  std::vector<std::unique_ptr<Tactic>> owned_tactics_;
  std::vector<const Tactic*> tactics_;
};

}  // namespace
}  // namespace cpu

std::shared_ptr<Device> open_cpu_device(int threads, cpu::InstructionSet widest, const cpu::TileUnit* tiles) {
  constexpr int kMostThreads = 1024;
  if (threads < 0 || threads > kMostThreads) {
    fail(Code::kInvalidArgument, "{} threads were asked for; give 1 to {}, or 0 for all cores", threads, kMostThreads);
  }
  if (tiles == nullptr && widest == cpu::InstructionSet::kAvx512) tiles = cpu::find_amx();
  return std::make_shared<cpu::CpuDevice>(threads == 0 ? available_cores() : threads,
                                          std::min(widest, cpu::best_instruction_set()), tiles);
}

}  // namespace temper
