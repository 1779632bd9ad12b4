#include "backends/cuda/device_sources.h"

#include <algorithm>
#include <set>

#include "support/fail.h"

namespace temper::cuda {
namespace {

std::string_view find_source(std::string_view path) {
  for (const DeviceSource& source : device_sources()) {
    if (source.path == path) return source.text;
  }
  fail(Code::kInternal, "a kernel includes {}, which is not one of the embedded sources", quote(path));
}

void expand(std::string_view source, std::set<std::string_view>& seen, std::string& result) {
  constexpr std::string_view kInclude = "#include \"";
  while (!source.empty()) {
    const std::string_view line = source.substr(0, source.find('\n'));
    source.remove_prefix(std::min(line.size() + 1, source.size()));
    if (line.starts_with(kInclude)) {
      const std::string_view rest = line.substr(kInclude.size());
      const std::string_view path = rest.substr(0, rest.find('"'));
      if (seen.insert(path).second) expand(find_source(path), seen, result);
    } else if (line != "#pragma once") {
      result.append(line).push_back('\n');
    }
  }
}

}  // namespace

std::string expand_includes(std::string_view source) {
  std::set<std::string_view> seen;
  std::string result;
  expand(source, seen, result);
  return result;
}

}  // namespace temper::cuda
