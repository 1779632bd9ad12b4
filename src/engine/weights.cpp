#include "engine/weights.h"

#include "engine/container.h"
#include "support/dtype.h"
#include "support/hash.h"

namespace temper {
namespace {

std::string_view bytes_of(const Tensor& tensor) {
  return {static_cast<const char*>(tensor.data()), static_cast<size_t>(tensor.size_bytes())};
}

}  // namespace

int64_t WeightWriter::store(const Tensor& tensor) {
  TEMPER_CHECK(tensor.is_dense() && tensor.location().is_host());
  const auto address = reinterpret_cast<std::uintptr_t>(tensor.data());
  if (const auto after = by_address_.upper_bound(address); after != by_address_.begin()) {
    const auto& [start, stored] = *std::prev(after);
    const auto inside = static_cast<int64_t>(address - start);
    if (inside + tensor.size_bytes() <= stored.tensor.size_bytes() && inside % dtype_size_bytes(tensor.dtype()) == 0)
      return stored.offset + inside;
  }
  const int64_t offset = store_content(tensor);
  by_address_.insert_or_assign(address, Stored{tensor, offset});
  return offset;
}

int64_t WeightWriter::store_content(const Tensor& tensor) {
  const std::string_view bytes = bytes_of(tensor);
  const std::uint64_t hash = hash_text(bytes);
  for (auto [same, end] = by_hash_.equal_range(hash); same != end; ++same)
    if (bytes_of(same->second.tensor) == bytes) return same->second.offset;

  const int64_t offset = size_bytes_ + std::ssize(pieces_.emplace_back(padding_after(size_bytes_)));
  pieces_.push_back(bytes);
  size_bytes_ = offset + tensor.size_bytes();
  by_hash_.emplace(hash, Stored{tensor, offset});
  return offset;
}

Tensor weight_at(const Tensor& section, int64_t offset, DType dtype, const Ints& shape) {
  const int64_t size_bytes = checked_mul(checked_product(shape), dtype_size_bytes(dtype));
  if (offset < 0 || size_bytes < 0 || size_bytes > section.size_bytes() - offset ||
      offset % dtype_size_bytes(dtype) != 0)
    fail(Code::kDamagedEngine, "a weight {}{} at offset {} does not fit the {} bytes of weights", dtype,
         bracketed(shape), offset, section.size_bytes());
  return Tensor::view(dtype, shape, static_cast<char*>(section.data()) + offset, {}, {}, section.owner());
}

}  // namespace temper
