// The build for Windows has no library for zip archives.
#include "cli/files/zip.h"

#include "support/fail.h"

namespace temper::cli {

std::vector<ZipMember> unzip(std::string_view /*archive*/) {
  fail(Code::kUnsupported, ".npz archives cannot be read on Windows\nnote: unpack it, and give the .npy files");
}

}  // namespace temper::cli
