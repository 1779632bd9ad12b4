#include "support/memory_account.h"

#include "support/fail.h"

namespace temper {
namespace {

thread_local const MemoryAccount* current_account = nullptr;

}  // namespace

MemoryAccount::Scope::Scope(const MemoryAccount* account) : outer_(std::exchange(current_account, account)) {}
MemoryAccount::Scope::~Scope() { current_account = outer_; }

std::shared_ptr<void> MemoryAccount::charge(Location::Kind kind, std::int64_t size_bytes) {
  if (current_account == nullptr || current_account->kind_ != kind) return nullptr;
  const std::int64_t left_bytes = current_account->limit_bytes_ - current_account->held_bytes();
  if (size_bytes > left_bytes)
    fail(Code::kOutOfMemory, "{} are needed, and the memory limit leaves {}", byte_count_text(size_bytes),
         byte_count_text(left_bytes));
  *current_account->held_bytes_ += size_bytes;
  return {nullptr, [held_bytes = current_account->held_bytes_, size_bytes](void*) { *held_bytes -= size_bytes; }};
}

}  // namespace temper
