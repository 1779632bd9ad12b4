#include "backends/cuda/gpu_info.h"

#include <vector>

#include "support/fail.h"

namespace temper::cuda {

int GpuInfo::tensor_flops_per_cycle() const {
  if (architecture >= 100 && architecture < 120) return 8192;
  if (architecture == 90) return 4096;
  return architecture == 80 || architecture == 87 ? 2048 : 1024;
}

GpuInfo GpuInfo::typical(int architecture) {
  struct Card {
    int architecture, sm_count, threads_per_sm, shared_kib_per_sm, l2_mib, memory_gib, gigabytes_per_second, megahertz;
  };
  static constexpr Card kCards[] = {
      {75, 40, 1024, 64, 4, 16, 320, 1590},         // T4
      {80, 108, 2048, 164, 40, 80, 2039, 1410},     // A100
      {86, 72, 1536, 100, 6, 24, 600, 1695},        // A10
      {87, 16, 1536, 164, 4, 32, 205, 1300},        // Jetson AGX Orin
      {89, 58, 1536, 100, 48, 24, 300, 2040},       // L4
      {90, 132, 2048, 228, 50, 80, 3350, 1980},     // H100
      {100, 148, 2048, 228, 126, 180, 8000, 1965},  // B200
      {103, 148, 2048, 228, 126, 288, 8000, 2032},  // B300
      {110, 20, 1536, 228, 32, 128, 273, 1575},     // Jetson Thor
      {120, 84, 1536, 100, 64, 16, 960, 2617},      // RTX 5080
      {121, 48, 1536, 100, 24, 128, 273, 2420},     // GB10
  };
  std::vector<std::string> known;
  for (const Card& card : kCards) {
    known.push_back(text("sm_{}", card.architecture));
    if (card.architecture != architecture) continue;
    const int reserved_kib = architecture >= 80 ? 1 : 0;
    return {.name = known.back(),
            .architecture = architecture,
            .sm_count = card.sm_count,
            .threads_per_sm = card.threads_per_sm,
            .shared_bytes_per_block = (card.shared_kib_per_sm - reserved_kib) << 10,
            .shared_bytes_per_sm = card.shared_kib_per_sm << 10,
            .l2_bytes = std::int64_t{card.l2_mib} << 20,
            .memory_bytes = std::int64_t{card.memory_gib} << 30,
            .memory_bytes_per_us = card.gigabytes_per_second * 1e3,
            .peak_cycles_per_us = static_cast<double>(card.megahertz)};
  }
  fail(Code::kInvalidArgument, "sm_{} is not a known target; these are: {}", architecture, join(known, ", "));
}

}  // namespace temper::cuda
