#include "import/onnx/storage.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstring>

#include "import/files.h"
#include "import/format.h"
#include "support/tensors.h"

namespace temper::onnx {
namespace {

namespace fs = std::filesystem;

bool is_packed(DType dtype) { return dtype != DType::kBool && bit_width(dtype) < 8; }

Tensor unpack(DType dtype, const Ints& shape, const void* packed) {
  Tensor tensor = Tensor::empty(dtype, shape);
  const int bits = bit_width(dtype);
  int64_t position = 0;
  for (std::uint8_t& element : tensor.elements<std::uint8_t>()) {
    element = (static_cast<const std::uint8_t*>(packed)[position / 8] >> (position % 8)) & ((1U << bits) - 1);
    position += bits;
  }
  return tensor;
}

/// Back ends count on a bool being 0 or 1.
Tensor with_plain_bools(Tensor tensor) {
  if (tensor.dtype() != DType::kBool) return tensor;
  for (std::uint8_t& element : tensor.elements<std::uint8_t>()) element = element != 0 ? 1 : 0;
  return tensor;
}

int64_t entry_number(const std::map<std::string, std::string>& entries, const std::string& key, int64_t fallback) {
  if (!entries.contains(key)) return fallback;
  const std::string& digits = entries.at(key);
  int64_t number = 0;
  const auto [end, fault] = std::from_chars(digits.data(), digits.data() + digits.size(), number);
  if (fault != std::errc() || end != digits.data() + digits.size() || number < 0) {
    fail(Code::kInvalidModel, "its {} is {}, which is not a number of bytes", key, quote(digits));
  }
  return number;
}

bool climbs_out(const fs::path& relative) {
  return relative.empty() || relative.has_root_path() || *relative.lexically_normal().begin() == "..";
}

fs::path real_path(const fs::path& path) {
  std::error_code fault;
  fs::path result = os::real_path(path, fault);
  if (fault) fail(Code::kFile, "cannot open {}: {}", quote(path.string()), fault.message());
  return result;
}

void require_range(const InputFile& file, int64_t offset, int64_t size_bytes) {
  if (checked_add(offset, size_bytes) <= file.size_bytes()) return;
  constexpr int64_t kLongestPointerFile = 1024;
  if (file.size_bytes() <= kLongestPointerFile) reject_lookalikes(file.read_all());
  fail(Code::kInvalidModel, "the file is truncated: it has {} bytes, but the tensor needs {} from offset {}",
       file.size_bytes(), size_bytes, offset);
}

}  // namespace

std::optional<DType> find_dtype(int64_t element_code) {
  using enum DType;
  constexpr std::optional<DType> kNone;
  static constexpr std::array<std::optional<DType>, 27> kByCode = {
      kNone,       kF32,    kU8,         kI8,  kU16, kI16,    kI32,    kI64,  kNone,
      kBool,       kF16,    kF64,        kU32, kU64, kNone,   kNone,   kBF16, kF8E4M3FN,
      kF8E4M3FNUZ, kF8E5M2, kF8E5M2FNUZ, kU4,  kI4,  kF4E2M1, kF8E8M0, kU2,   kI2};
  return element_code >= 0 && element_code < count_of(kByCode) ? kByCode[element_code] : kNone;
}

DType dtype_of(int64_t element_code) {
  if (const auto dtype = find_dtype(element_code)) return *dtype;
  if (element_code <= 0) fail(Code::kInvalidModel, "the element type is missing");
  if (element_code == kStringCode) fail(Code::kUnsupported, "strings are not supported here");
  if (element_code == 14 || element_code == 15) fail(Code::kUnsupported, "complex tensors are not supported");
  if (element_code == 27 || element_code == 28) fail(Code::kUnsupported, "6-bit floats are not supported");
  fail(Code::kUnsupported, "element type {} is not known", element_code);
}

const Tensor& StoredTensor::get() const {
  dtype_of(element_code);
  return tensor;
}

int64_t stored_size_bytes(DType dtype, const Ints& shape) {
  if (std::ranges::any_of(shape, [](int64_t size) { return size < 0; })) {
    fail(Code::kInvalidModel, "its shape {} has a negative size", bracketed(shape));
  }
  const int64_t count = checked_product(shape);
  return is_packed(dtype) ? ceil_div(count, 8 / bit_width(dtype)) : checked_mul(count, dtype_size_bytes(dtype));
}

Tensor tensor_from_bytes(DType dtype, const Ints& shape, std::string bytes) {
  const int64_t needed = stored_size_bytes(dtype, shape);
  if (std::ssize(bytes) != needed) {
    fail(Code::kInvalidModel, "it has {} bytes of data, but {}{} needs {}", bytes.size(), dtype, bracketed(shape),
         needed);
  }
  if (is_packed(dtype)) return unpack(dtype, shape, bytes.data());
  // A short string keeps its characters inside itself, where they may not be aligned.
  if (bytes.size() < 256) return with_plain_bools(Tensor::copy_of(dtype, shape, bytes.data()));
  const auto owner = std::make_shared<std::string>(std::move(bytes));
  return with_plain_bools(Tensor::view(dtype, shape, owner->data(), {}, {}, owner));
}

Tensor tensor_from_strings(Ints shape, const std::vector<std::string>& strings) {
  if (const int64_t needed = stored_size_bytes(DType::kU8, shape); std::ssize(strings) != needed) {
    fail(Code::kInvalidModel, "it has {} strings, but its shape {} needs {}", strings.size(), bracketed(shape), needed);
  }
  int64_t width = 1;
  for (const std::string& string : strings) {
    if (string.find('\0') != std::string::npos) fail(Code::kUnsupported, "a string has a zero byte");
    width = std::max<int64_t>(width, std::ssize(string));
  }
  shape.push_back(width);
  const Tensor bytes = Tensor::zeros(DType::kU8, shape);
  for (int i = 0; i < count_of(strings); ++i)
    std::ranges::copy(strings[i], static_cast<char*>(bytes.data()) + i * width);
  return bytes;
}

Tensor tensor_from_sparse(const Tensor& values, const Tensor& indices, const Ints& shape) {
  stored_size_bytes(values.dtype(), shape);
  Tensor dense = Tensor::zeros(values.dtype(), shape);
  const Ints limits = indices.rank() == 2 ? shape : Ints{dense.element_count()};
  const Ints coordinates = to_ints(indices);
  if (std::ssize(coordinates) != values.element_count() * std::ssize(limits)) {
    fail(Code::kInvalidModel, "it has {} values, but indices of shape {}", values.element_count(),
         bracketed(indices.shape()));
  }
  const int64_t size_bytes = dtype_size_bytes(values.dtype());
  auto next = coordinates.begin();
  for (int64_t i = 0; i < values.element_count(); ++i) {
    int64_t position = 0;
    for (const int64_t limit : limits) {
      if (*next < 0 || *next >= limit) fail(Code::kInvalidModel, "its index {} is outside {}", *next, bracketed(shape));
      position = position * limit + *next++;
    }
    std::memcpy(static_cast<char*>(dense.data()) + position * size_bytes,
                static_cast<const char*>(values.data()) + i * size_bytes, size_bytes);
  }
  return dense;
}

fs::path ExternalData::locate(const std::string& location) const {
  if (weights_ && !os::is_folder(*weights_)) return *weights_;
  if (!weights_ && !model_) {
    throw Error(Code::kInvalidArgument, "a model given as bytes has no folder to find it in")
        .add_note("give the model's path, or name the file or its folder as the weights");
  }
  if (climbs_out(location) || location.find('\0') != std::string::npos) {
    fail(Code::kInvalidModel, "the location must be a relative path inside the model's folder");
  }
  const fs::path folder = real_path(weights_ ? *weights_ : model_->parent_path() / ".");
  fs::path file = real_path(folder / location);
  // In a download cache the model and its data are both links into one store, which is then the model's folder too.
  if (climbs_out(file.lexically_relative(folder)) &&
      !(model_ && file.parent_path() == real_path(*model_).parent_path())) {
    throw Error(Code::kInvalidModel, text("it is a link to {}, outside the model's folder", quote(file.string())))
        .add_note("if that is intended, name the file as the weights");
  }
  if (!os::is_regular_file(file)) fail(Code::kFile, "it is not a regular file");
  return file;
}

Tensor ExternalData::read(DType dtype, const Ints& shape, const std::map<std::string, std::string>& entries) const {
  if (!entries.contains("location")) fail(Code::kInvalidModel, "its data is external, but has no location");
  const std::string& location = entries.at("location");
  const int64_t size_bytes = stored_size_bytes(dtype, shape);
  const int64_t offset = entry_number(entries, "offset", 0);
  const int64_t length = entry_number(entries, "length", size_bytes);
  if (length != size_bytes && length != 0) {
    fail(Code::kInvalidModel, "it has {} bytes of data, but {}{} needs {}", length, dtype, bracketed(shape),
         size_bytes);
  }
  return at_place([&] { return text("external data {}", quote(location)); },
                  [&] {
                    const InputFile file(locate(location));
                    require_range(file, offset, size_bytes);
                    const Tensor stored =
                        is_packed(dtype) ? Tensor::empty(DType::kU8, {size_bytes}) : Tensor::empty(dtype, shape);
                    file.read(offset, size_bytes, stored.data());
                    return is_packed(dtype) ? unpack(dtype, shape, stored.data()) : with_plain_bools(stored);
                  });
}

}  // namespace temper::onnx
