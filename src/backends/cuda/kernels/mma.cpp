#include "backends/cuda/kernels/mma.h"

#include <vector>

#include "support/text.h"

namespace temper::cuda {
namespace {

std::string_view ptx_type(DType dtype) {
  switch (dtype) {
    case DType::kF32:
      return "tf32";
    case DType::kI8:
      return "s8";
    case DType::kF8E4M3FN:
      return "e4m3";
    case DType::kF8E5M2:
      return "e5m2";
    default:
      return dtype_name(dtype);
  }
}

struct SumType {
  std::string_view ptx;
  std::string_view cpp;
  char constraint;
};

SumType sum_type(DType operand) {
  return is_byte_integer(operand) ? SumType{"s32", "int", 'r'} : SumType{"f32", "float", 'f'};
}

/// "%4, %5, %6"
std::string asm_operands(int first, int count) {
  std::vector<std::string> operands;
  for (int i = 0; i < count; ++i) operands.push_back(text("%{}", first + i));
  return join(operands, ", ");
}

/// `"r"(a[0]), "r"(a[1])`
std::string asm_bindings(std::string_view constraint, std::string_view array, int count) {
  std::vector<std::string> bindings;
  for (int i = 0; i < count; ++i) bindings.push_back(text("\"{}\"({}[{}])", constraint, array, i));
  return join(bindings, ", ");
}

/// A type whose `issue` is one mma.sync, of `m` rows and `k_bytes` along K.
std::string define_mma_sync(std::string_view name, DType a, DType b, int m, int k_bytes) {
  const SumType sum = sum_type(a);
  const int sums = m / 4;
  const int b_words = k_bytes / 16;
  const int a_words = m / 8 * b_words;
  return text(
      "struct {11} {{\n"
      "  static DEVICE void issue({0}* sums, const u32* a, const u32* b) {{\n"
      "    asm(\"mma.sync.aligned.m{12}n8k{1}.row.col.{2}.{3}.{4}.{2} {{{5}}}, {{{6}}}, {{{7}}}, {{{5}}};\"\n"
      "        : {8}\n"
      "        : {9}, {10});\n"
      "  }}\n"
      "}};\n",
      sum.cpp, k_bytes / dtype_size_bytes(a), sum.ptx, ptx_type(a), ptx_type(b), asm_operands(0, sums),
      asm_operands(sums, a_words), asm_operands(sums + a_words, b_words),
      asm_bindings(text("+{}", sum.constraint), "sums", sums), asm_bindings("r", "a", a_words),
      asm_bindings("r", "b", b_words), name, m);
}

/// The type `Instruction`, which multiplies 16 rows by 8 columns, `kMmaBytes` along K.
std::string define_instruction(DType a, DType b, int architecture) {
  if (architecture >= kAmpere) return define_mma_sync("Instruction", a, b, 16, kMmaBytes);
  const int m = is_byte_integer(a) ? 8 : 16;
  return text("{}using Instruction = TuringInstruction<Part, /*RowParts=*/{}>;\n",
              define_mma_sync("Part", a, b, m, kMmaBytes / 2), 16 / m);
}

/// The type `Instruction`, whose `issue` is one wgmma of `n` columns. Without a major axis, A is in registers.
std::string define_wgmma(const Mma& mma, int n, std::optional<Major> a_major, Major b_major) {
  const SumType sum = sum_type(mma.a);
  const int sums = n / 2;
  // After the operands come their signs, unless they are integers, and for 16 bits whether to transpose them.
  std::string settings = is_byte_integer(mma.a) ? "" : ", 1, 1";
  for (const std::optional<Major> major : {a_major, std::optional(b_major)})
    if (mma.element_bytes() == 2 && major) settings += text(", {:d}", major == Major::kMN);
  return text(
      "struct Instruction {{\n"
      "  static DEVICE void issue({0} (&sums)[{1}], {2}, u64 b, bool adds) {{\n"
      "    asm volatile(\"{{ .reg .pred p; setp.ne.b32 p, %{1}, 0;\"\n"
      "        \"wgmma.mma_async.sync.aligned.m64n{3}k{4}.{5}.{6}.{7} {{{8}}}, {9}, %{10}, p{11}; }}\"\n"
      "        : {12}\n"
      "        : \"r\"((int)adds), \"l\"(b), {13});\n"
      "  }}\n"
      "}};\n",
      sum.cpp, sums, a_major ? "u64 a" : "const u32 (&a)[4]", n, kMmaBytes / mma.element_bytes(), sum.ptx,
      ptx_type(mma.a), ptx_type(mma.b), asm_operands(0, sums),
      a_major ? asm_operands(sums + 2, 1) : "{" + asm_operands(sums + 2, 4) + "}", sums + 1, settings,
      asm_bindings(text("+{}", sum.constraint), "sums", sums),
      a_major ? std::string("\"l\"(a)") : asm_bindings("r", "a", 4));
}

}  // namespace

std::optional<Mma> Mma::of(DType a, DType b, bool allow_tf32) {
  const bool is_wide = a == b && (a == DType::kF16 || a == DType::kBF16 || a == DType::kF32);
  if (!is_wide && !(is_byte_integer(a) && is_byte_integer(b)) && !(is_fp8(a) && is_fp8(b))) return std::nullopt;
  return Mma{a, b, a == DType::kF32 && !allow_tf32};
}

std::optional<std::string> Mma::object_to_warps(int architecture) const {
  if (architecture < kTuring) return "it needs compute capability 7.5";
  if (architecture < kAmpere && (a == DType::kF32 || a == DType::kBF16))
    return text("for {} it needs compute capability 8.0", a);
  return std::nullopt;
}

std::string Mma::define_for_warps(int architecture) const {
  const std::string instruction = define_instruction(a, b, architecture);
  if (is_split) return text("{}using Mma = SplitWarpMma<Instruction, /*BIsScaled=*/{}>;\n", instruction, is_b_scaled);
  std::string native = text("{}using Mma = {}WarpMma<Instruction>;\n", instruction, is_tf32() ? "Tf32" : "");
  if (!is_fp8(a) || architecture > 90) return native;
  std::string widened =
      text("{}using Mma = WidenedFp8WarpMma<Instruction, {}, {}>;\n",
           define_instruction(DType::kF16, DType::kF16, architecture), a == DType::kF8E5M2, b == DType::kF8E5M2);
  // Ada has the instruction, but NVRTC knows it only from 12.4 on.
  return architecture == 89 ? text("#if COMPILER_VERSION >= 1204\n{}#else\n{}#endif\n", native, widened) : widened;
}

std::string Mma::define_for_warpgroups(int n, Major a_major, Major b_major) const {
  const std::string form =
      is_split ? text("SplitWarpgroupMma<Instruction, /*BIsScaled=*/{}>", is_b_scaled) : "WarpgroupMma<Instruction>";
  return text("{}using Mma = {};\n", define_wgmma(*this, n, is_split ? std::nullopt : std::optional(a_major), b_major),
              form);
}

std::string Mma::define_for_registers(int n) const {
  return define_wgmma(*this, n, std::nullopt, Major::kK) + "using Mma = RegisterWarpgroupMma<Instruction>;\n";
}

}  // namespace temper::cuda
