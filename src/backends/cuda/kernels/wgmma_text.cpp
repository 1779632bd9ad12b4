#include "backends/cuda/kernels/wgmma_text.h"

#include <vector>

#include "support/text.h"

namespace temper::cuda {
namespace {

// The sums are the first operands of the statement, and `adds` is the next; `inputs` follow.
std::string define(std::string_view signature, std::string_view types, int columns, std::string_view operands,
                   std::string_view inputs) {
  std::vector<std::string> places;
  std::vector<std::string> sums;
  for (int i = 0; i < columns / 2; ++i) {
    places.push_back(text("%{}", i));
    sums.push_back(text("\"+f\"(sums[{}])", i));
  }
  return text(
      "__device__ __forceinline__ void {0} {{\n"
      "  asm volatile(\"{{ .reg .pred p; setp.ne.b32 p, %{1}, 0;\"\n"
      "    \"wgmma.mma_async.sync.aligned.m64n{2}{3} {{{4}}}, {5}; }}\"\n"
      "    : {6}\n"
      "    : \"r\"((int)adds), {7});\n"
      "}}\n",
      signature, columns / 2, columns, types, join(places, ", "), operands, join(sums, ", "), inputs);
}

std::string float_types(DType dtype) { return text("k16.f32.{0}.{0}", dtype); }

std::string define_from_registers(std::string_view name, DType dtype, int columns, int transposes_right) {
  const int first = columns / 2 + 1;
  return define(text("{}(float* sums, const unsigned (&left)[4], unsigned long long right, bool adds)", name),
                float_types(dtype), columns,
                text("{{%{}, %{}, %{}, %{}}}, %{}, p, 1, 1, {}", first, first + 1, first + 2, first + 3, first + 4,
                     transposes_right),
                R"("r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "l"(right))");
}

}  // namespace

std::string define_multiply(DType dtype, int columns) {
  const int first = columns / 2 + 1;
  return define(
      text("multiply(float (&sums)[{}], unsigned long long left, unsigned long long right, bool adds)", columns / 2),
      float_types(dtype), columns, text("%{}, %{}, p, 1, 1, 0, 0", first, first + 1), R"("l"(left), "l"(right))");
}

std::string define_multiply_from_registers(DType dtype, int columns) {
  return define_from_registers("multiply", dtype, columns, 0);
}

std::string define_multiply_across(DType dtype, int columns) {
  return define_from_registers("multiply_across", dtype, columns, 1);
}

}  // namespace temper::cuda
