#include "backends/cpu/gemm/panel_packing.h"

#include <cstring>

#include "support/host_memory.h"
#include "support/interruption.h"

namespace temper::cpu {
namespace {

/// Calls `move(from, to)` with pointers to a type of the same size.
template <class Move>
void with_elements(DType dtype, const void* from, void* to, const Move& move) {
  if (dtype == DType::kF32) return move(static_cast<const float*>(from), static_cast<float*>(to));
  if (dtype_size_bytes(dtype) == 2)
    return move(static_cast<const std::uint16_t*>(from), static_cast<std::uint16_t*>(to));
  move(static_cast<const std::uint8_t*>(from), static_cast<std::uint8_t*>(to));
}

}  // namespace

WeightMatrices::WeightMatrices(const BoundView& w, std::optional<int64_t> groups, std::optional<int64_t> panel_columns)
    : view_(w), groups_(groups), panel_columns_(panel_columns) {
  if (groups) {
    count_ = *groups;
    columns_ = w.shape[0] / *groups;
    column_stride_ = depth_ = checked_product({w.shape.begin() + 1, w.shape.end()});
    return;
  }
  for (int axis = 0; axis < w.rank() - 2; ++axis) count_ *= w.strides[axis] == 0 ? 1 : w.shape[axis];
  columns_ = w.size_from_end(2);
  depth_ = w.size_from_end(1);
  column_stride_ = w.stride_from_end(2);
  depth_stride_ = w.stride_from_end(1);
}

int64_t WeightMatrices::index_for(int64_t matrix) const {
  if (groups_) return matrix;
  int64_t index = 0;
  int64_t place = 1;
  for (int axis = view_.rank() - 3; axis >= 0; matrix /= view_.shape[axis--]) {
    if (view_.strides[axis] == 0) continue;
    index += matrix % view_.shape[axis] * place;
    place *= view_.shape[axis];
  }
  return index;
}

int64_t WeightMatrices::offset_of(int64_t index) const {
  if (groups_) return index * columns_ * depth_;
  int64_t offset = 0;
  for (int axis = view_.rank() - 3; axis >= 0; --axis) {
    if (view_.strides[axis] == 0) continue;
    offset += index % view_.shape[axis] * view_.strides[axis];
    index /= view_.shape[axis];
  }
  return offset;
}

template <class Visit>
void WeightMatrices::for_each_panel(const Host& host, const Visit& visit) const {
  const Panels layout = panels(gemm_kernels(host.instructions));
  const Partition tasks =
      split_into_tasks(host, count_ * layout.count(), static_cast<double>(count_ * layout.elements()));
  host.pool.run(tasks.parts, [&](int64_t task, int /*thread*/) {
    for (int64_t i = tasks.begin(task); i < tasks.end(task); ++i) visit(layout, i / layout.count(), i % layout.count());
  });
}

template <class Visit>
void WeightMatrices::for_each_element(const Panels& layout, int64_t index, int64_t panel, const Visit& visit) const {
  constexpr int64_t kBlockDepth = 64;  // This many rows of a panel stay in L1.
  const int64_t width = layout.width(panel);
  const int64_t step = depth_stride_;
  for (int64_t first = 0; first < depth_; first += kBlockDepth) {
    const int64_t depth = std::min(kBlockDepth, depth_ - first);
    const int64_t block = index * layout.elements() + layout.offset(panel) + first * width;
    const int64_t corner = offset_of(index) + layout.first_column(panel) * column_stride_ + first * step;
    for (int64_t column = 0; column < layout.columns(panel); ++column) {
      const int64_t line = corner + column * column_stride_;
      for (int64_t k = 0; k < depth; ++k) visit(block + k * width + column, line + k * step);
    }
  }
}

void WeightMatrices::pack_panel(DType dtype, const Panels& layout, int64_t index, int64_t panel, const void* from,
                                void* to) const {
  if (dtype == DType::kF32) {
    return layout.pack(panel, static_cast<const float*>(from) + offset_of(index), column_stride_, depth_stride_,
                       static_cast<float*>(to) + index * layout.elements());
  }
  with_elements(dtype, from, to, [&](const auto* plain, auto* packed) {
    if (layout.width(panel) != layout.columns(panel))
      std::fill_n(packed + index * layout.elements() + layout.offset(panel), layout.width(panel) * depth_, 0);
    for_each_element(layout, index, panel, [=](int64_t place, int64_t source) { packed[place] = plain[source]; });
  });
}

void WeightMatrices::pack(const Host& host, const float* from, float* to) const {
  for_each_panel(host, [&](const Panels& layout, int64_t index, int64_t panel) {
    pack_panel(DType::kF32, layout, index, panel, from, to);
  });
}

void WeightMatrices::pack_narrow(const Host& host, const void* from, void* to) const {
  for_each_panel(host, [&](const Panels& layout, int64_t index, int64_t panel) {
    pack_panel(view_.dtype, layout, index, panel, from, to);
  });
}

// A panel without padding takes the place of its own columns, so each is packed from a copy of only those.
std::function<void()> WeightMatrices::prepare_in_place(const Host& host, void* data) const {
  const Panels layout = panels(gemm_kernels(host.instructions));
  const bool is_in_order = depth_stride_ == 1 && column_stride_ == depth_ && (count_ == 1 || groups_);
  if (!is_in_order || layout.elements() != columns_ * depth_) return {};
  const int64_t column_bytes = depth_ * dtype_size_bytes(view_.dtype);
  const int64_t copy_bytes = layout.width(0) * column_bytes;
  const Partition tasks{count_ * layout.count(), std::min<int64_t>(count_ * layout.count(), host.threads())};
  const auto pack_share = [=, *this, copies = allocate_host(tasks.parts * copy_bytes)](int64_t task, int /*thread*/) {
    std::byte* const copy = static_cast<std::byte*>(copies.get()) + task * copy_bytes;
    for (int64_t i = tasks.begin(task); i < tasks.end(task); ++i) {
      const int64_t index = i / layout.count();
      const int64_t panel = i % layout.count();
      const int64_t start_bytes = (index * columns_ + layout.first_column(panel)) * column_bytes;
      std::memcpy(copy, static_cast<std::byte*>(data) + start_bytes, layout.columns(panel) * column_bytes);
      pack_panel(view_.dtype, layout, index, panel, copy - start_bytes, data);
    }
  };
  return [&host, tasks, pack_share] {
    const auto run_all = [&] { host.pool.run(tasks.parts, pack_share); };
    Interruptible::run(std::cref(run_all));  // Without a check for cancellation.
  };
}

void WeightMatrices::unpack(const GemmKernels& kernels, const void* packed, void* to) const {
  const Panels layout = panels(kernels);
  with_elements(view_.dtype, packed, to, [&](const auto* from, auto* plain) {
    for (int64_t i = 0; i < count_ * layout.count(); ++i) {
      for_each_element(layout, i / layout.count(), i % layout.count(),
                       [=](int64_t place, int64_t source) { plain[source] = from[place]; });
    }
  });
}

Packing panel_packing(const Host& host, std::optional<int64_t> groups, std::optional<int64_t> panel_columns) {
  const GemmKernels& kernels = gemm_kernels(host.instructions);
  const auto matrices = [groups, panel_columns](const BoundView& w) {
    return WeightMatrices(w, groups, panel_columns);
  };
  return {
      .name = text("panels {} {}", groups.value_or(0), panel_columns.value_or(0)),
      .measure =
          [&kernels, matrices](const BoundView& w) {
            return checked_mul(matrices(w).count(), matrices(w).panels(kernels).elements());
          },
      .pack = [&host, matrices](const BoundView& w, const float* from, float* to) { matrices(w).pack(host, from, to); },
      .pack_narrow = [&host, matrices](const BoundView& w, const void* from,
                                       void* to) { matrices(w).pack_narrow(host, from, to); },
      .unpack = [&kernels, matrices](const BoundView& w, const void* packed,
                                     void* to) { matrices(w).unpack(kernels, packed, to); },
      .prepare_in_place = [&host, matrices](const BoundView& w,
                                            void* data) { return matrices(w).prepare_in_place(host, data); }};
}

}  // namespace temper::cpu
