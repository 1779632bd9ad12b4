#include "backends/cuda/gpu_info.h"

#include <algorithm>
#include <array>
#include <vector>

#include "support/fail.h"
#include "support/values.h"

namespace temper::cuda {
namespace {

struct Card {
  int architecture, sm_count, threads_per_sm, shared_kib_per_sm, shared_kib_per_block, l2_kib, memory_gib;
  int gigabytes_per_second, megahertz;
  GpuRates rates;
};

// From NVIDIA's data sheets, but for `warp_mma` where it is not the whole peak. That is fitted to timings on an H200,
// and assumed for the cards with tcgen05.
// clang-format off
constexpr auto kCards = std::to_array<Card>({
  // sm  SMs threads   shared      L2  GiB  GB/s   MHz   fma tensor  warp
  { 60,  56, 2048,  64,  48,   4096,  16,  732, 1480, {128,    0,    0}},  // P100
  { 61,  28, 2048,  96,  48,   2816,  11,  484, 1582, {256,    0,    0}},  // GTX 1080 Ti
  { 62,   2, 2048,  64,  48,    512,   8,   60, 1300, {256,    0,    0}},  // Jetson TX2
  { 70,  80, 2048,  96,  96,   6144,  16,  900, 1530, {128, 1024, 1024}},  // V100
  { 72,   8, 2048,  96,  96,    512,  32,  137, 1377, {128, 1024, 1024}},  // Jetson AGX Xavier
  { 75,  40, 1024,  64,  64,   4096,  16,  320, 1590, {128, 1024, 1024}},  // T4
  { 80, 108, 2048, 164, 163,  40960,  80, 2039, 1410, {128, 2048, 2048}},  // A100
  { 86,  72, 1536, 100,  99,   6144,  24,  600, 1695, {256, 1024, 1024}},  // A10
  { 87,  16, 1536, 164, 163,   4096,  32,  205, 1300, {256, 2048, 2048}},  // Jetson AGX Orin
  { 89,  58, 1536, 100,  99,  49152,  24,  300, 2040, {256, 1024, 1024}},  // L4
  { 90, 132, 2048, 228, 227,  51200,  80, 3350, 1980, {256, 4096, 2750}},  // H100
  {100, 148, 2048, 228, 227, 129024, 180, 8000, 1965, {256, 8192, 2750}},  // B200
  {103, 148, 2048, 228, 227, 129024, 288, 8000, 2032, {256, 8192, 2750}},  // B300
  {110,  20, 1536, 228, 227,  32768, 128,  273, 1575, {256, 8192, 2750}},  // Jetson Thor
  {120,  84, 1536, 100,  99,  65536,  16,  960, 2617, {256, 1024, 1024}},  // RTX 5080
  {121,  48, 1536, 100,  99,  24576, 128,  273, 2420, {256, 1024, 1024}},  // GB10
});
// clang-format on

}  // namespace

GpuRates GpuRates::of(int architecture) {
  GpuRates rates = kCards.front().rates;
  for (const Card& card : kCards)
    if (card.architecture <= architecture) rates = card.rates;
  return rates;
}

bool GpuInfo::has_tensor_cores_for(DType dtype) const {
  if (dtype == DType::kF16) return architecture >= 70;
  if (is_byte_integer(dtype)) return architecture >= 72;
  if (is_fp8(dtype)) return architecture >= 89;
  return (dtype == DType::kBF16 || dtype == DType::kF32) && architecture >= 80;
}

std::string GpuInfo::target() const {
  return text("{}_{}", stand_in_architecture != 0 ? "compute" : "sm", architecture);
}

GpuInfo GpuInfo::running_as(int other_architecture) const {
  GpuInfo other = typical(other_architecture);
  // Hopper's own instructions are in no later card.
  if (other_architecture > architecture || (other_architecture == 90 && architecture != 90))
    fail(Code::kDevice, "{} is sm_{}, which lacks instructions of sm_{} and cannot run as one", name, architecture,
         other_architecture);
  other.name = text("{} as {}", name, other.name);
  other.shared_bytes_per_block = std::min(other.shared_bytes_per_block, shared_bytes_per_block);
  other.shared_bytes_per_sm = std::min(other.shared_bytes_per_sm, shared_bytes_per_sm);
  other.memory_bytes = memory_bytes;
  // A discrete card reads the host's memory over its bus, so it can take a Jetson's path too.
  other.is_integrated |= is_integrated;
  other.reads_pageable_memory = reads_pageable_memory && is_integrated;
  other.stand_in_architecture = architecture;
  return other;
}

GpuInfo GpuInfo::typical(int architecture) {
  constexpr std::array kIntegrated = {62, 72, 87, 110, 121};
  std::vector<std::string> known;
  for (const Card& card : kCards) {
    known.push_back(text("sm_{}", card.architecture));
    if (card.architecture != architecture) continue;
    return {.name = known.back(),
            .architecture = architecture,
            .sm_count = card.sm_count,
            .threads_per_sm = card.threads_per_sm,
            .shared_bytes_per_block = card.shared_kib_per_block << 10,
            .shared_bytes_per_sm = card.shared_kib_per_sm << 10,
            .l2_bytes = std::int64_t{card.l2_kib} << 10,
            .memory_bytes = std::int64_t{card.memory_gib} << 30,
            .memory_bytes_per_us = card.gigabytes_per_second * 1e3,
            .peak_cycles_per_us = static_cast<double>(card.megahertz),
            .rates = card.rates,
            .is_integrated = std::ranges::count(kIntegrated, architecture) > 0};
  }
  fail(Code::kInvalidArgument, "sm_{} is not a known target; these are: {}", architecture, join(known, ", "));
}

int parse_architecture(std::string_view name, std::string_view what) {
  if (!name.starts_with("sm_"))
    fail(Code::kInvalidArgument, "{} is {}, but must be of the form sm_87", what, quote(name));
  return at_place([&] { return std::string(what); }, [&] { return parse_count(name.substr(3)); });
}

}  // namespace temper::cuda
