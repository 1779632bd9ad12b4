#include "engine/weights.h"

#include <algorithm>
#include <utility>

#include "engine/container.h"
#include "support/dtype.h"
#include "support/hash.h"
#include "support/parallel.h"
#include "support/weight_block.h"

namespace temper {
namespace {

std::string_view bytes_of(const Tensor& tensor) {
  return {static_cast<const char*>(tensor.data()), static_cast<size_t>(tensor.size_bytes())};
}

}  // namespace

WeightWriter::WeightWriter(const WeightBlock* base)
    : base_(base), size_bytes_(base != nullptr ? base->size_bytes() : 0) {}

int64_t WeightWriter::store(const Tensor& tensor) {
  TEMPER_CHECK(tensor.is_dense() && tensor.location().is_host());
  if (const std::optional<int64_t> offset = base_ != nullptr ? base_->offset_of(tensor) : std::nullopt) return *offset;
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
    if (bytes_of(distinct_[same->second].tensor) == bytes) return distinct_[same->second].offset;

  const int64_t offset = size_bytes_ + std::ssize(padding_after(size_bytes_));
  distinct_.push_back({tensor, offset});
  by_hash_.emplace(hash, distinct_.size() - 1);
  size_bytes_ = offset + tensor.size_bytes();
  return offset;
}

void WeightWriter::read(const TakeBytes& take) const {
  if (base_ != nullptr) base_->read(take);
  int64_t end = base_ != nullptr ? base_->size_bytes() : 0;
  for (const auto& [tensor, offset] : distinct_) {
    take(padding_after(end));
    take(bytes_of(tensor));
    end = offset + tensor.size_bytes();
  }
}

Tensor WeightWriter::gather() && {
  by_address_.clear();
  Tensor section = Tensor::empty(DType::kU8, {size_bytes_});
  char* const start = static_cast<char*>(section.data());
  char* next = start;
  const auto append = [&](std::string_view bytes) { next = std::copy(bytes.begin(), bytes.end(), next); };
  if (base_ != nullptr) base_->read(append);
  for (const Stored& stored : distinct_) {
    append(padding_after(next - start));
    next += stored.tensor.size_bytes();
  }
  // Page faults take most of the time. Each thread holds one weight twice.
  constexpr int64_t kBytesPerThread = 256 << 20;
  run_jobs(
      count_of(distinct_), static_cast<int>(std::min<int64_t>(available_cores(), size_bytes_ / kBytesPerThread)),
      [&](int i) { std::ranges::copy(bytes_of(std::exchange(distinct_[i].tensor, {})), start + distinct_[i].offset); });
  return section;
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
