#include "import/layers/message.h"

#include <algorithm>
#include <charconv>
#include <cstring>

#include "support/tensors.h"

namespace temper {
namespace {

template <class T, class... Base>
std::optional<T> parse_whole(std::string_view word, Base... base) {
  T value{};
  const char* end = word.data() + word.size();
  const auto [stop, error] = std::from_chars(word.data(), end, value, base...);
  return error == std::errc() && stop == end ? std::optional(value) : std::nullopt;
}

[[noreturn]] void fail_at(const TextField& field, std::string_view wanted) {
  fail(Code::kInvalidModel, "line {}, column {}: {} must be {}, but is {}", field.line, field.column, field.name,
       wanted, field.is_message ? "a block in braces" : quote(field.value.substr(0, 40)));
}

[[noreturn]] void fail_damaged(Key key) {
  fail(Code::kInvalidModel, "the file is damaged: a field \"{}\" holds the wrong kind of data", key.name);
}

void unpack_varints(std::string_view bytes, Key key, Ints& values) {
  std::uint64_t value = 0;
  int shift = 0;
  for (const unsigned char byte : bytes) {
    if (shift >= 64) fail_damaged(key);
    value |= static_cast<std::uint64_t>(byte & 0x7fU) << shift;
    shift += 7;
    if (byte >= 0x80) continue;
    values.push_back(static_cast<int64_t>(value));
    value = shift = 0;
  }
  if (shift != 0) fail_damaged(key);
}

template <class T>
T last_of(const std::vector<T>& values) {
  return values.empty() ? T{} : values.back();
}

}  // namespace

std::optional<int64_t> parse_integer(std::string_view word) {
  if (word == "true" || word == "True") return 1;
  if (word == "false" || word == "False") return 0;
  if (word.starts_with("0x")) return parse_whole<int64_t>(word.substr(2), 16);
  if (word.starts_with('+')) word.remove_prefix(1);
  return parse_whole<int64_t>(word);
}

std::optional<double> parse_real(std::string_view word) {
  if (word.starts_with('+')) word.remove_prefix(1);
  if (const std::optional<double> value = parse_whole<double>(word)) return value;
  return word.ends_with('f') || word.ends_with('F') ? parse_whole<double>(word.substr(0, word.size() - 1))
                                                    : std::nullopt;
}

Message Message::from_binary(std::string_view bytes, std::string_view what) {
  Message message;
  message.wire_ = std::make_shared<const WireMessage>(scan_message(bytes));
  if (message.wire_->is_malformed || message.wire_->missing_bytes > 0) fail_to_parse(bytes, what);
  return message;
}

Message Message::from_text(std::string_view bytes) {
  Message message;
  message.text_ = std::make_shared<const TextField>(parse_text_message(bytes));
  return message;
}

std::vector<const TextField*> Message::text_fields(Key key, bool is_message) const {
  std::vector<const TextField*> fields;
  if (text_ == nullptr) return fields;
  for (const TextField& field : text_->children) {
    if (field.name != key.name) continue;
    if (field.is_message != is_message) fail_at(field, is_message ? "a block in braces" : "a plain value");
    fields.push_back(&field);
  }
  return fields;
}

std::vector<WireField> Message::wire_fields(Key key) const {
  std::vector<WireField> fields;
  if (wire_ == nullptr) return fields;
  std::copy_if(wire_->fields.begin(), wire_->fields.end(), std::back_inserter(fields),
               [&](const WireField& field) { return field.number == key.number; });
  return fields;
}

bool Message::has(Key key) const {
  if (text_ == nullptr) return !wire_fields(key).empty();
  return std::any_of(text_->children.begin(), text_->children.end(),
                     [&](const TextField& field) { return field.name == key.name; });
}

std::vector<Message> Message::children(Key key) const {
  std::vector<Message> messages;
  for (const TextField* field : text_fields(key, true)) messages.emplace_back().text_ = {text_, field};
  for (const WireField& field : wire_fields(key)) {
    const auto& wire = messages.emplace_back().wire_ = std::make_shared<const WireMessage>(scan_message(field.bytes));
    if (field.type != WireType::kBytes || wire->is_malformed || wire->missing_bytes > 0) fail_damaged(key);
  }
  return messages;
}

std::vector<std::string_view> Message::strings(Key key) const {
  std::vector<std::string_view> values;
  for (const TextField* field : text_fields(key, false)) values.emplace_back(field->value);
  for (const WireField& field : wire_fields(key)) {
    if (field.type != WireType::kBytes) fail_damaged(key);
    values.push_back(field.bytes);
  }
  return values;
}

Ints Message::integers(Key key, EnumNames names) const {
  Ints values;
  for (const TextField* field : text_fields(key, false)) {
    const auto named = std::find_if(names.begin(), names.end(), [&](Key name) { return name.name == field->value; });
    const std::optional<int64_t> value = named != names.end() ? named->number : parse_integer(field->value);
    if (!value) fail_at(*field, names.empty() ? "an integer" : text("a known name, such as {}", names[0].name));
    values.push_back(*value);
  }
  for (const WireField& field : wire_fields(key)) {
    if (field.type == WireType::kVarint) {
      values.push_back(static_cast<int64_t>(field.value));
    } else if (field.type == WireType::kBytes) {
      unpack_varints(field.bytes, key, values);
    } else {
      fail_damaged(key);
    }
  }
  return values;
}

Tensor Message::reals(Key key, DType dtype) const {
  if (text_ != nullptr) {
    std::vector<double> values;
    for (const TextField* field : text_fields(key, false)) {
      const std::optional<double> value = parse_real(field->value);
      if (!value) fail_at(*field, "a number");
      values.push_back(*value);
    }
    return tensor_of_doubles(dtype, {std::ssize(values)}, values);
  }
  const std::vector<WireField> fields = wire_fields(key);
  int64_t count = 0;
  for (const WireField& field : fields) {
    if (field.type == WireType::kVarint || field.bytes.size() % dtype_size_bytes(dtype) != 0) fail_damaged(key);
    count += std::ssize(field.bytes) / dtype_size_bytes(dtype);
  }
  Tensor result = Tensor::empty(dtype, {count});
  char* place = static_cast<char*>(result.data());
  for (const WireField& field : fields) place = std::copy(field.bytes.begin(), field.bytes.end(), place);
  return result;
}

Message Message::child(Key key) const { return last_of(children(key)); }
std::string_view Message::string(Key key) const { return last_of(strings(key)); }
int64_t Message::integer(Key key, EnumNames names) const { return last_of(integers(key, names)); }

}  // namespace temper
