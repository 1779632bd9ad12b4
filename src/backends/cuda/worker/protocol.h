// What passes between Temper and `temper-nvrtc`: frames, each a 32-bit length and that many bytes.
//
// The worker's argument is the path of NVRTC, and its first frame is a greeting, or the reason why it cannot work. A
// request is two frames: the target and the source. The answer is one: `kWorkerSucceeded` and the machine code, or an
// error's code in one byte and its message.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "backends/cuda/driver/library.h"
#include "support/text.h"
#include "temper/engine.h"

namespace temper::cuda {

inline constexpr char kWorkerSucceeded = 0;

using FrameLength = std::array<char, sizeof(std::uint32_t)>;

inline std::string worker_greeting(const Library& nvrtc) {
  return text("temper {} with NVRTC {}", version(), nvrtc.version);
}

inline std::string framed(std::string_view bytes) {
  const auto length = std::bit_cast<FrameLength>(static_cast<std::uint32_t>(bytes.size()));
  return std::string(length.begin(), length.end()).append(bytes);
}

/// `read(span)` fills the span, or is false. There is no frame where the stream ends, or holds text in its place.
template <class Read>
std::optional<std::string> read_frame(const Read& read) {
  constexpr std::uint32_t kLongestFrameBytes = 1 << 27;
  FrameLength length{};
  if (!read(std::span<char>(length)) || std::bit_cast<std::uint32_t>(length) > kLongestFrameBytes) return std::nullopt;
  std::string bytes(std::bit_cast<std::uint32_t>(length), '\0');
  if (!read(std::span<char>(bytes))) return std::nullopt;
  return bytes;
}

}  // namespace temper::cuda
