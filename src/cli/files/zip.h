// Reading the zip archives that .npz files are: stored or deflated, with 64-bit sizes.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace temper::cli {

struct ZipMember {
  std::string name;
  std::string content;
};

/// It starts with a member, or with the end if it is empty.
inline bool is_zip(std::string_view bytes) { return bytes.starts_with("PK\3\4") || bytes.starts_with("PK\5\6"); }
/// Malformed input throws.
std::vector<ZipMember> unzip(std::string_view archive);

}  // namespace temper::cli
