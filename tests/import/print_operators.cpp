// Prints docs/reference/operators.md.
#include <cstdio>

#include "import/built_in_plugins.h"
#include "import/onnx/operators.h"

namespace {

using namespace temper;

constexpr std::string_view kIntroduction = R"(# ONNX operators

<!-- Made by `build/bin/print_operators > docs/reference/operators.md`. -->

Temper reads these operators in every opset from 7 to {}, and most in earlier ones too. Each is written in the
primitives of the graph, so it runs on every device. [ONNX models](onnx.md) covers types, shapes and what is missing.
)";

std::string domain_section(std::string_view domain) {
  std::string rows;
  std::map<std::string_view, std::vector<std::string_view>> limited;
  for (const onnx::Family& family : onnx::families()) {
    if (family.domain != domain) continue;
    std::set<std::string_view> names;
    for (const onnx::Operator& op : family.operators) {
      names.insert(op.name());
      if (!op.limits().empty()) limited[op.limits()].push_back(op.name());
    }
    rows += text("| {} | {} |\n", family.title, join(names, ", "));
  }
  std::set<std::string> limits;
  for (const auto& [limit, names] : limited) limits.insert(text("| {} | {} |\n", join(names, ", "), limit));
  if (!limits.empty()) rows += text("\n| operator | limit |\n|---|---|\n{}", join(limits, ""));
  return text("\n## {}\n\n| family | operators |\n|---|---|\n{}", domain.empty() ? "ai.onnx" : domain, rows);
}

std::string plugin_section() {
  std::vector<std::string> names;
  for (const auto& [name, function] : built_in_plugins()) names.push_back(name);
  return text(
      "\n## Plugins\n\nThese of TensorRT and MMDeploy are built in, in any domain.\n\n| plugins |\n|---|\n| {} |\n",
      join(names, ", "));
}

}  // namespace

int main() {
  const std::string page = text(kIntroduction, onnx::kNewestOpset) + domain_section("") +
                           domain_section("ai.onnx.preview") + domain_section("com.microsoft") +
                           domain_section("temper") + domain_section("trt") + plugin_section();
  return std::fputs(page.c_str(), stdout) < 0 ? 1 : 0;
}
