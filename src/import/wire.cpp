#include "import/wire.h"

#include <optional>

#include "support/fail.h"

// The static Protocol Buffers library comes from a newer g++, whose objects refer to this symbol of a newer libstdc++
// only to make sure that the standard streams exist. Every user of `parse_message` links this file.
namespace std {
__attribute__((weak)) void ios_base_library_init() {}  // NOLINT(cert-dcl58-cpp)
}  // namespace std

namespace temper {
namespace {

/// Removes a varint from the front. Nothing if it is too long or cut short.
std::optional<std::uint64_t> take_varint(std::string_view& rest) {
  std::uint64_t value = 0;
  for (int shift = 0; shift < 64 && !rest.empty(); shift += 7) {
    const auto byte = static_cast<std::uint8_t>(rest.front());
    rest.remove_prefix(1);
    value |= static_cast<std::uint64_t>(byte & 0x7f) << shift;
    if (byte < 0x80) return value;
  }
  return std::nullopt;
}

/// Moves one field from `rest` to `message`. False if there is no valid start of one.
bool take_field(std::string_view& rest, WireMessage& message) {
  const auto key = take_varint(rest);
  if (!key || *key < 8) return false;
  WireField field{.number = *key >> 3, .type = static_cast<WireType>(*key & 7)};
  std::uint64_t size_bytes = 0;
  if (field.type == WireType::kVarint || field.type == WireType::kBytes) {
    const auto value = take_varint(rest);
    if (!value) return false;
    (field.type == WireType::kVarint ? field.value : size_bytes) = *value;
  } else if (field.type == WireType::kFixed64 || field.type == WireType::kFixed32) {
    size_bytes = field.type == WireType::kFixed64 ? 8 : 4;
  } else {
    return false;
  }
  field.bytes = rest.substr(0, size_bytes);
  rest.remove_prefix(field.bytes.size());
  message.missing_bytes = size_bytes - field.bytes.size();
  message.fields.push_back(field);
  return true;
}

}  // namespace

const WireField* WireMessage::find(std::uint64_t number, WireType type) const {
  for (const WireField& field : fields) {
    if (field.number == number && field.type == type) return &field;
  }
  return nullptr;
}

WireMessage scan_message(std::string_view bytes) {
  // Some files that are no messages read as a great many tiny fields. No format needs more than this to be recognised.
  constexpr std::size_t kMostFields = 1 << 20;
  WireMessage message;
  while (!bytes.empty() && message.fields.size() < kMostFields) {
    if (take_field(bytes, message)) continue;
    message.missing_bytes = bytes.empty() ? 1 : 0;
    message.is_malformed = !bytes.empty();
    break;
  }
  return message;
}

void fail_to_parse(std::string_view bytes, std::string_view what) {
  if (bytes.size() > INT32_MAX) {
    fail(Code::kInvalidModel, "the {} has {}, but its format allows only 2 GiB in one file", what,
         byte_count_text(std::ssize(bytes)));
  }
  const std::uint64_t missing = scan_message(bytes).missing_bytes;
  if (missing > 0 && missing <= INT32_MAX) {
    throw Error(Code::kInvalidModel, text("the {} is truncated: it ends after {} bytes, but needs at least {}", what,
                                          bytes.size(), bytes.size() + missing))
        .add_note("download or copy the file again");
  }
  fail(Code::kInvalidModel, "the {} is damaged: it is not a valid Protocol Buffers message", what);
}

}  // namespace temper
