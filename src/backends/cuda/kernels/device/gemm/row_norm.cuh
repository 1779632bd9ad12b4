// A layer or RMS norm of A's rows, folded into the GEMM that reads them.
//
// The weights were multiplied by the norm's gains, and for a layer norm shifted so that each column adds up to zero,
// which removes the mean. What is left is to scale each row of sums. A warp finds that scale from the stages of A while
// wgmma multiplies them. It uses FMA, because an mma.sync would wait for the wgmma and so drain its pipeline.
#pragma once

#include "backends/cuda/device/checks.cuh"
#include "backends/cuda/kernels/device/gemm/row_moments.cuh"
#include "backends/cuda/kernels/device/gemm/warpgroup_mma.cuh"

namespace kernels {

struct NoNorm {
  template <int kSlabs>
  struct Moments {
    template <class Output, class Rows>
    DEVICE void fetch(const Output&, const Rows&) {}
    DEVICE void add(u32 /*rows*/, int /*step*/) {}
    template <class Sums, class Output>
    DEVICE void apply(Sums&, const Output&) const {}
  };
};

/// `Constants` has `kEpsilon`, and `kCheck`: the number to report an infinite input by, or -1. The weights were divided
/// by two to the `weight_exponent` of the sizes.
template <class Tile, class Element, bool kCentres, class Constants>
struct RowNorm {
  static constexpr int kChannels = Tile::Shape::kChannels;

  /// A thread has two rows of each slab, as in `TileWriter`, and shares each with the rest of its quad.
  template <int kSlabs>
  struct Moments : NoNorm::Moments<kSlabs> {
    // A layer norm measures half the deviations from a row's first element. Those neither cancel nor overflow.
    u32 pivots[kSlabs][2];
    float sums[kSlabs][2] = {};
    float squares[kSlabs][2] = {};

    /// `rows` is where the warpgroup's slabs are in the stage.
    DEVICE void add(u32 rows, int step) {
      rows += (threadIdx.x / 32 % 4 * 16 + threadIdx.x % 16) * Tile::kRowBytes + (threadIdx.x & 16);
      FOR_EACH(slab, kSlabs) {
        u32 words[Tile::kMmasPerTap][4];
        FOR_EACH(k, Tile::kMmasPerTap)
        load_matrices(words[k], swizzled<Tile::kRowBytes>(rows + slab * 64 * Tile::kRowBytes + k * kMmaBytes));
        if (kCentres && step == 0) {
          FOR_EACH(half, 2) {
            const u32 first = __byte_perm(__shfl_sync(~0u, words[0][half], 0, 4), 0, 0x1010);
            pivots[slab][half] = multiply_add(Element{}, first, pair_of(-0.5F), 0);
          }
        }
        FOR_EACH(k, Tile::kMmasPerTap) {
          if (kChannels % Tile::kK != 0 && step * Tile::kK + 16 * k >= kChannels) break;
          FOR_EACH(i, 4) add_pair(slab, i % 2, words[k][i]);
        }
      }
      // A loop over the steps uses each load before it branches. Without one, the stage's release could overtake them.
      // The first step is peeled, so two steps leave no loop either.
      if constexpr (Tile::kSteps <= 2) publish_shared_writes();
    }

    template <class Sums, class Output>
    DEVICE void apply(Sums& products, const Output& output) const {
      const float factor = __int_as_float((output.sizes.weight_exponent + 127) << 23);
      FOR_EACH(slab, kSlabs) FOR_EACH(half, 2) {
        const float power = mean_in_quad(squares[slab][half]);
        const float mean = kCentres ? mean_in_quad(sums[slab][half]) : 0;
        const float variance = kCentres ? 4 * (power - mean * mean) : power;
        // Of a constant row, the products are only what rounding left.
        const float scale = (kCentres && power == 0 ? 0 : factor) * rsqrtf(variance + Constants::kEpsilon);
        FOR_EACH(i, Tile::kN / 4) products[slab][i / 2 * 4 + 2 * half + i % 2] *= scale;
        if constexpr (Constants::kCheck >= 0) {
          const bool has_infinite_pivot = kCentres && (pivots[slab][half] & 0x7fff) == 0x7c00;
          report_if(power == bit_cast<float>(float_bits::kInfinity) || has_infinite_pivot, output.epilogue.status,
                    Constants::kCheck);
        }
      }
    }

   private:
    DEVICE void add_pair(int slab, int half, u32 pair) {
      if constexpr (kCentres) pair = multiply_add(Element{}, pair, pair_of(0.5F), pivots[slab][half]);
      float values[2];
      unpack(values, bit_cast<Packed<Element, 2>>(pair));
      if constexpr (kCentres) sums[slab][half] += values[0] + values[1];
      FOR_EACH(i, 2) squares[slab][half] = fmaf(values[i], values[i], squares[slab][half]);
    }
  };

 private:
  static DEVICE float mean_in_quad(float part) { return sum_in_quad(part) * (1.0F / kChannels); }

  static DEVICE u32 pair_of(float value) {
    const float both[2] = {value, value};
    return pack<Element>(both).words[0];
  }

  static DEVICE u32 multiply_add(f16, u32 a, u32 b, u32 c) {
    asm("fma.rn.f16x2 %0, %1, %2, %0;" : "+r"(c) : "r"(a), "r"(b));
    return c;
  }
  static DEVICE u32 multiply_add(bf16, u32 a, u32 b, u32 c) {
    asm("fma.rn.bf16x2 %0, %1, %2, %0;" : "+r"(c) : "r"(a), "r"(b));
    return c;
  }
};

}  // namespace kernels
