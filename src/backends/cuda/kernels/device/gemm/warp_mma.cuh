// The MMAs that one warp runs with mma.sync. `prepare` makes an `A` of 16 rows as ldmatrix gives them, and `multiply`
// adds that by 8 columns, `kMmaBytes` along K, to four sums a thread. `Instruction::issue` is the bare instruction,
// which the host writes out. What an MMA does to B is pure, so the compiler shares it between the slabs of A.
#pragma once

#include "backends/cuda/kernels/device/gemm/tf32.cuh"

namespace kernels {

using Words = Pack<u32, 4>;

/// An `Instruction` out of Turing's smaller ones, which lay out their operands as parts of it: two m16n8k8 of f16, or
/// four m8n8k16 of bytes. `kRowParts` is how many of them lie along M.
template <class Part, int kRowParts>
struct TuringInstruction {
  template <class Sum>
  static DEVICE void issue(Sum* sums, const u32* a, const u32* b) {
    FOR_EACH(k, 2) FOR_EACH(m, kRowParts) Part::issue(sums + 2 * m, a + 2 * k + m, b + k);
  }
};

template <class Instruction>
struct WarpMma {
  using A = Words;
  static DEVICE A prepare(const u32 (&a)[4]) { return {a[0], a[1], a[2], a[3]}; }

  template <class Sum>
  static DEVICE void multiply(Sum* sums, const A& a, const u32* b) {
    Instruction::issue(sums, a.lanes, b);
  }
};

/// The instruction would truncate A, which shrinks every result a little. B was rounded when it was packed.
template <class Instruction>
struct Tf32WarpMma : WarpMma<Instruction> {
  static DEVICE Words prepare(const u32 (&a)[4]) {
    return {round_to_tf32(a[0]), round_to_tf32(a[1]), round_to_tf32(a[2]), round_to_tf32(a[3])};
  }
};

/// FP32 as three TF32 products: see `tf32.cuh`.
template <class Instruction, bool kBIsScaled>
struct SplitWarpMma {
  using A = SplitRows<1, kBIsScaled>;
  static DEVICE A prepare(const u32 (&a)[4]) { return A(&a); }

  static DEVICE void multiply(float* sums, const A& a, const u32* b) {
    u32 high[2];
    u32 low[2];
    FOR_EACH(i, 2) split_tf32(b[i], high[i], low[i]);
    float part[4] = {};
    Instruction::issue(part, a.low[0], high);
    Instruction::issue(part, a.high[0], low);
    Instruction::issue(part, a.high[0], high);
    a.promote(sums, part);
  }
};

/// FP8 by an f16 instruction. Turing and Ampere have no FP8, and Hopper has it only for whole warpgroups.
template <class Instruction, bool kAIsE5M2, bool kBIsE5M2>
struct WidenedFp8WarpMma {
  using A = Pack<Words, 2>;
  static DEVICE A prepare(const u32 (&a)[4]) {
    A halves;
    FOR_EACH(parity, 2) FOR_EACH(i, 4) halves[parity][i] = as_halves<kAIsE5M2>(a[i], parity);
    return halves;
  }

  static DEVICE void multiply(float* sums, const A& a, const u32* b) {
    FOR_EACH(parity, 2) {
      const u32 halves[2] = {as_halves<kBIsE5M2>(b[0], parity), as_halves<kBIsE5M2>(b[1], parity)};
      Instruction::issue(sums, a[parity].lanes, halves);
    }
  }

 private:
  /// The even or the odd bytes of a word, as two f16. E5M2 is the top of an f16; E4M3 has a bit less of exponent.
  template <bool kIsE5M2>
  static DEVICE u32 as_halves(u32 bytes, int parity) {
    const u32 tops = (parity == 0 ? bytes << 8 : bytes) & 0xff00ff00;
    if constexpr (kIsE5M2) return tops;
    const u32 magnitudes = (tops & 0x7f007f00) >> 1;
    const u32 nans = (magnitudes + 0x00800080) & 0x40004000;
    u32 halves = (tops & 0x80008000) | magnitudes | nans;
    asm("mul.f16x2 %0, %0, %1;" : "+r"(halves) : "r"(0x5c005c00));  // By 256.
    return halves;
  }
};

/// One lane's share of 16 columns of packed weights, `kMmaBytes` along K.
using Fragment = Words;

/// 16 rows by 16 columns, and eight sums a thread.
template <class Mma, class Sum>
DEVICE void multiply_fragment(Sum* sums, const typename Mma::A& a, const Fragment& b) {
  Mma::multiply(sums, a, b.lanes);
  Mma::multiply(sums + 4, a, b.lanes + 2);
}

}  // namespace kernels
