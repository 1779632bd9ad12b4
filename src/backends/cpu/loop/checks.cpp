#include "backends/cpu/loop/checks.h"

#include <atomic>
#include <cmath>
#include <optional>

#include "backends/status_word.h"

namespace temper::cpu {
namespace {

/// Without an early exit, so that it vectorises.
bool has_f16_overflow(ScalarOp check, const float* values, int64_t count) {
  constexpr float kFirstOverflow = 65520;
  const float high = check == ScalarOp::kCheckNegativeOverflow ? INFINITY : kFirstOverflow;
  const float low = check == ScalarOp::kCheckPositiveOverflow ? -INFINITY : -kFirstOverflow;
  int found = 0;
  for (int64_t i = 0; i < count; ++i) {
    const int is_outside = static_cast<int>(values[i] >= high) | static_cast<int>(values[i] <= low);
    found |= is_outside & static_cast<int>(std::abs(values[i]) < INFINITY);
  }
  return found != 0;
}

std::optional<int64_t> find_bad_integer(ScalarOp check, const MapCall& call, int64_t row) {
  for (int64_t column = 0; column < call.columns; ++column) {
    const auto at = [&](int operand) {
      return call.in[operand].row<int64_t>(row)[column * call.in[operand].column_step()];
    };
    if (check == ScalarOp::kCheckDivisor ? at(0) == 0 : at(0) < at(1) || at(0) > at(2)) return at(0);
  }
  return std::nullopt;
}

/// The operand to report.
std::optional<int64_t> find_failure(ScalarOp check, const MapCall& call) {
  const bool is_of_floats = is_overflow_check(check);
  for (int64_t row = 0; row < call.rows; ++row) {
    if (is_of_floats) {
      if (has_f16_overflow(check, call.in[0].row<float>(row), call.in[0].is_splat ? 1 : call.columns)) return 0;
    } else if (const std::optional<int64_t> operand = find_bad_integer(check, call, row)) {
      return operand;
    }
  }
  return std::nullopt;
}

}  // namespace

void run_check(ScalarOp check, int number, const MapCall& call, std::uint64_t* status) {
  const std::optional<int64_t> operand = find_failure(check, call);
  if (!operand || status == nullptr) return;
  // Keep the first fault, since later checks of the step may fail only because of it.
  std::uint64_t none = 0;
  std::atomic_ref(*status).compare_exchange_strong(none, StatusWord{number, *operand}.pack());
}

}  // namespace temper::cpu
