#include "support/os/letters.h"

#include <clocale>
#include <cwctype>

#include "support/fail.h"

namespace temper::os {
namespace {

void change_case(std::span<std::int64_t> code_points, wint_t (*change)(wint_t, locale_t)) {
  locale_t locale = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  if (locale == nullptr) fail(Code::kUnsupported, "changing case needs the locale C.UTF-8, which this system lacks");
  for (std::int64_t& code : code_points) code = change(static_cast<wint_t>(code), locale);
  freelocale(locale);
}

}  // namespace

void to_lower_case(std::span<std::int64_t> code_points) { change_case(code_points, towlower_l); }

void to_upper_case(std::span<std::int64_t> code_points) { change_case(code_points, towupper_l); }

}  // namespace temper::os
