#include "backends/cpu/paged/paged_operands.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstring>

#include "backends/status_word.h"

namespace temper::cpu {
namespace {

using PagedInput = PagedAttention::Input;

int64_t size_of_operand(const PagedAttentionProblem& problem, PagedInput input, int axis, const Bindings& bindings) {
  return problem.operands[input].shape[axis].evaluate(bindings);
}

/// Turns channel `i * kStep` with the one `distance` after it, for each `i` below `pairs`.
template <int kStep>
void rotate_pairs(float* x, const float* cos, const float* sin, int64_t pairs, int64_t distance) {
  for (int64_t i = 0; i < pairs * kStep; i += kStep) {
    const float a = x[i];
    const float b = x[i + distance];
    x[i] = a * cos[i] - b * sin[i];
    x[i + distance] = b * cos[i + distance] + a * sin[i + distance];
  }
}

template <class Element>
void write_panel_column(const void* from, int64_t count, std::byte* panel, int64_t column) {
  Element* const to = reinterpret_cast<Element*>(panel) + column;
  for (int64_t i = 0; i < count; ++i) to[i * PagedAttention::kBlockTokens] = static_cast<const Element*>(from)[i];
}

}  // namespace

PagedOperands::PagedOperands(const Host& host, const PagedAttentionProblem& problem, const Bindings& bindings)
    : tokens(size_of_operand(problem, PagedInput::kQ, 0, bindings)),
      heads(size_of_operand(problem, PagedInput::kQ, 1, bindings)),
      kv_heads(size_of_operand(problem, PagedInput::kK, 1, bindings)),
      key_size(size_of_operand(problem, PagedInput::kK, 2, bindings)),
      value_size(size_of_operand(problem, PagedInput::kV, 2, bindings)),
      sequences(size_of_operand(problem, PagedInput::kTable, 0, bindings)),
      table_width(size_of_operand(problem, PagedInput::kTable, 1, bindings)),
      op_(problem.op),
      overflow_check_(problem.overflow_check),
      block_count_(size_of_operand(problem, PagedInput::kKeyPool, 0, bindings)),
      element_bytes_(dtype_size_bytes(problem.operands[0].dtype)),
      narrow_(host.instructions, DType::kF32, problem.operands[0].dtype) {
  TEMPER_CHECK(op_.layout == PoolLayout::kPanels && block_count_ > 0 && sequences > 0 &&
               table_width > PagedAttention::kFirstBlock);
  for (const View& view : problem.operands)
    sources_.push_back({{view, bindings}, {host.instructions, view.dtype, DType::kF32}, dtype_size_bytes(view.dtype)});
}

void PagedOperands::begin_run(const Arguments& arguments) {
  for (Source& source : sources_) source.data = static_cast<const std::byte*>(source.view.address(arguments));
  table_ = reinterpret_cast<const std::int32_t*>(sources_[PagedInput::kTable].data);
  status_ = arguments.status;
  result_ = static_cast<std::byte*>(arguments.outputs[0]);
  key_pool_ = static_cast<std::byte*>(arguments.outputs[1]);
  value_pool_ = static_cast<std::byte*>(arguments.outputs[2]);
  for (const auto& [input, pool] :
       {std::pair{PagedInput::kKeyPool, key_pool_}, {PagedInput::kValuePool, value_pool_}}) {
    const Source& old = sources_[input];
    if (old.data != pool) std::memcpy(pool, old.data, checked_product(old.view.shape) * element_bytes_);
  }
}

std::byte* PagedOperands::panel(std::byte* pool, int64_t size, int64_t block, int64_t kv_head) const {
  const int64_t index = std::clamp<int64_t>(block, 0, block_count_ - 1) * kv_heads + kv_head;
  return pool + index * PagedAttention::kBlockTokens * size * element_bytes_;
}

const float* PagedOperands::as_floats(const std::byte* panel, int64_t count, float* scratch) const {
  if (element_bytes_ == sizeof(float)) return reinterpret_cast<const float*>(panel);
  sources_[PagedInput::kKeyPool].widen(panel, scratch, count);
  return scratch;
}

void PagedOperands::read_rotated(const Source& source, int64_t token, int64_t first_head, int64_t count, float* to,
                                 float* scratch) const {
  for (int64_t i = 0; i < count; ++i) source.widen(source.at(token, first_head + i), to + i * key_size, key_size);
  if (op_.rotary == Rotary::kNone) return;
  const int64_t channels = sources_[PagedInput::kCos].view.shape[1];
  float* const cos = scratch;
  float* const sin = scratch + channels;
  sources_[PagedInput::kCos].widen(sources_[PagedInput::kCos].at(token), cos, channels);
  sources_[PagedInput::kSin].widen(sources_[PagedInput::kSin].at(token), sin, channels);
  for (float* x = to; x != to + count * key_size; x += key_size) {
    if (op_.rotary == Rotary::kHalves) {
      rotate_pairs<1>(x, cos, sin, channels / 2, channels / 2);
    } else {
      rotate_pairs<2>(x, cos, sin, channels / 2, 1);
    }
  }
}

void PagedOperands::read_queries(int64_t token, int64_t first_head, int64_t count, float* to, float* scratch) const {
  read_rotated(sources_[PagedInput::kQ], token, first_head, count, to, scratch);
}

std::optional<float> PagedOperands::sink(int64_t head) const {
  if (count_of(sources_) == op_.sinks_input()) return std::nullopt;
  float value = 0;
  sources_.back().widen(sources_.back().at(head), &value, 1);
  return value;
}

void PagedOperands::check_key(const float* key) const {
  const auto overflows = [](float x) { return std::abs(x) >= 65520 && std::isfinite(x); };
  if (!overflow_check_ || status_ == nullptr || std::none_of(key, key + key_size, overflows)) return;
  std::atomic_ref(*status_).store(StatusWord{*overflow_check_}.pack(), std::memory_order_relaxed);
}

void PagedOperands::append(int64_t token, int64_t kv_head, int64_t block, int64_t row, float* scratch) const {
  float* const rest = scratch + key_size;
  read_rotated(sources_[PagedInput::kK], token, kv_head, 1, scratch, rest);
  check_key(scratch);
  std::byte* const key_panel = panel(key_pool_, key_size, block, kv_head);
  if (element_bytes_ == sizeof(float)) {
    write_panel_column<float>(scratch, key_size, key_panel, row);
  } else {
    narrow_(scratch, rest, key_size);
    write_panel_column<std::uint16_t>(rest, key_size, key_panel, row);
  }
  const int64_t row_bytes = value_size * element_bytes_;
  std::memcpy(panel(value_pool_, value_size, block, kv_head) + row * row_bytes,
              sources_[PagedInput::kV].at(token, kv_head), row_bytes);
}

void PagedOperands::write_result(int64_t token, int64_t head, const float* from) const {
  narrow_(from, result_ + (token * heads + head) * value_size * element_bytes_, value_size);
}

}  // namespace temper::cpu
