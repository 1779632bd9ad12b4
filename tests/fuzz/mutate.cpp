#include "fuzz/mutate.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <cstdint>
#include <cstring>
#include <limits>
#include <random>
#include <unordered_map>
#include <vector>

#include "import/wire.h"

namespace temper::testing {
namespace {

constexpr std::size_t kLongestPartBytes = 400;
constexpr std::size_t kPartsKept = 512;

/// Parts of earlier inputs by where they stood, so that an operator or an attribute can move to another model.
std::unordered_map<std::size_t, std::vector<std::string>> parts_by_place;

void append_varint(std::string& bytes, std::uint64_t value) {
  for (; value >= 0x80; value >>= 7) bytes += static_cast<char>(value | 0x80);
  bytes += static_cast<char>(value);
}

std::string encode(const WireField& field) {
  std::string bytes;
  append_varint(bytes, field.number << 3 | static_cast<unsigned>(field.type));
  if (field.type == WireType::kVarint) append_varint(bytes, field.value);
  if (field.type == WireType::kBytes) append_varint(bytes, field.bytes.size());
  return bytes.append(field.bytes);
}

bool is_whole(const WireMessage& message) {
  return !message.is_malformed && message.missing_bytes == 0 && !message.fields.empty();
}

bool is_in_word(char c) { return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_' || c == '-' || c == '.'; }

class Mutator {
 public:
  Mutator(unsigned seed, const std::function<void(std::string&)>& mutate_bytes)
      : random_(seed), mutate_bytes_(mutate_bytes) {}

  std::string message(WireMessage parsed, std::size_t outer_place) {
    const std::size_t chosen = choose_field(parsed);
    std::string result;
    for (std::size_t i = 0; i < parsed.fields.size(); ++i)
      result += i == chosen ? changed_field(parsed.fields[i], outer_place) : encode(parsed.fields[i]);
    return result;
  }

  std::string text(std::string input) {
    if (input.empty()) return input;
    const bool is_by_line = below(4) == 0;
    const auto belongs = [&](char c) { return is_by_line ? c != '\n' : is_in_word(c); };
    const auto inside = std::find_if(input.begin() + below(input.size()), input.end(), belongs);
    const auto first = std::find_if_not(std::make_reverse_iterator(inside), input.rend(), belongs).base();
    const auto last = std::find_if_not(inside, input.end(), belongs);
    const std::string old(first, last);
    if (is_by_line) return input.replace(first, last, rearranged(old + '\n', 0));
    const bool is_number = old.find_first_not_of("-.0123456789") == std::string::npos;
    if (is_number) return input.replace(first, last, std::to_string(edge_integer()));
    const std::string before(first - std::min<std::ptrdiff_t>(first - input.begin(), 2), first);
    return input.replace(first, last, exchange(old, std::hash<std::string>()(before)));
  }

 private:
  std::size_t below(std::size_t count) { return random_() % count; }

  std::int64_t edge_integer() {
    if (below(3) != 0) return static_cast<std::int64_t>(below(12)) - 3;
    constexpr std::array kBits = {6, 8, 16, 24, 31, 31, 32, 40, 62, 63, 63};
    const std::uint64_t near = (std::uint64_t{1} << kBits[below(kBits.size())]) + below(3) - 1;
    return static_cast<std::int64_t>(below(4) == 0 ? -near : near);
  }

  float edge_float() {
    using Limits = std::numeric_limits<float>;
    constexpr std::array kEdges = {Limits::quiet_NaN(), Limits::infinity(), Limits::max(), Limits::min(), 0.5F};
    if (below(2) == 0) return static_cast<float>(edge_integer());
    return kEdges[below(kEdges.size())] * (below(2) == 0 ? 1.0F : -1.0F);
  }

  template <class Number>
  void overwrite(std::string& bytes, Number number) {
    if (bytes.size() >= sizeof number)
      std::memcpy(&bytes[below(bytes.size() / sizeof number) * sizeof number], &number, sizeof number);
  }

  /// Remembers `part`, and gives one that stood in the same place.
  std::string exchange(const std::string& part, std::size_t place) {
    std::vector<std::string>& known = parts_by_place[place % (1 << 16)];
    if (part.size() <= kLongestPartBytes && std::find(known.begin(), known.end(), part) == known.end())
      (known.size() < kPartsKept ? known.emplace_back() : known[below(known.size())]) = part;
    return known.empty() ? part : known[below(known.size())];
  }

  std::string rearranged(const std::string& part, std::size_t place) {
    const std::string other = exchange(part, place);
    return std::array{std::string(), part + part, other, part + other}[below(4)];
  }

  // The longest of a few, since a model's graph is one field among many small ones.
  std::size_t choose_field(const WireMessage& message) {
    std::size_t chosen = below(message.fields.size());
    for (std::size_t tries = below(message.fields.size() < 8 ? 6 : 2); tries > 0; --tries) {
      const std::size_t other = below(message.fields.size());
      if (message.fields[other].bytes.size() > message.fields[chosen].bytes.size()) chosen = other;
    }
    return chosen;
  }

  std::string changed_field(WireField field, std::size_t outer_place) {
    const std::size_t place = outer_place * 131 + field.number;
    if (field.bytes.size() <= kLongestPartBytes && below(5) == 0) return rearranged(encode(field), place);
    std::string bytes(field.bytes);
    if (field.type == WireType::kVarint) {
      field.value = edge_integer();
    } else if (field.type == WireType::kFixed64) {
      overwrite(bytes, double{edge_float()});
    } else if (field.type == WireType::kFixed32) {
      overwrite(bytes, edge_float());
    } else if (WireMessage inner = scan_message(field.bytes); is_whole(inner)) {
      bytes = message(std::move(inner), place);
    } else if (std::all_of(bytes.begin(), bytes.end(), [](char c) { return c >= ' '; }) && below(4) != 0) {
      return exchange(encode(field), place);
    } else {
      change_elements(bytes);
    }
    field.bytes = bytes;
    return encode(field);
  }

  void change_elements(std::string& bytes) {
    const std::size_t kind = below(4);
    if (kind == 0) overwrite(bytes, edge_integer());
    if (kind == 1) overwrite(bytes, static_cast<std::int32_t>(edge_integer()));
    if (kind == 2) overwrite(bytes, edge_float());
    if (kind == 3) mutate_bytes_(bytes);
  }

  std::mt19937_64 random_;
  const std::function<void(std::string&)>& mutate_bytes_;
};

}  // namespace

std::string mutate(std::string_view input, unsigned seed, const std::function<void(std::string&)>& mutate_bytes) {
  Mutator mutator(seed, mutate_bytes);
  WireMessage parsed = scan_message(input);
  return is_whole(parsed) ? mutator.message(std::move(parsed), 0) : mutator.text(std::string(input));
}

}  // namespace temper::testing
