#include "import/onnx/text/unicode.h"

#include <numeric>

#include "support/os/letters.h"

namespace temper::onnx {
namespace {

Ints read_table(Case wanted) {
  constexpr int kEndOfCasedScripts = 0x1f000;
  Ints table(kEndOfCasedScripts);
  std::iota(table.begin(), table.end(), 0);
  (wanted == Case::kLower ? os::to_lower_case : os::to_upper_case)(table);
  return table;
}

}  // namespace

const Ints& case_table(Case wanted) {
  static const Ints lower = read_table(Case::kLower);
  static const Ints upper = read_table(Case::kUpper);
  return wanted == Case::kLower ? lower : upper;
}

}  // namespace temper::onnx
