// A look at the outermost fields of a Protocol Buffers message, without its schema: enough to tell formats apart, and
// a file that was cut short from one that is damaged.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

namespace temper {

enum class WireType : std::uint8_t { kVarint = 0, kFixed64 = 1, kBytes = 2, kFixed32 = 5 };

struct WireField {
  std::uint64_t number = 0;
  WireType type = WireType::kVarint;
  std::uint64_t value = 0;  ///< Of a varint.
  std::string_view bytes;   ///< Of the other types: as much as is there.
};

struct WireMessage {
  /// Those before the first fault. One that is cut short is included.
  std::vector<WireField> fields;
  std::uint64_t missing_bytes = 0;  ///< At least this many bytes are missing at the end.
  bool is_malformed = false;

  /// The first such field, or null.
  const WireField* find(std::uint64_t number, WireType type) const;
};

/// Removes a varint from the front. Nothing if it is too long or cut short.
std::optional<std::uint64_t> take_varint(std::string_view& rest);

/// Removes a field from the front. Nothing if there is no valid start of one.
std::optional<WireField> take_field(std::string_view& rest, std::uint64_t& missing_bytes);

WireMessage scan_message(std::string_view bytes);

/// Says why `bytes`, which were taken for `what` (such as "ONNX model"), did not parse.
[[noreturn]] void fail_to_parse(std::string_view bytes, std::string_view what);

}  // namespace temper
