// Packing all the matrices in the weights of a matmul or a convolution as panels, and unpacking them again.
#pragma once

#include <optional>

#include "backends/cpu/gemm/operands.h"
#include "backends/cpu/gemm/panels.h"

namespace temper::cpu {

/// The distinct matrices in the weights of a matmul, or of a convolution with that many groups.
class WeightMatrices {
 public:
  WeightMatrices(const BoundView& w, std::optional<int64_t> groups, std::optional<int64_t> panel_columns = {});

  Panels panels(const GemmKernels& kernels) const { return {kernels, columns_, depth_, panel_columns_}; }
  int64_t count() const { return count_; }
  /// Which of them a batch or a group uses.
  int64_t index_for(int64_t matrix) const;

  void pack(const Host& host, const float* from, float* to) const;
  // In these three, the elements have the type of the view on both sides.
  void pack_narrow(const Host& host, const void* from, void* to) const;
  void unpack(const GemmKernels& kernels, const void* packed, void* to) const;
  /// As `Packing::prepare_in_place`.
  std::function<void()> prepare_in_place(const Host& host, void* data) const;

 private:
  int64_t offset_of(int64_t index) const;
  /// Calls `visit(layout, matrix, panel)` on the host's threads.
  template <class Visit>
  void for_each_panel(const Host& host, const Visit& visit) const;
  /// Calls `visit(offset in the packed weights, offset in the view)`.
  template <class Visit>
  void for_each_element(const Panels& layout, int64_t index, int64_t panel, const Visit& visit) const;

  void pack_panel(DType dtype, const Panels& layout, int64_t index, int64_t panel, const void* from, void* to) const;

  BoundView view_;
  std::optional<int64_t> groups_;
  std::optional<int64_t> panel_columns_;
  int64_t count_ = 1;
  int64_t columns_ = 0;
  int64_t depth_ = 0;
  int64_t column_stride_ = 0;
  int64_t depth_stride_ = 1;
};

/// Packs each matrix as panels, one matrix after another.
Packing panel_packing(const Host& host, std::optional<int64_t> groups, std::optional<int64_t> panel_columns = {});

}  // namespace temper::cpu
