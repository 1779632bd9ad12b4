#include "import/onnx/text/unicode.h"

#include <clocale>
#include <cwctype>

#include "support/fail.h"

namespace temper::onnx {
namespace {

Ints read_table(Case wanted) {
  constexpr wint_t kEndOfCasedScripts = 0x1f000;
  Ints table(kEndOfCasedScripts);
  locale_t locale = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  if (locale == nullptr) fail(Code::kUnsupported, "changing case needs the locale C.UTF-8, which this system lacks");
  for (wint_t code = 0; code < kEndOfCasedScripts; ++code) {
    table[code] = wanted == Case::kLower ? towlower_l(code, locale) : towupper_l(code, locale);
  }
  freelocale(locale);
  return table;
}

}  // namespace

const Ints& case_table(Case wanted) {
  static const Ints lower = read_table(Case::kLower);
  static const Ints upper = read_table(Case::kUpper);
  return wanted == Case::kLower ? lower : upper;
}

}  // namespace temper::onnx
