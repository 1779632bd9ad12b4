// Protocol Buffers' wire format, for any struct that lists its fields.
#include "import/onnx/schema.h"

#include <algorithm>
#include <concepts>
#include <cstring>

#include "import/wire.h"

namespace temper::onnx::schema {
namespace {

template <class T>
concept Number = std::is_arithmetic_v<T>;

template <class T>
constexpr WireType kWireTypeOf = std::is_integral_v<T>       ? WireType::kVarint
                                 : std::is_same_v<T, float>  ? WireType::kFixed32
                                 : std::is_same_v<T, double> ? WireType::kFixed64
                                                             : WireType::kBytes;

/// Each `read` returns false if the field is of another wire type, which makes it an unknown one. Of several values the
/// last counts, and several messages are merged.
class Decoder {
 public:
  Decoder(std::string_view file, std::string_view what) : file_(file), what_(what) {}

  template <class T>
  T decode() {
    require(file_.size() <= INT32_MAX);
    T message;
    read({.type = WireType::kBytes, .bytes = file_}, message);
    return message;
  }

 private:
  static constexpr int kDeepest = 100;  // As in Google's parser. It bounds every recursion through a model.

  void require(bool is_sound) const {
    if (!is_sound) fail_to_parse(file_, what_);
  }

  template <std::derived_from<Message> T>
  bool read(const WireField& outer, T& message) {
    if (outer.type != WireType::kBytes) return false;
    require(depth_++ <= kDeepest);
    for (std::string_view rest = outer.bytes; !rest.empty();) {
      const char* const start = rest.data();
      std::uint64_t missing_bytes = 0;
      const std::optional<WireField> field = take_field(rest, missing_bytes);
      require(field && missing_bytes == 0);
      bool is_known = false;
      T::fields(message, [&](std::uint64_t number, auto& member) {
        if (number == field->number) is_known = read(*field, member);
      });
      if (!is_known) message.unknown_fields.append(start, rest.data());
    }
    --depth_;
    return true;
  }

  template <Number T>
  bool read(const WireField& field, T& number) {
    if (field.type != kWireTypeOf<T>) return false;
    if constexpr (std::is_integral_v<T>) {
      number = static_cast<T>(field.value);
    } else {
      std::memcpy(&number, field.bytes.data(), sizeof number);
    }
    return true;
  }

  static bool read(const WireField& field, std::string& bytes) {
    if (field.type == WireType::kBytes) bytes = field.bytes;
    return field.type == WireType::kBytes;
  }

  template <class T>
  bool read(const WireField& field, std::optional<T>& value) {
    return field.type == kWireTypeOf<T> && read(field, value.emplace());
  }

  template <class T>
  bool read(const WireField& field, Child<T>& child) {
    return field.type == WireType::kBytes && read(field, child.edit());
  }

  template <class T>
  bool read(const WireField& field, std::vector<T>& items) {
    if (field.type == kWireTypeOf<T>) return read(field, items.emplace_back());
    if (field.type != WireType::kBytes) return false;
    if constexpr (std::is_integral_v<T>) {
      for (std::string_view rest = field.bytes; !rest.empty();) {
        const std::optional<std::uint64_t> value = take_varint(rest);
        require(value.has_value());
        items.push_back(static_cast<T>(*value));
      }
    } else if constexpr (std::is_floating_point_v<T>) {
      require(field.bytes.size() % sizeof(T) == 0);
      const std::size_t earlier = items.size();
      items.resize(earlier + field.bytes.size() / sizeof(T));
      std::copy(field.bytes.begin(), field.bytes.end(), reinterpret_cast<char*>(items.data() + earlier));
    }
    return true;
  }

  std::string_view file_;
  std::string_view what_;
  int depth_ = 0;
};

/// Without a destination it only counts.
class Encoder {
 public:
  explicit Encoder(char* destination = nullptr) : destination_(destination) {}
  std::size_t size_bytes() const { return size_bytes_; }

  template <std::derived_from<Message> T>
  void put(const T& message) {
    T::fields(message, [&](int number, const auto& member) { write(number, member); });
    put(message.unknown_fields);
  }

 private:
  void put(std::string_view bytes) {
    if (destination_ != nullptr) std::copy(bytes.begin(), bytes.end(), destination_ + size_bytes_);
    size_bytes_ += bytes.size();
  }

  template <Number T>
  void put(T number) {
    if constexpr (std::is_floating_point_v<T>) {
      put(std::string_view(reinterpret_cast<const char*>(&number), sizeof number));
    } else {
      auto rest = static_cast<std::uint64_t>(number);  // A negative one takes ten bytes, whatever its width.
      do {
        const auto byte = static_cast<char>(rest >= 0x80 ? rest | 0x80 : rest);
        put(std::string_view(&byte, 1));
      } while ((rest >>= 7) != 0);
    }
  }

  template <class T>
  void put(const Packed<T>& numbers) {
    for (const T number : numbers) put(number);
  }

  template <class T>
  void write_field(int number, const T& value) {
    put(number << 3 | static_cast<int>(kWireTypeOf<T>));
    if constexpr (!Number<T>) {
      Encoder counter;
      counter.put(value);
      put(counter.size_bytes_);
      if (destination_ == nullptr) return void(size_bytes_ += counter.size_bytes_);
    }
    put(value);
  }

  template <class T>
  void write(int number, const T& value) {
    if constexpr (Number<T>) {
      if (value != 0) write_field(number, value);
    } else if constexpr (requires { *value; }) {
      if (value) write_field(number, *value);
    } else {
      if (!value.empty()) write_field(number, value);
    }
  }

  template <class T>
  void write(int number, const std::vector<T>& items) {
    for (const T& item : items) write_field(number, item);
  }

  char* destination_;
  std::size_t size_bytes_ = 0;
};

template <class T>
std::size_t size_of_encoding(const T& message) {
  Encoder counter;
  counter.put(message);
  return counter.size_bytes();
}

template <class T>
std::string encoding_of(const T& message) {
  std::string bytes(size_of_encoding(message), '\0');
  Encoder(bytes.data()).put(message);
  return bytes;
}

}  // namespace

Model decode_model(std::string_view bytes) { return Decoder(bytes, "ONNX model").decode<Model>(); }
Tensor decode_tensor(std::string_view bytes) { return Decoder(bytes, "ONNX tensor").decode<Tensor>(); }

std::int64_t encoded_size_bytes(const Model& model) { return static_cast<std::int64_t>(size_of_encoding(model)); }
std::string encode(const Model& model) { return encoding_of(model); }
std::string encode(const Tensor& tensor) { return encoding_of(tensor); }

}  // namespace temper::onnx::schema
