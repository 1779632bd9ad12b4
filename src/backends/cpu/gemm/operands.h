// The operands of GEMMs: views with their sizes known, and f32 copies of those that kernels cannot read in place.
#pragma once

#include <functional>
#include <optional>
#include <span>

#include "backends/cpu/host.h"
#include "backends/cpu/loop/parallel_loop.h"
#include "backends/device.h"

namespace temper::cpu {

struct BoundView {
  int input = 0;
  DType dtype = DType::kF32;
  Ints shape;
  Ints strides;
  int64_t offset = 0;

  BoundView(const View& view, const Bindings& bindings);

  int rank() const { return count_of(shape); }
  /// Counting from the last axis, which is 1.
  int64_t size_from_end(int place) const { return shape[rank() - place]; }
  int64_t stride_from_end(int place) const { return strides[rank() - place]; }
  /// Where a matrix starts, by its number in row-major order over all but the last two axes.
  int64_t matrix_offset(int64_t matrix) const;
  void* address(const Arguments& arguments) const;
};

/// Whether every value of the type is an f32.
bool fits_f32(DType dtype);

/// Whether the view is the same elements of a constant in every run.
bool is_fixed_constant(const Problem& problem, const View& view);
/// Whether the view has each element of a tensor of that size exactly once.
bool visits_each_once(const BoundView& view, int64_t element_count);
/// Whether the step reads the input of `w` in no other way.
bool is_only_use(const View& w, const View& x, const Epilogue& epilogue);

/// An operand as f32. It is read in place if it can be, and is otherwise copied densely at the start of each run.
class FloatOperand {
 public:
  enum class Need : std::uint8_t { kAnyStrides, kAdjacentLastAxis };

  FloatOperand(const Host& host, const BoundView& view, Need need, WorkspaceLayout& workspace);

  /// Describes what `prepare` gives.
  const BoundView& view() const { return view_; }
  const float* prepare(const Arguments& arguments) const;

 private:
  BoundView view_;
  std::optional<ParallelLoop> copy_;
  Region copied_;
};

/// A form in which a kernel wants its weights. `w` describes the f32 elements that it is made from.
struct Packing {
  std::string name;  ///< Equal names mean equal forms.
  /// How many elements it has.
  std::function<int64_t(const BoundView& w)> measure;
  std::function<void(const BoundView& w, const float* from, float* to)> pack;
  /// Set only if the kernel can widen weights as it goes. It packs the same layout, with the elements in the type of
  /// `w`.
  std::function<void(const BoundView& w, const void* from, void* to)> pack_narrow;
  /// The inverse of packing, set only if packing is lossless. The elements have the type of `w`. It must not refer to
  /// the device.
  std::function<void(const BoundView& w, const void* packed, void* to)> unpack;
  /// Optional. Returns an action that packs `data` where it lies and cannot fail, or nothing if `w` does not allow
  /// that.
  std::function<std::function<void()>(const BoundView& w, void* data)> prepare_in_place;
};

/// Packed weights. They are made once for a constant, and otherwise in each run.
class WeightSource {
 public:
  /// `is_only_use` says that the step reads the input of `w` in no other way.
  WeightSource(const Host& host, const Problem& problem, const View& w, bool is_only_use, Packing packing,
               SharedWeights* shared);

  bool is_constant() const { return constant_ != nullptr; }
  /// Of the packed elements.
  DType dtype() const { return dtype_; }
  /// As `Kernel::unpacker`.
  std::function<void(void* to)> unpacker() const;

  class Bound {
   public:
    Bound(const WeightSource& source, const Bindings& bindings, WorkspaceLayout& workspace);
    const float* prepare(const Arguments& arguments) const;
    std::span<const std::byte> constant_bytes() const;

   private:
    const WeightSource& source_;
    std::optional<FloatOperand> operand_;
    Region arranged_;
  };

 private:
  /// Returns whether it could.
  bool pack_in_place(const Tensor& input);

  const Host& host_;
  const View& view_;
  Packing packing_;
  DType dtype_ = DType::kF32;
  bool has_whole_input_ = false;
  Memory constant_;
  int64_t constant_bytes_ = 0;
};

}  // namespace temper::cpu
