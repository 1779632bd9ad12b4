#include "support/weight_block.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "support/host_memory.h"
#include "support/integers.h"
#include "support/os/memory.h"
#include "support/weight_loans.h"

namespace temper {
namespace {

thread_local WeightLoans* current_loans = nullptr;

/// The first of some disjoint stretches that ends after `offset`.
template <class Stretches, class EndOf>
auto first_ending_after(Stretches& stretches, int64_t offset, EndOf end_of) {
  const auto later = stretches.upper_bound(offset);
  return later != stretches.begin() && end_of(std::prev(later)->second) > offset ? std::prev(later) : later;
}

}  // namespace

WeightBlock::WeightBlock(Tensor bytes) : bytes_(std::move(bytes)) {}

int64_t WeightBlock::held_bytes() const {
  int64_t held = size_bytes();
  for (const auto& [begin, hole] : holes_) held -= hole.is_lent ? 0 : hole.end - begin;
  return held;
}

std::optional<int64_t> WeightBlock::offset_of(const Tensor& weight) const {
  const auto address = reinterpret_cast<std::uintptr_t>(weight.data());
  const auto start = reinterpret_cast<std::uintptr_t>(bytes_.data());
  if (size_bytes() == 0 || address < start || address + weight.size_bytes() > start + size_bytes()) return std::nullopt;
  return static_cast<int64_t>(address - start);
}

void WeightBlock::restore(int64_t begin, int64_t end) {
  auto hole = first_ending_after(holes_, begin, [](const Hole& each) { return each.end; });
  for (; hole != holes_.end() && hole->first < end; hole = holes_.erase(hole)) {
    const auto& [start, found] = *hole;
    if (!found.is_lent) {
      found.unpack(at(start));
      continue;
    }
    const std::shared_ptr<void> unpacked = allocate_host(found.end - start);
    found.unpack(unpacked.get());
    std::memcpy(at(start), unpacked.get(), found.end - start);
  }
}

void WeightBlock::restore(const Tensor& weight) {
  if (const std::optional<int64_t> begin = offset_of(weight)) restore(*begin, *begin + weight.size_bytes());
}

void WeightBlock::restore_all() { restore(0, size_bytes()); }

void WeightBlock::keep(const Tensor& weight) {
  const std::optional<int64_t> offset = offset_of(weight);
  if (!offset || weight.size_bytes() == 0) return;
  int64_t begin = *offset;
  int64_t end = begin + weight.size_bytes();
  restore(begin, end);
  auto kept = first_ending_after(kept_ends_, begin, std::identity());
  for (; kept != kept_ends_.end() && kept->first < end; kept = kept_ends_.erase(kept)) {
    begin = std::min(begin, kept->first);
    end = std::max(end, kept->second);
  }
  kept_ends_[begin] = end;
}

std::optional<int64_t> WeightBlock::offset_to_give_up(const Tensor& weight) const {
  const std::optional<int64_t> begin = offset_of(weight);
  if (!begin || weight.size_bytes() < kLeastReleasedBytes) return std::nullopt;
  const auto kept = first_ending_after(kept_ends_, *begin, std::identity());
  const auto hole = holes_.find(*begin);
  const bool is_kept = kept != kept_ends_.end() && kept->first < *begin + weight.size_bytes();
  return is_kept || (hole != holes_.end() && hole->second.is_lent) ? std::nullopt : begin;
}

void WeightBlock::release(const Tensor& weight, Unpack unpack) {
  const std::optional<int64_t> begin = offset_to_give_up(weight);
  if (!begin || !unpack) return;
  const int64_t end = *begin + weight.size_bytes();
  if (const auto hole = holes_.find(*begin); hole != holes_.end() && hole->second.end == end) return;
  if (!std::exchange(avoids_huge_pages_, true)) os::avoid_huge_pages(at(0), at(size_bytes()));
  restore(*begin, end);
  holes_[*begin] = {end, std::move(unpack)};
  os::discard_pages(at(*begin), at(end));
}

bool WeightBlock::lend(const Tensor& weight, Unpack unpack) {
  const std::optional<int64_t> begin = offset_to_give_up(weight);
  if (!begin) return false;
  restore(weight);
  holes_[*begin] = {*begin + weight.size_bytes(), std::move(unpack), /*is_lent=*/true};
  return true;
}

void WeightBlock::read(const TakeBytes& take) const {
  int64_t largest = 0;
  for (const auto& [begin, hole] : holes_) largest = std::max(largest, hole.end - begin);
  const std::shared_ptr<void> unpacked = allocate_host(largest);
  int64_t done = 0;
  for (const auto& [begin, hole] : holes_) {
    take({at(done), at(begin)});
    hole.unpack(unpacked.get());
    take({static_cast<const char*>(unpacked.get()), static_cast<size_t>(hole.end - begin)});
    done = hole.end;
  }
  take({at(done), at(size_bytes())});
}

WeightLoans::WeightLoans(WeightBlock& block, std::vector<Tensor> weights)
    : block_(block), weights_(std::move(weights)), outer_(std::exchange(current_loans, this)) {}

WeightLoans::~WeightLoans() { current_loans = outer_; }

bool WeightLoans::offers(const Tensor& weight) {
  const auto is_same = [&](const Tensor& offered) {
    return offered.data() == weight.data() && offered.size_bytes() == weight.size_bytes();
  };
  return current_loans != nullptr && std::ranges::any_of(current_loans->weights_, is_same);
}

bool WeightLoans::borrow(const Tensor& weight, WeightBlock::Unpack unpack) {
  return offers(weight) && current_loans->block_.lend(weight, std::move(unpack));
}

}  // namespace temper
