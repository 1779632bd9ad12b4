#include "backends/cpu/gemm/strips.h"

#include <cstring>

#include "support/host_memory.h"

namespace temper::cpu {
namespace {

/// Calls `move(offset in the matrix, offset in the strips, bytes)` for each unit.
template <int64_t kUnitBytes, class Move>
void move_units(int64_t rows, int64_t row_bytes, int64_t lanes, const Move& move) {
  for (int64_t row = 0; row < rows; ++row) {
    const int64_t first = row / lanes * lanes * row_bytes + row % lanes * kUnitBytes;
    for (int64_t at = 0; at < row_bytes; at += kUnitBytes) move(row * row_bytes + at, first + at * lanes, kUnitBytes);
  }
}

template <class Move>
void for_each_unit(int64_t unit_bytes, int64_t rows, int64_t row_bytes, int64_t lanes, const Move& move) {
  if (unit_bytes == 1) return move_units<1>(rows, row_bytes, lanes, move);
  if (unit_bytes == 2) return move_units<2>(rows, row_bytes, lanes, move);
  move_units<4>(rows, row_bytes, lanes, move);
}

}  // namespace

InterleavedRows::InterleavedRows(const Tensor& matrix, int64_t unit_bytes, int64_t lanes, SharedWeights* shared)
    : rows_(matrix.shape()[0]), row_bytes_(matrix.size_bytes() / rows_), unit_bytes_(unit_bytes), lanes_(lanes) {
  const auto pack = [&] {
    Memory memory = allocate_host(round_up(rows_, lanes) * row_bytes_);
    const auto* const from = static_cast<const char*>(matrix.data());
    auto* const to = static_cast<char*>(memory.get());
    if (rows_ % lanes != 0) std::memset(to + rows_ / lanes * lanes * row_bytes_, 0, lanes * row_bytes_);
    for_each_unit(unit_bytes, rows_, row_bytes_, lanes,
                  [=](int64_t plain, int64_t packed, int64_t size) { std::memcpy(to + packed, from + plain, size); });
    return memory;
  };
  memory_ = shared == nullptr
                ? pack()
                : shared->get(text("strips of {} {} {} {}", matrix.data(), rows_, row_bytes_, unit_bytes), pack);
}

const std::byte* InterleavedRows::strip(int64_t index) const {
  return static_cast<const std::byte*>(memory_.get()) + index * lanes_ * row_bytes_;
}

std::span<const std::byte> InterleavedRows::bytes() const { return {strip(0), strip(ceil_div(rows_, lanes_))}; }

void InterleavedRows::unpack(void* to) const {
  for_each_unit(unit_bytes_, rows_, row_bytes_, lanes_,
                [from = strip(0), matrix = static_cast<char*>(to)](int64_t plain, int64_t packed, int64_t size) {
                  std::memcpy(matrix + plain, from + packed, size);
                });
}

StripWeights::StripWeights(const Host& host, const Problem& problem, SharedWeights* shared)
    : problem_(problem),
      matmul_(*problem.as<QuantizedMatMulProblem>()),
      lanes_(gemm_kernels(host.instructions).lanes),
      codes_(problem.constants[matmul_.codes].value(), sizeof(std::uint32_t), lanes_, shared) {
  const auto by_element = [&](int input) {
    const Tensor& matrix = problem.constants[input].value();
    return InterleavedRows(matrix, dtype_size_bytes(matrix.dtype()), lanes_, shared);
  };
  scales_ = by_element(matmul_.scales);
  if (matmul_.zero_points) zero_points_ = by_element(*matmul_.zero_points);
}

Strips StripWeights::strips(int64_t first_column, int64_t columns) const {
  const int64_t first = first_column / lanes_;
  return {.code_type = matmul_.code_type,
          .group_size = matmul_.group_size,
          .groups = ceil_div(matmul_.k, matmul_.group_size),
          .columns = columns,
          .codes = reinterpret_cast<const std::uint32_t*>(codes_.strip(first)),
          .scales = scales_.strip(first),
          .zero_points = zero_points_.strip(first),
          .has_f16_scales = problem_.inputs[matmul_.scales].dtype == DType::kF16,
          .has_f32_zero_points = matmul_.zero_points && problem_.inputs[*matmul_.zero_points].dtype == DType::kF32};
}

std::function<void(void* to)> StripWeights::unpacker(int input) const {
  const InterleavedRows& rows = input == matmul_.codes ? codes_ : input == matmul_.scales ? scales_ : zero_points_;
  return [rows](void* to) { rows.unpack(to); };
}

}  // namespace temper::cpu
