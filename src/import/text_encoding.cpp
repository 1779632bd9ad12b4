#include "import/text_encoding.h"

namespace temper {

void append_utf8(std::string& text, unsigned code) {
  const int trailing = code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
  text += static_cast<char>(trailing == 0 ? code : (0xff80U >> trailing & 0xffU) | code >> (6 * trailing));
  for (int k = trailing - 1; k >= 0; --k) text += static_cast<char>(0x80U | (code >> (6 * k) & 0x3fU));
}

std::string to_utf8(std::string_view bytes) {
  if (bytes.starts_with("\xef\xbb\xbf")) return std::string(bytes.substr(3));
  const bool is_big_endian = bytes.starts_with("\xfe\xff");
  if (!is_big_endian && !bytes.starts_with("\xff\xfe")) return std::string(bytes);
  const auto unit = [&](size_t i) -> unsigned {
    const auto byte = [&](bool second) { return static_cast<unsigned char>(bytes[i + static_cast<int>(second)]); };
    return byte(!is_big_endian) << 8U | byte(is_big_endian);
  };
  std::string result;
  for (size_t i = 2; i + 1 < bytes.size(); i += 2) {
    unsigned code = unit(i);
    if (code >> 10U == 0x36 && i + 3 < bytes.size())
      code = 0x10000 + ((code & 0x3ffU) << 10U | (unit(i += 2) & 0x3ffU));
    append_utf8(result, code);
  }
  return result;
}

}  // namespace temper
