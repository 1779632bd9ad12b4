#include "serve/input_builder.h"

#include <algorithm>
#include <cstring>

#include "support/tensors.h"

namespace temper::serve {
namespace {

std::string element_description(const Element& element) {
  return std::visit(
      []<class T>(const T& value) -> std::string {
        if constexpr (std::is_arithmetic_v<T>) return text("{}", value);
        return std::is_null_pointer_v<T> ? "null" : "a string";
      },
      element);
}

}  // namespace

InputBuilder::InputBuilder(const WirePort& port, Ints shape, int64_t max_string_bytes)
    : port_(port),
      shape_(std::move(shape)),
      element_count_(checked_product(shape_)),
      max_string_bytes_(max_string_bytes),
      numbers_(port.has_strings ? Tensor() : Tensor::empty(port.dtype, shape_)),
      longest_(port.least_string_bytes) {}

void InputBuilder::add(const Element& element) {
  TEMPER_CHECK(next_ < element_count_);
  if (const auto* string = std::get_if<std::string_view>(&element); string != nullptr && port_.has_strings) {
    add_string(*string);
  } else if (port_.has_strings || !store_number(element)) {
    fail(Code::kInvalidArgument, "element {} is {}, which is no {}", next_, element_description(element),
         port_.datatype);
  }
  ++next_;
}

bool InputBuilder::store_number(const Element& element) const {
  const DType dtype = port_.dtype;
  void* const data = numbers_.data();
  double value = 0;
  if (const auto* real = std::get_if<double>(&element)) {
    store_double(dtype, data, next_, value = *real);
  } else if (const auto* whole = std::get_if<int64_t>(&element)) {
    value = static_cast<double>(*whole);
    store_int(dtype, data, next_, *whole);
  } else if (const auto* large = std::get_if<std::uint64_t>(&element)) {
    value = static_cast<double>(*large);
    is_float(dtype) ? store_double(dtype, data, next_, value)
                    : store_int(dtype, data, next_, static_cast<int64_t>(*large));
  } else if (const auto* truth = std::get_if<bool>(&element); truth != nullptr && dtype == DType::kBool) {
    store_double(dtype, data, next_, value = *truth ? 1 : 0);
  } else {
    return false;
  }
  // Some clients write every number as 3.0. An integer that does not come back as it went in is refused.
  return is_float(dtype) || load_as_double(dtype, data, next_) == value;
}

void InputBuilder::add_string(std::string_view string) {
  if (string.find('\0') != std::string_view::npos)
    fail(Code::kInvalidArgument, "element {} has a zero byte, which an engine's strings cannot hold", next_);
  longest_ = std::max<int64_t>(longest_, std::ssize(string));
  if (longest_ > max_string_bytes_ / element_count_)
    fail(Code::kInvalidArgument, "its {} strings, each padded to {} bytes, are larger than the limit of {} bytes",
         element_count_, longest_, max_string_bytes_);
  (strings_ += string) += '\0';
}

Tensor InputBuilder::finish() const {
  if (!port_.has_strings) return numbers_;
  Ints shape = shape_;
  shape.push_back(longest_);
  Tensor padded = Tensor::zeros(DType::kU8, shape);
  const char* next = strings_.data();
  for (int64_t i = 0; i < element_count_; ++i) {
    const std::string_view string = next;
    next += string.copy(static_cast<char*>(padded.data()) + i * longest_, string.size()) + 1;
  }
  return padded;
}

Tensor binary_input(const WirePort& port, const Ints& shape, std::string_view bytes, int64_t max_string_bytes) {
  const int64_t count = checked_product(shape);
  if (!port.has_strings) {
    const int64_t needed = checked_mul(count, dtype_size_bytes(port.dtype));
    if (std::ssize(bytes) != needed)
      fail(Code::kInvalidArgument, "its shape {} needs {} bytes, but it has {}", bracketed(shape), needed,
           bytes.size());
    if (port.dtype != DType::kBool) return Tensor::copy_of(port.dtype, shape, bytes.data());
    return convert(Tensor::copy_of(DType::kU8, shape, bytes.data()), DType::kBool);  // Only 0 and 1.
  }
  InputBuilder builder(port, shape, max_string_bytes);
  for (int64_t i = 0; i < count; ++i) {
    std::uint32_t length = 0;
    if (bytes.size() >= sizeof(length)) std::memcpy(&length, bytes.data(), sizeof(length));
    if (bytes.size() < sizeof(length) + length)
      fail(Code::kInvalidArgument, "its shape {} needs {} strings, but its bytes hold {}", bracketed(shape), count, i);
    builder.add(bytes.substr(sizeof(length), length));
    bytes.remove_prefix(sizeof(length) + length);
  }
  if (!bytes.empty()) fail(Code::kInvalidArgument, "it has {} bytes after its {} strings", bytes.size(), count);
  return builder.finish();
}

Tensor raw_input(const WirePort& port, std::string_view bytes, int64_t max_string_bytes) {
  Ints shape = port.shape;
  const auto open_count = std::ranges::count(shape, -1);
  if (port.has_strings) {
    std::ranges::replace(shape, -1, 1);
    if (checked_product(shape) != 1)
      fail(Code::kInvalidArgument, "a body without JSON is one string, but the model needs {}", bracketed(port.shape));
    InputBuilder builder(port, shape, max_string_bytes);
    builder.add(bytes);
    return builder.finish();
  }
  if (open_count > 1 && shape[0] < 0) shape[0] = 1;  // A batch of one.
  if (std::ranges::count(shape, -1) > 1)
    fail(Code::kInvalidArgument, "the size of a body without JSON does not decide the shape {}", bracketed(port.shape));
  if (const auto open = std::ranges::find(shape, -1); open != shape.end()) {
    *open = 1;
    *open = floor_div(std::ssize(bytes), checked_product(shape) * dtype_size_bytes(port.dtype));
  }
  return binary_input(port, shape, bytes, max_string_bytes);
}

}  // namespace temper::serve
