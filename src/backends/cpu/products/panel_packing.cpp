#include "backends/cpu/products/panel_packing.h"

namespace temper::cpu {

WeightMatrices::WeightMatrices(const BoundView& w, std::optional<int64_t> groups) : view_(w), groups_(groups) {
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

void WeightMatrices::pack(const Host& host, const float* from, float* to) const {
  const Panels layout = panels(gemm_kernels(host.instructions));
  const Partition tasks =
      split_into_tasks(host, count_ * layout.count(), static_cast<double>(count_ * layout.elements()));
  host.pool.run(tasks.parts, [&](int64_t task, int /*thread*/) {
    for (int64_t i = tasks.begin(task); i < tasks.end(task); ++i) {
      const int64_t index = i / layout.count();
      layout.pack(i % layout.count(), from + offset_of(index), column_stride_, depth_stride_,
                  to + index * layout.elements());
    }
  });
}

void WeightMatrices::unpack(const GemmKernels& kernels, const float* packed, float* to) const {
  constexpr int64_t kBlockDepth = 64;  // So much of a panel stays in the first-level cache.
  const Panels layout = panels(kernels);
  for (int64_t i = 0; i < count_ * layout.count(); ++i) {
    const int64_t index = i / layout.count();
    const int64_t panel = i % layout.count();
    const int64_t width = layout.width(panel);
    for (int64_t first = 0; first < depth_; first += kBlockDepth) {
      const int64_t depth = std::min(kBlockDepth, depth_ - first);
      const float* block = layout.slice(packed + index * layout.elements(), panel, first, depth).data();
      for (int64_t column = 0; column < layout.columns(panel); ++column) {
        float* line =
            to + offset_of(index) + (layout.first_column(panel) + column) * column_stride_ + first * depth_stride_;
        for (int64_t k = 0; k < depth; ++k) line[k * depth_stride_] = block[k * width + column];
      }
    }
  }
}

Packing panel_packing(const Host& host, std::optional<int64_t> groups) {
  const GemmKernels& kernels = gemm_kernels(host.instructions);
  return {.name = text("panels {}", groups.value_or(0)),
          .measure =
              [&kernels, groups](const BoundView& w) {
                const WeightMatrices matrices(w, groups);
                return checked_mul(matrices.count(), matrices.panels(kernels).elements());
              },
          .pack = [&host, groups](const BoundView& w, const float* from,
                                  float* to) { WeightMatrices(w, groups).pack(host, from, to); },
          .unpack = [&kernels, groups](const BoundView& w, const float* packed,
                                       float* to) { WeightMatrices(w, groups).unpack(kernels, packed, to); }};
}

}  // namespace temper::cpu
