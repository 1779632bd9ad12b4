#include "cli/files/npy.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <numeric>

#include "support/tensors.h"
#include "temper/files.h"

namespace temper::cli {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";

struct NumpyType {
  std::string_view code;
  DType dtype;
};

constexpr std::array<NumpyType, 12> kTypes = {{{"f2", DType::kF16},
                                               {"f4", DType::kF32},
                                               {"f8", DType::kF64},
                                               {"i1", DType::kI8},
                                               {"i2", DType::kI16},
                                               {"i4", DType::kI32},
                                               {"i8", DType::kI64},
                                               {"u1", DType::kU8},
                                               {"u2", DType::kU16},
                                               {"u4", DType::kU32},
                                               {"u8", DType::kU64},
                                               {"b1", DType::kBool}}};

[[noreturn]] void fail_damaged(std::string_view what) {
  fail(Code::kInvalidArgument, "the .npy data is damaged: {}", what);
}

std::string_view skip(std::string_view rest, std::string_view characters) {
  return rest.substr(std::min(rest.find_first_not_of(characters), rest.size()));
}

/// The header is a Python dictionary. This is its text from the value of `key` on.
std::string_view value_of(std::string_view header, std::string_view key) {
  const size_t found = header.find(key);
  if (found == std::string_view::npos) fail_damaged(text("its header has no {}", key));
  return skip(header.substr(found + key.size()), "'\": ");
}

Ints parse_tuple(std::string_view rest) {
  if (!rest.starts_with('(')) fail_damaged("its shape is not a tuple");
  Ints shape;
  for (rest = skip(rest, "( "); !rest.starts_with(')'); rest = skip(rest, ", L")) {
    const auto [end, error] = std::from_chars(rest.begin(), rest.end(), shape.emplace_back());
    if (error != std::errc() || shape.back() < 0) fail_damaged("its shape is not a list of sizes");
    rest.remove_prefix(end - rest.begin());
  }
  return shape;
}

DType parse_type(std::string_view description) {
  for (const auto& [code, dtype] : kTypes)
    if (description.size() == 3 && description.ends_with(code)) return dtype;
  fail(Code::kUnsupported, "the array has type {}, but only plain numbers and bools can be inputs", quote(description));
}

/// The header's text and the elements.
std::pair<std::string_view, std::string_view> split_file(std::string_view bytes) {
  constexpr size_t kLengthOffset = 8;
  if (!is_npy(bytes) || bytes.size() < kLengthOffset + 4) fail_damaged("it has no header");
  const size_t length_bytes = bytes[kMagic.size()] == 1 ? 2 : 4;
  std::uint32_t length = 0;
  bytes.copy(reinterpret_cast<char*>(&length), length_bytes, kLengthOffset);
  bytes.remove_prefix(kLengthOffset + length_bytes);
  if (length > bytes.size()) fail_damaged("it ends within its header");
  return {bytes.substr(0, length), bytes.substr(length)};
}

}  // namespace

bool is_npy(std::string_view bytes) { return bytes.starts_with(kMagic); }

Tensor parse_npy(std::string_view bytes) {
  const auto [header, elements] = split_file(bytes);
  std::string_view description = value_of(header, "descr");
  description = description.substr(0, description.find_first_of("'\""));
  const DType dtype = parse_type(description);
  Ints shape = parse_tuple(value_of(header, "shape"));
  const int64_t element_bytes = dtype_size_bytes(dtype);
  if (checked_mul(checked_product(shape), element_bytes) != std::ssize(elements))
    fail_damaged(text("{} bytes are not a {}{}", elements.size(), dtype, bracketed(shape)));

  std::vector<int> order(shape.size());
  std::iota(order.begin(), order.end(), 0);
  if (value_of(header, "fortran_order").starts_with("True")) {
    std::reverse(order.begin(), order.end());
    std::reverse(shape.begin(), shape.end());
  }
  const Tensor tensor = Tensor::copy_of(dtype, shape, elements.data());
  char* const data = static_cast<char*>(tensor.data());
  for (int64_t offset = 0; description.starts_with('>') && offset < tensor.size_bytes(); offset += element_bytes)
    std::reverse(data + offset, data + offset + element_bytes);
  return tensor.permuted(order).dense();
}

void write_npy(const std::filesystem::path& path, const Tensor& tensor) {
  const auto type =
      std::find_if(kTypes.begin(), kTypes.end(), [&](const auto& known) { return known.dtype == tensor.dtype(); });
  if (type == kTypes.end()) {
    const DType wide = is_float(tensor.dtype())            ? DType::kF32
                       : is_signed_integer(tensor.dtype()) ? DType::kI8
                                                           : DType::kU8;
    write_npy(path, convert(tensor.dense(), wide));
    return;
  }
  // Version 1.0: the magic, two bytes of version and two of length, and a header that ends on a multiple of 64.
  constexpr int64_t kPreambleBytes = 10;
  std::string header = text("{{'descr': '<{}', 'fortran_order': False, 'shape': ({}{}), }}", type->code,
                            join(tensor.shape(), ", "), tensor.rank() == 1 ? "," : "");
  header.resize(round_up(kPreambleBytes + std::ssize(header) + 1, 64) - kPreambleBytes, ' ');
  header.back() = '\n';
  const std::string version_and_length = {1, 0, static_cast<char>(header.size() % 256),
                                          static_cast<char>(header.size() / 256)};
  const Tensor dense = tensor.dense();
  const std::array<std::string_view, 4> pieces = {
      kMagic,
      version_and_length,
      header,
      {static_cast<const char*>(dense.data()), static_cast<size_t>(dense.size_bytes())}};
  write_output_file(path, pieces);
}

}  // namespace temper::cli
