#include "backends/cpu/loop/access.h"

#include <algorithm>
#include <cstring>

#include "backends/cpu/loop/scalar_math.h"
#include "support/integers.h"

namespace temper::cpu {
namespace {

bool are_linear_in_rows(std::span<const Walk> walks) {
  return std::all_of(walks.begin(), walks.end(), [](const Walk& walk) { return walk.is_linear_in_rows(); });
}

bool hold_at(std::span<const Walk> guards, int64_t row, int64_t column) {
  return std::all_of(guards.begin(), guards.end(), [&](const Walk& guard) { return guard.at(row, column) >= 0; });
}

template <class T>
void copy_strided(const T* from, int64_t from_step, T* to, int64_t to_step, int64_t count) {
  if (from_step == 1 && to_step == 1) {
    std::memcpy(to, from, count * sizeof(T));
  } else if (from_step == 0 && to_step == 1) {
    std::fill_n(to, count, T(*from));
  } else {
#pragma GCC unroll 4
    for (int64_t i = 0; i < count; ++i) to[i * to_step] = from[i * from_step];
  }
}

template <class T>
void load_elements(const T* buffer, const Walk from, std::span<const Walk> guards, TileSize size, const Slab& to) {
  const bool by_rows = are_linear_in_rows(guards);
  for (int64_t row = 0; row < size.rows; ++row) {
    T* out = to.row<T>(row);
    if (!by_rows) {
      for (int64_t i = 0; i < size.columns; ++i) out[i] = hold_at(guards, row, i) ? buffer[from.at(row, i)] : 0;
      continue;
    }
    const auto [begin, end] = guarded_columns(guards, row, size.columns);
    std::fill(out, out + begin, 0);
    if (!from.is_linear_in_rows()) {
      const int64_t first = from.first + row * from.per_row;
      const int64_t* const extra = from.extra.row<int64_t>(row);
#pragma GCC unroll 4
      for (int64_t i = begin; i < end; ++i) out[i] = buffer[first + i * from.per_column + extra[i]];
    } else if (begin < end) {
      copy_strided(buffer + from.at(row, begin), from.per_column, out + begin, 1, end - begin);
    }
    std::fill(out + end, out + size.columns, 0);
  }
}

template <class T>
void store_elements(const Slab& from, TileSize size, T* buffer, const Walk to) {
  const int64_t step = from.column_step();
  for (int64_t row = 0; row < size.rows; ++row) {
    const T* in = from.row<T>(row);
    if (to.is_linear_in_rows()) {
      copy_strided(in, step, buffer + to.at(row, 0), to.per_column, size.columns);
    } else {
      for (int64_t i = 0; i < size.columns; ++i) buffer[to.at(row, i)] = in[i * step];
    }
  }
}

}  // namespace

void require_no_overflow(int64_t offset, const Ints& strides, const Ints& extents) {
  int64_t forwards = 0;
  int64_t backwards = 0;
  for (int axis = 0; axis < count_of(strides); ++axis) {
    const int64_t span = checked_mul(strides[axis], std::max<int64_t>(extents[axis] - 1, 0));
    forwards = checked_add(forwards, std::max<int64_t>(span, 0));
    backwards = checked_add(backwards, checked_mul(std::min<int64_t>(span, 0), -1));
  }
  if (checked_add(forwards, backwards) == 0) return;
  checked_add(offset, forwards);
  checked_add(checked_mul(offset, -1), backwards);
}

Columns guarded_columns(std::span<const Walk> guards, int64_t row, int64_t columns) {
  Columns range{0, columns};
  for (const Walk& guard : guards) {
    const int64_t first = guard.at(row, 0);
    if (first < 0 && guard.per_column <= 0) return {};
    if (first < 0) range.begin = std::max(range.begin, ceil_div(-first, guard.per_column));
    if (guard.per_column < 0) range.end = std::min(range.end, first / -guard.per_column + 1);
  }
  return range.begin < range.end ? range : Columns{};
}

Truth judge_guards(std::span<const Walk> guards, TileSize size) {
  Truth verdict = Truth::kYes;
  for (const Walk& guard : guards) {
    const int64_t down = guard.per_row * (size.rows - 1);
    const int64_t across = guard.per_column * (size.columns - 1);
    const int64_t least = guard.first + std::min<int64_t>(down, 0) + std::min<int64_t>(across, 0);
    if (guard.is_linear() && least + std::abs(down) + std::abs(across) < 0) return Truth::kNo;
    if (!guard.is_linear() || least < 0) verdict = Truth::kUnknown;
  }
  return verdict;
}

void load_tile(const void* buffer, const Walk& from, std::span<const Walk> guards, int64_t element_bytes, TileSize size,
               const Slab& to) {
  with_element_size(element_bytes,
                    [&]<class T>(T) { load_elements(static_cast<const T*>(buffer), from, guards, size, to); });
}

void store_tile(const Slab& from, int64_t element_bytes, TileSize size, void* buffer, const Walk& to) {
  with_element_size(element_bytes, [&]<class T>(T) { store_elements(from, size, static_cast<T*>(buffer), to); });
}

void test_guards(std::span<const Walk> guards, TileSize size, const Slab& to) {
  const uint8_t yes = 1;
  load_elements(&yes, Walk{}, guards, size, to);
}

}  // namespace temper::cpu
