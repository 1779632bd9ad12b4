#include "import/wire.h"

#include "support/fail.h"

namespace temper {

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

std::optional<WireField> take_field(std::string_view& rest, std::uint64_t& missing_bytes) {
  const auto key = take_varint(rest);
  if (!key || *key < 8) return std::nullopt;
  WireField field{.number = *key >> 3, .type = static_cast<WireType>(*key & 7)};
  std::uint64_t size_bytes = 0;
  if (field.type == WireType::kVarint || field.type == WireType::kBytes) {
    const auto value = take_varint(rest);
    if (!value) return std::nullopt;
    (field.type == WireType::kVarint ? field.value : size_bytes) = *value;
  } else if (field.type == WireType::kFixed64 || field.type == WireType::kFixed32) {
    size_bytes = field.type == WireType::kFixed64 ? 8 : 4;
  } else {
    return std::nullopt;
  }
  field.bytes = rest.substr(0, size_bytes);
  rest.remove_prefix(field.bytes.size());
  missing_bytes = size_bytes - field.bytes.size();
  return field;
}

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
    if (const std::optional<WireField> field = take_field(bytes, message.missing_bytes)) {
      message.fields.push_back(*field);
      continue;
    }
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
