#include "backends/cpu/gemm/tap_packing.h"

#include <algorithm>

#include "backends/cpu/gemm/panel_packing.h"

namespace temper::cpu {
namespace {

class TapPanels {
 public:
  /// One tap's rows of one panel.
  struct Part {
    int64_t packed = 0;
    std::optional<int64_t> plain;  ///< Where the first column's channels start. Nothing for zeros.
    int64_t columns = 0;
    int64_t width = 0;
  };

  TapPanels(const GemmKernels& kernels, const BoundView& w, int64_t groups, const Ints& taps)
      : taps_(taps),
        groups_(groups),
        columns_(w.shape[0] / groups),
        channels_(w.size_from_end(1)),
        column_stride_(checked_product({w.shape.begin() + 1, w.shape.end()})),
        panels_(kernels, columns_, checked_mul(std::ssize(taps), channels_)) {}

  int64_t elements() const { return checked_mul(groups_, panels_.elements()); }
  int64_t count() const { return groups_ * panels_.count(); }
  int64_t channels() const { return channels_; }
  int64_t column_stride() const { return column_stride_; }

  /// Panels are counted through all groups.
  template <class Visit>
  void for_each_part(int64_t index, const Visit& visit) const {
    const int64_t group = index / panels_.count();
    const int64_t panel = index % panels_.count();
    Part part{group * panels_.elements() + panels_.offset(panel), {}, panels_.columns(panel), panels_.width(panel)};
    const int64_t first = (group * columns_ + panels_.first_column(panel)) * column_stride_;
    for (const int64_t tap : taps_) {
      part.plain = tap == kNoTap ? std::nullopt : std::optional(first + tap * channels_);
      visit(part);
      part.packed += channels_ * part.width;
    }
  }

 private:
  const Ints& taps_;
  int64_t groups_;
  int64_t columns_;
  int64_t channels_;
  int64_t column_stride_;
  Panels panels_;
};

}  // namespace

Packing tap_packing(const Host& host, int64_t groups, const Ints& taps) {
  if (std::ranges::is_sorted(taps) && std::ranges::count(taps, kNoTap) == 0) {
    Packing packing = panel_packing(host, groups);
    packing.name = "taps as " + packing.name;
    packing.pack_narrow = nullptr;
    return packing;
  }
  const GemmKernels& kernels = gemm_kernels(host.instructions);
  const auto measure = [&kernels, groups, taps](const BoundView& w) {
    return TapPanels(kernels, w, groups, taps).elements();
  };
  const auto pack = [&host, &kernels, groups, taps](const BoundView& w, const float* from, float* to) {
    const TapPanels panels(kernels, w, groups, taps);
    host.pool.run(panels.count(), [&](int64_t index, int /*thread*/) {
      panels.for_each_part(index, [&](const TapPanels::Part& part) {
        if (part.plain) {
          kernels.pack(from + *part.plain, panels.column_stride(), 1, part.columns, panels.channels(),
                       to + part.packed);
        } else {
          std::fill_n(to + part.packed, panels.channels() * part.width, 0.F);
        }
      });
    });
  };
  const auto unpack = [&kernels, groups, taps](const BoundView& w, const void* packed, void* to) {
    const TapPanels panels(kernels, w, groups, taps);
    for (int64_t index = 0; index < panels.count(); ++index) {
      panels.for_each_part(index, [&](const TapPanels::Part& part) {
        for (int64_t column = 0; part.plain && column < part.columns; ++column) {
          const float* const from = static_cast<const float*>(packed) + part.packed + column;
          float* const line = static_cast<float*>(to) + *part.plain + column * panels.column_stride();
          for (int64_t k = 0; k < panels.channels(); ++k) line[k] = from[k * part.width];
        }
      });
    }
  };
  return {.name = text("taps {} in {} groups", bracketed(taps), groups),
          .measure = measure,
          .pack = pack,
          .unpack = unpack};
}

}  // namespace temper::cpu
