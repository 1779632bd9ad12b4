#include "tensorrt/plugins/fields.h"

#include <charconv>
#include <cstring>

#include "support/tensors.h"

namespace temper::tensorrt {
namespace {

/// That of the elements. The narrowest types, and text, count as bytes.
DType element_type(PluginFieldType type) {
  return entry_for(type, {DType::kF16, DType::kF32, DType::kF64, DType::kI8, DType::kI16, DType::kI32, DType::kU8,
                          DType::kU8, DType::kU8, DType::kBF16, DType::kI64, DType::kF8E4M3FN, DType::kU8, DType::kU8});
}

size_t size_bytes_of(const PluginField& field) {
  if (field.data == nullptr || field.length < 0) return 0;
  if (field.type == PluginFieldType::kDIMS) return field.length * sizeof(Dims);
  if (field.type == PluginFieldType::kINT4 || field.type == PluginFieldType::kFP4) return (field.length + 1) / 2;
  return field.length * dtype_size_bytes(element_type(field.type));
}

Tensor numbers_of(const Network::Attribute& value) {
  if (const auto* one = std::get_if<int64_t>(&value)) return Tensor::copy_of(DType::kI64, {1}, one);
  if (const auto* one = std::get_if<double>(&value)) return Tensor::copy_of(DType::kF64, {1}, one);
  if (const auto* list = std::get_if<Sizes>(&value))
    return Tensor::copy_of(DType::kI64, {std::ssize(*list)}, list->data());
  if (const auto* list = std::get_if<std::vector<double>>(&value))
    return Tensor::copy_of(DType::kF64, {std::ssize(*list)}, list->data());
  if (const auto* tensor = std::get_if<Tensor>(&value)) return *tensor;
  fail(Code::kInvalidModel, "the plugin takes numbers");
}

std::string bytes_of(const Tensor& tensor) {
  return std::string(std::string_view(static_cast<const char*>(tensor.data()), tensor.size_bytes()));
}

}  // namespace

FieldList::FieldList(const PluginFieldCollection* fields) {
  for (int index = 0; fields != nullptr && fields->fields != nullptr && index < fields->nbFields; ++index) {
    const PluginField& field = fields->fields[index];
    const size_t size = size_bytes_of(field);
    fields_.push_back({required_text(field.name, "the name of a field"), field.type, size > 0 ? field.length : 0,
                       size > 0 ? std::string(static_cast<const char*>(field.data), size) : ""});
  }
}

FieldList FieldList::parse(std::string_view bytes) {
  FieldList list;
  const std::vector<std::string> parts = unpack(bytes);
  for (size_t at = 0; at + 4 <= parts.size(); at += 4) {
    const Field& field =
        list.fields_.emplace_back(Field{parts[at], static_cast<PluginFieldType>(parse_count(parts[at + 1])),
                                        static_cast<int32_t>(parse_count(parts[at + 2])), parts[at + 3]});
    if (size_bytes_of({"", "", field.type, field.length}) != field.bytes.size())
      fail(Code::kDamagedEngine, "field {} of a plugin has the wrong size", quote(field.name));
  }
  return list;
}

std::string FieldList::serialize() const {
  std::vector<std::string> parts;
  for (const Field& field : fields_)
    parts.insert(parts.end(),
                 {field.name, text("{}", static_cast<int>(field.type)), text("{}", field.length), field.bytes});
  return pack(parts);
}

void FieldList::add(const PluginField& declared, const Network::Attribute& value) {
  Field field{declared.name, declared.type};
  if (const auto* words = std::get_if<std::string>(&value)) {
    field.bytes = *words;
    if (!holds_text(declared.type)) field.type = PluginFieldType::kCHAR;
  } else if (declared.type == PluginFieldType::kDIMS) {
    const Dims dims = dims_of(to_ints(numbers_of(value)));
    field.bytes.assign(reinterpret_cast<const char*>(&dims), sizeof dims);
  } else {
    const Tensor numbers = at_place([&] { return "field " + quote(field.name); }, [&] { return numbers_of(value); });
    // Creators often declare no type, or one that suits no attribute. The value's kind then decides.
    const bool is_bytes = dtype_size_bytes(numbers.dtype()) == 1;
    if (holds_text(field.type) && !is_bytes) field.type = PluginFieldType::kINT32;
    if (is_float(numbers.dtype()) && !holds_reals(field.type)) field.type = PluginFieldType::kFLOAT32;
    field.bytes = bytes_of(convert(numbers, element_type(field.type)));
  }
  field.length = static_cast<int32_t>(field.bytes.size() / size_bytes_of({"", "", field.type, 1}));
  fields_.push_back(std::move(field));
}

const PluginFieldCollection* FieldList::collection() {
  views_.clear();
  for (const Field& field : fields_)
    views_.emplace_back(field.name.c_str(), field.bytes.c_str(), field.type, field.length);
  collection_ = {static_cast<int32_t>(views_.size()), views_.data()};
  return &collection_;
}

Network::Attributes FieldList::attributes() const {
  Network::Attributes result;
  for (const Field& field : fields_) {
    if (field.length == 0) continue;
    if (holds_text(field.type)) {
      result[field.name] = field.bytes.substr(0, field.bytes.find('\0'));
    } else if (field.type == PluginFieldType::kDIMS) {
      Dims dims;
      std::memcpy(&dims, field.bytes.data(), sizeof dims);
      result[field.name] = sizes_of(dims);
    } else {
      const DType dtype = element_type(field.type);
      const Tensor values =
          Tensor::copy_of(dtype, {std::ssize(field.bytes) / dtype_size_bytes(dtype)}, field.bytes.data());
      result[field.name] = is_float(dtype) ? Network::Attribute(to_doubles(values)) : to_ints(values);
    }
  }
  return result;
}

std::vector<PluginField> declared_fields(IPluginCreatorInterface& creator) {
  const PluginFieldCollection* const all = creator.getFieldNames();
  if (all == nullptr || all->fields == nullptr || all->nbFields <= 0) return {};
  std::vector<PluginField> fields(all->fields, all->fields + all->nbFields);
  std::erase_if(fields, [](const PluginField& field) { return field.name == nullptr; });
  return fields;
}

bool holds_reals(PluginFieldType type) { return is_float(element_type(type)); }
bool holds_text(PluginFieldType type) { return type == PluginFieldType::kCHAR || type == PluginFieldType::kUNKNOWN; }

std::string pack(const std::vector<std::string>& parts) {
  std::string bytes;
  for (const std::string& part : parts) bytes.append(text("{}:", part.size())).append(part);
  return bytes;
}

std::vector<std::string> unpack(std::string_view bytes) {
  std::vector<std::string> parts;
  while (!bytes.empty()) {
    const size_t colon = bytes.find(':');
    const auto size = static_cast<size_t>(parse_count(bytes.substr(0, colon)));
    if (colon == std::string_view::npos || size >= bytes.size() - colon)
      fail(Code::kDamagedEngine, "a record of the TensorRT layer is cut short");
    parts.emplace_back(bytes.substr(colon + 1, size));
    bytes.remove_prefix(colon + 1 + size);
  }
  return parts;
}

int64_t parse_count(std::string_view digits) {
  int64_t value = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), value);
  if (error != std::errc() || end != digits.end())
    fail(Code::kDamagedEngine, "a record of the TensorRT layer has {} for a number", quote(digits.substr(0, 20)));
  return value;
}

}  // namespace temper::tensorrt
