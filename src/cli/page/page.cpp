#include "cli/page/page.h"

#include <array>

#include "temper/files.h"

namespace temper::cli {

void write_page(const std::filesystem::path& path, const Json& data) {
  constexpr std::string_view kPage =
#include "page.inc"
      ;
  constexpr std::string_view kPlace = "{/* the engine */}";
  // Only strings can hold a "<". Escaped, no name from a model can end the script element that it is in.
  std::string json;
  for (const char c : data.str()) json += c == '<' ? std::string_view("\\u003c") : std::string_view(&c, 1);
  const size_t place = kPage.find(kPlace);
  const std::array<std::string_view, 3> pieces = {kPage.substr(0, place), json, kPage.substr(place + kPlace.size())};
  write_output_file(path, pieces);
}

}  // namespace temper::cli
