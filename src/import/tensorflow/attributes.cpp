#include "import/tensorflow/attributes.h"

#include <algorithm>
#include <array>

#include "support/tensors.h"

namespace temper::tensorflow {
namespace {

struct DataType {
  std::string_view name;
  std::optional<DType> dtype;
};

/// By number.
constexpr std::array<DataType, 24> kDataTypes = {{
    {"DT_INVALID"},
    {"DT_FLOAT", DType::kF32},
    {"DT_DOUBLE", DType::kF64},
    {"DT_INT32", DType::kI32},
    {"DT_UINT8", DType::kU8},
    {"DT_INT16", DType::kI16},
    {"DT_INT8", DType::kI8},
    {"DT_STRING"},
    {"DT_COMPLEX64"},
    {"DT_INT64", DType::kI64},
    {"DT_BOOL", DType::kBool},
    {"DT_QINT8", DType::kI8},
    {"DT_QUINT8", DType::kU8},
    {"DT_QINT32", DType::kI32},
    {"DT_BFLOAT16", DType::kBF16},
    {"DT_QINT16", DType::kI16},
    {"DT_QUINT16", DType::kU16},
    {"DT_UINT16", DType::kU16},
    {"DT_COMPLEX128"},
    {"DT_HALF", DType::kF16},
    {"DT_RESOURCE"},
    {"DT_VARIANT"},
    {"DT_UINT32", DType::kU32},
    {"DT_UINT64", DType::kU64},
}};

/// Our name for the type, or else TensorFlow's. A reference type is its number plus 100, or its name and `_REF`.
std::string type_name(const Message& message, Key key) {
  std::string_view name;
  if (message.as_text() != nullptr) {
    name = message.string(key);
    name = name.substr(0, name.rfind("_REF"));
  } else {
    const auto number = static_cast<std::uint64_t>(message.integer(key)) % 100;
    name = number < kDataTypes.size() ? kDataTypes.at(number).name : "DT_INVALID";
  }
  const auto* found =
      std::find_if(kDataTypes.begin(), kDataTypes.end(), [&](const DataType& type) { return type.name == name; });
  return std::string(found != kDataTypes.end() && found->dtype ? dtype_name(*found->dtype) : name);
}

Ints sizes_of(const Message& shape) {
  Ints sizes;
  for (const Message& dim : shape.children({"dim", 2})) sizes.push_back(dim.integer({"size", 1}));
  return sizes;
}

/// A value and a list of values have the same fields.
std::optional<FieldValue> plain_value(const Message& value) {
  if (const std::vector<std::string_view> words = value.strings({"s", 2}); !words.empty())
    return Words(words.begin(), words.end());
  if (constexpr Key kInteger{"i", 3}; value.has(kInteger)) return value.integers(kInteger);
  if (constexpr Key kReal{"f", 4}; value.has(kReal)) return to_doubles(value.reals(kReal, DType::kF32));
  if (constexpr Key kBool{"b", 5}; value.has(kBool)) return value.integers(kBool);
  if (constexpr Key kType{"type", 6}; value.has(kType)) return Words{type_name(value, kType)};
  constexpr Key kShape{"shape", 7};
  if (value.has(kShape) && value.child(kShape).integer({"unknown_rank", 3}) == 0) return sizes_of(value.child(kShape));
  return std::nullopt;
}

Tensor listed_elements(const Message& tensor, DType dtype) {
  if (dtype == DType::kF32) return tensor.reals({"float_val", 5}, dtype);
  if (dtype == DType::kF64) return tensor.reals({"double_val", 6}, dtype);
  const Key key = is_float(dtype)         ? Key{"half_val", 13}
                  : dtype == DType::kI64  ? Key{"int64_val", 10}
                  : dtype == DType::kBool ? Key{"bool_val", 11}
                  : dtype == DType::kU32  ? Key{"uint32_val", 16}
                  : dtype == DType::kU64  ? Key{"uint64_val", 17}
                                          : Key{"int_val", 7};
  const Ints values = tensor.integers(key);
  const Tensor bits = tensor_of_ints(is_float(dtype) ? DType::kU16 : dtype, {std::ssize(values)}, values);
  return Tensor::copy_of(dtype, bits.shape(), bits.data());
}

}  // namespace

Attributes read_attributes(const Message& node) {
  Attributes attributes;
  for (const Message& entry : node.children({"attr", 5})) {
    const std::string name(entry.string({"key", 1}));
    const Message value = entry.child({"value", 2});
    if (name.starts_with('_')) continue;
    if (name == "value") attributes.tensor = value.child({"tensor", 8});
    constexpr Key kList{"list", 1};
    if (auto plain = plain_value(value.has(kList) ? value.child(kList) : value)) {
      attributes.fields.set(name, std::move(*plain));
    } else if (name != "value" && name != "shape") {
      attributes.fields.set(name, Words());  // An empty list, or a kind of value that no operator reads.
    }
  }
  return attributes;
}

Value read_tensor(Builder& b, const Message& tensor) {
  const std::string type = type_name(tensor, {"dtype", 1});
  const std::optional<DType> dtype = parse_dtype(type);
  if (!dtype) fail(Code::kUnsupported, "tensors of type {} are not supported", type);
  const Ints shape = sizes_of(tensor.child({"tensor_shape", 2}));
  const int64_t count = checked_product(shape);
  if (const std::string_view bytes = tensor.string({"tensor_content", 4}); !bytes.empty()) {
    if (std::ssize(bytes) != checked_mul(count, dtype_size_bytes(*dtype))) {
      fail(Code::kInvalidModel, "a tensor {}{} has {} bytes of content", *dtype, bracketed(shape), bytes.size());
    }
    if (dtype == DType::kBool) return b.constant(convert(Tensor::copy_of(DType::kU8, shape, bytes.data()), *dtype));
    return b.constant(Tensor::copy_of(*dtype, shape, bytes.data()));
  }
  // A list that is too short goes on with its last element, or with zeros if it has none.
  const Tensor listed = listed_elements(tensor, *dtype);
  const int64_t length = listed.element_count();
  if (length == count) return b.constant(listed.reshaped(shape));
  if (length == 0) return b.full(to_shape(shape), 0, *dtype);
  if (length == 1) return b.broadcast(b.constant(listed.reshaped({})), to_shape(shape));
  if (length > count) fail(Code::kInvalidModel, "a tensor of shape {} lists {} elements", bracketed(shape), length);
  return b.reshape(b.take(b.constant(listed), b.arange(count), 0), to_shape(shape));
}

}  // namespace temper::tensorflow
