#include "backends/cpu/machine.h"

#include <algorithm>

#include "support/os/processor.h"

namespace temper::cpu {

InstructionSet best_instruction_set() {
#ifdef __x86_64__
  const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                        __builtin_cpu_supports("bmi2") && __builtin_cpu_supports("f16c");
#ifndef TEMPER_WITHOUT_AVX512
  const bool has_avx512 = __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw") &&
                          __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512cd");
  if (has_avx2 && has_avx512) return InstructionSet::kAvx512;
#endif
  if (has_avx2) return InstructionSet::kAvx2;
#endif
  return InstructionSet::kBaseline;
}

bool has_int8_dot([[maybe_unused]] InstructionSet set) {
#ifdef __x86_64__
  if (set == InstructionSet::kAvx512) return __builtin_cpu_supports("avx512vnni");
  if (set == InstructionSet::kAvx2) return __builtin_cpu_supports("avxvnni");
#elif defined(__aarch64__)
  if (os::has_arm_dot_product()) return true;
#endif
  return false;
}

bool has_bf16_dot([[maybe_unused]] InstructionSet set) {
#ifdef __x86_64__
  if (set == InstructionSet::kAvx512) return __builtin_cpu_supports("avx512bf16");
#endif
  return false;
}

bool has_bf16_tiles() {
#ifdef __x86_64__
  static const bool has_tiles = best_instruction_set() == InstructionSet::kAvx512 &&
                                has_bf16_dot(InstructionSet::kAvx512) && __builtin_cpu_supports("amx-bf16") &&
                                os::request_tile_registers();
  return has_tiles;
#else
  return false;
#endif
}

std::string_view instruction_set_name(InstructionSet set) {
  if (set == InstructionSet::kAvx512) return "AVX-512";
  return set == InstructionSet::kAvx2 ? "AVX2" : "baseline";
}

std::string processor_name() {
  const std::string name = os::processor_name();
  return name.empty() ? "CPU" : name;
}

int64_t level2_cache_bytes() {
  constexpr int64_t kSmallest = 256 << 10;
  constexpr int64_t kLargest = 2 << 20;  // A larger one is shared between cores.
  return std::clamp<int64_t>(os::level2_cache_bytes(), kSmallest, kLargest);
}

int64_t level3_share_bytes(const std::filesystem::path& root) {
  // With a cache of 8 MiB, counting on a quarter and not on all of it makes MobileNetV2 4% faster.
  constexpr int64_t kSmallest = 1 << 20;
  constexpr int64_t kLargest = 8 << 20;
  const int64_t size_kib = os::level3_cache_bytes(root) / 1024;
  return size_kib <= 0 ? kLargest : std::clamp(size_kib / 4, kSmallest >> 10, kLargest >> 10) << 10;
}

void evict([[maybe_unused]] std::span<const std::byte> memory) {
#if defined(__x86_64__)
  if (!__builtin_cpu_supports("clflushopt")) return;
  for (size_t i = 0; i < memory.size(); i += 64) asm volatile("clflushopt %0" : : "m"(memory[i]));
  asm volatile("mfence" : : : "memory");
#elif defined(__aarch64__)
  for (size_t i = 0; i < memory.size(); i += 64) asm volatile("dc civac, %0" : : "r"(&memory[i]));
  asm volatile("dsb ish" : : : "memory");
#endif
}

}  // namespace temper::cpu
