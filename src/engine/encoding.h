// The values that sections are made of: little-endian numbers, and strings and lists that start with a 64-bit count.
#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>
#include <type_traits>

#include "support/fail.h"

namespace temper {

static_assert(std::endian::native == std::endian::little, "Engine files are read and written in memory order.");

class Encoder {
 public:
  template <class T>
    requires std::is_arithmetic_v<T>
  void number(T value) {
    bytes_.append(reinterpret_cast<const char*>(&value), sizeof(value));
  }
  void count(std::uint64_t value) { number(value); }
  void string(std::string_view value) {
    count(value.size());
    bytes_ += value;
  }

  std::string finish() { return std::move(bytes_); }

 private:
  std::string bytes_;
};

/// Reading past the end throws `kDamagedEngine`.
class Decoder {
 public:
  explicit Decoder(std::string_view bytes) : rest_(bytes) {}

  template <class T>
    requires(std::is_arithmetic_v<T> && !std::is_same_v<T, bool>)
  T number() {
    T value;
    std::memcpy(&value, take(sizeof(value)).data(), sizeof(value));
    return value;
  }
  std::uint64_t count() { return number<std::uint64_t>(); }
  std::string string() { return std::string(take(count())); }
  bool is_at_end() const { return rest_.empty(); }

 private:
  std::string_view take(std::uint64_t size) {
    if (size > rest_.size()) fail(Code::kDamagedEngine, "it ends in the middle of a value");
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(size);
    return taken;
  }

  std::string_view rest_;
};

}  // namespace temper
