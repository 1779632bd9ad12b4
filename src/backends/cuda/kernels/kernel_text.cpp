#include "backends/cuda/kernels/kernel_text.h"

namespace temper::cuda {

std::string KernelSizes::definition() const {
  std::string result = "struct Sizes {\n  long long unused;\n";
  for (const auto& [name, value, is_count] : members_) {
    const std::string_view type = is_count ? "int" : "long long";
    result += value.is_constant() ? text("  static constexpr {} {} = {};\n", type, name, value.value())
                                  : text("  alignas(8) {} {};\n", type, name);
  }
  return result + "};\n";
}

Ints KernelSizes::bind(const Bindings& bindings) const {
  Ints words = {0};
  for (const auto& [name, value, is_count] : members_) {
    const int64_t bound = value.evaluate(bindings);
    if (is_count && bound > kLargestCount) {
      fail(Code::kUnsupported,
           "a kernel's {} come to {}, and it can count to {}; build the engine for sizes that large with --dim", name,
           bound, kLargestCount);
    }
    if (!value.is_constant()) words.push_back(bound);
  }
  return words;
}

void add_sizes(KernelArguments& arguments, const Ints& words) {
  arguments.add_bytes(words.data(), words.size() * sizeof(int64_t), alignof(int64_t));
}

KernelText& KernelText::set(std::string_view name, int64_t value) {
  return add(text("constexpr int {} = {};\n", name, value));
}

KernelText& KernelText::set_flag(std::string_view name, bool value) {
  return add(text("constexpr bool {} = {};\n", name, value));
}

KernelText& KernelText::add(std::string_view definitions) {
  definitions_ += definitions;
  return *this;
}

std::string KernelText::str() const {
  return text("{}{}#include \"backends/cuda/kernels/device/{}\"\n", definitions_, sizes.definition(), file_);
}

}  // namespace temper::cuda
