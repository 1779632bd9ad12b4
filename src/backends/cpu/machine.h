// What the processor and the operating system offer to this process.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>

namespace temper::cpu {

/// The baseline is what the compiler may assume everywhere: SSE2 on x86-64, NEON on Arm.
enum class InstructionSet : std::uint8_t { kBaseline, kAvx2, kAvx512 };

InstructionSet best_instruction_set();
/// Whether that set comes with VNNI or Arm's SDOT here, which multiply bytes and add them up without saturating.
bool has_int8_dot(InstructionSet set);
/// Whether it comes with AVX-512 BF16, which multiplies pairs of bf16 and adds them to an f32.
bool has_bf16_dot(InstructionSet set);
/// Whether there is AMX for bf16 too, and this process may use it.
bool has_bf16_tiles();
std::string_view instruction_set_name(InstructionSet set);
std::string processor_name();
int64_t level2_cache_bytes();
/// How much of L3 a step can count on, beside the weights that pass through and other programs.
int64_t level3_share_bytes(const std::filesystem::path& root = "/");
/// Takes the memory out of all caches, on processors that let a program do so.
void evict(std::span<const std::byte> memory);

}  // namespace temper::cpu
